"""Choosing devices, and spreading a batch of draws or chains over them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxtp._runtime.cores import count_cores, map_on_cores
from jaxtp._runtime.errors import JaxtpError

PLATFORMS = ("cpu", "gpu", "tpu")


def local_devices() -> list[Any]:
    """This process's devices of the default platform."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=getattr(default, "platform", default))


@contextlib.contextmanager
def use_platform(platform: str | None) -> Iterator[None]:
    """Make `platform` the default in this thread; `None` leaves JAX's choice."""
    if platform is None:
        yield
        return
    try:
        device = jax.local_devices(backend=platform)[0]
    except RuntimeError as error:
        raise JaxtpError(
            f"JAX finds no {platform} here. Install the JAX build for it, or use the device 'cpu'."
        ) from error
    with jax.default_device(device):
        yield


def describe_devices() -> str:
    """The devices in words, such as `4 x NVIDIA H100`."""
    devices = local_devices()
    return f"{len(devices)} x {devices[0].device_kind}"


def count_lanes() -> int:
    """How many parts of a batch can run at once: one a device, or on a lone CPU one a core."""
    devices = local_devices()
    return count_cores() if len(devices) == 1 and devices[0].platform == "cpu" else len(devices)


def map_batch(fn: Callable[[Any, Any], Any], shared: Any, batch: Any) -> Any:
    """Compiled `fn(shared, item)` for each item, in as many lanes as divide the batch evenly.

    Accelerators vectorise over the items, and a core loops over them. There vectorising gains
    little and makes NUTS several times slower, and batched LAPACK calls can deadlock the thread
    pool of JAX 0.10 when as many run at once as there are cores.
    """
    size, devices = len(jax.tree.leaves(batch)[0]), local_devices()
    count = max(n for n in range(1, count_lanes() + 1) if size % n == 0)
    compiled = functools.partial(_batched(fn, tuple(devices[:count])), shared)
    if len(devices) > 1 or devices[0].platform != "cpu":
        return compiled(batch)
    each = size // count
    pieces = [jax.tree.map(lambda x, i=i: x[i : i + each], batch) for i in range(0, size, each)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *map_on_cores(compiled, pieces))


@functools.cache
def _batched(fn: Callable[[Any, Any], Any], devices: tuple[Any, ...]) -> Any:
    @functools.wraps(fn)
    def mapped(shared: Any, batch: Any) -> Any:
        one = functools.partial(fn, shared)
        on_cpu = devices[0].platform == "cpu"
        return jax.lax.map(one, batch) if on_cpu else jax.vmap(one)(batch)

    if len(devices) == 1:
        return jax.jit(mapped)
    split = PartitionSpec("batch")
    return jax.jit(
        jax.shard_map(
            mapped,
            mesh=Mesh(np.array(devices), ("batch",)),
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,
        )
    )
