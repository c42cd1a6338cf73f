"""Choosing devices, and spreading a batch of draws or chains over them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxtp._runtime.cores import count_cores, map_on_cores
from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.trees import count_rows, join_rows, take_rows

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
PLATFORMS = ("cpu", "gpu", "tpu")


def local_devices() -> list[jax.Device]:
    """This process's devices of the default platform."""
    default = jax.default_device.value
    platform = default.platform if isinstance(default, jax.Device) else default
    return jax.local_devices(backend=platform)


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


def _is_lone_cpu() -> bool:
    devices = local_devices()
    return len(devices) == 1 and devices[0].platform == "cpu"


def count_lanes() -> int:
    """How many parts of a batch can run at once: one a device, or on a lone CPU one a core."""
    return count_cores() if _is_lone_cpu() else len(local_devices())


def map_batch(fn: Callable[[Shared, Item], Result], shared: Shared, batch: Item) -> Result:
    """Compiled `fn(shared, item)` for each item, in as many lanes as divide the batch evenly.

    Accelerators vectorise over the items, and a core loops over them. There vectorising gains
    little and makes NUTS several times slower, and batched LAPACK calls can deadlock the thread
    pool of JAX 0.10 when as many run at once as there are cores.
    """
    size = count_rows(batch)
    lanes = max(count for count in range(1, count_lanes() + 1) if size % count == 0)
    compiled = functools.partial(_batched(fn, tuple(local_devices()[:lanes])), shared)
    if not _is_lone_cpu():
        return compiled(batch)
    each = size // lanes
    pieces = [take_rows(batch, slice(start, start + each)) for start in range(0, size, each)]
    return join_rows(map_on_cores(compiled, pieces))


@functools.cache
def _batched(
    fn: Callable[[Shared, Item], Result], devices: tuple[jax.Device, ...]
) -> Callable[[Shared, Item], Result]:
    @functools.wraps(fn)
    def mapped(shared: Shared, batch: Item) -> Result:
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
