"""Choosing devices, and spreading a batch of draws or chains over them."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtp._core.compiler import jit_on_one_thread
from jaxtp._core.cores import count_cores, map_on_cores
from jaxtp._core.errors import USE_THE_CPU, JaxtpError, failed_start_explained
from jaxtp._core.trees import count_rows, join_rows, take_rows

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
PLATFORMS = ("cpu", "gpu", "tpu")
# The few cards that are made for it. Any other is taken to be slow, which only shortens a run.
_FAST_IN_FLOAT64 = re.compile(r"\b(G?[PV]100S?|A100|A800|A30|G?H[12]00|G?B[12]00|MI\d{2,3}[AX]?)\b")
_making_programs = threading.Lock()


def local_devices() -> list[jax.Device]:
    """This process's devices of the default platform."""
    default = jax.default_device.value
    platform = default.platform if isinstance(default, jax.Device) else default
    return jax.local_devices(backend=platform)


def _first_device(platform: str | None) -> jax.Device:
    if platform == "cpu":
        try:
            return jax.local_devices(backend="cpu")[0]
        except RuntimeError:  # A GPU that fails to start must not keep anyone from the CPU.
            jax.config.update("jax_platforms", "cpu")
    try:
        with failed_start_explained():
            return jax.local_devices(backend=platform)[0]
    except RuntimeError as error:
        raise JaxtpError(
            f"JAX finds no {platform} here: {str(error).rstrip('.')}. Check its driver, and that "
            f"JAX's build for it is installed. {USE_THE_CPU}"
        ) from error


@contextlib.contextmanager
def use_platform(platform: str | None) -> Iterator[None]:
    """Make `platform` the default in this thread; `None` leaves JAX's choice, if that starts."""
    device = _first_device(platform)
    with contextlib.nullcontext() if platform is None else jax.default_device(device):
        yield


def describe_devices() -> str:
    """The devices in words, such as `4 x NVIDIA H100`."""
    devices = local_devices()
    return f"{len(devices)} x {devices[0].device_kind}"


def _is_accelerator(device: jax.Device) -> bool:
    return bool(device.platform != "cpu")


def on_accelerator() -> bool:
    """Whether work is vectorised, in large blocks. It never changes what is estimated."""
    return _is_accelerator(local_devices()[0])


def is_slow_in_float64() -> bool:
    """Whether the device does float64 at a thirtieth or less of its speed in float32."""
    device = local_devices()[0]
    return device.platform != "cpu" and not _FAST_IN_FLOAT64.search(device.device_kind)


def _is_lone_cpu() -> bool:
    return len(local_devices()) == 1 and not on_accelerator()


def count_lanes() -> int:
    """How many parts of a batch can run at once: one a device, or on a lone CPU one a core."""
    return count_cores() if _is_lone_cpu() else len(local_devices())


def map_batch(
    fn: Callable[[Shared, Item], Result],
    shared: Shared,
    batch: Item,
    at_once: int | None = None,
    small: bool = False,
) -> Result:
    """Compiled `fn(shared, item)` for each item, in as many lanes as divide the batch evenly.

    Accelerators vectorise over the items, and a core loops over them. There vectorising gains
    little and makes NUTS several times slower, and batched LAPACK calls can deadlock the thread
    pool of JAX 0.10 when as many run at once as there are cores. So a core takes
    several `at_once` only if asked: where their factorisations are tiny, or there are none.
    If the products are `small`, as `jit_on_one_thread` means it, each core does its own.
    """
    size = count_rows(batch)
    lanes = max(count for count in range(1, count_lanes() + 1) if size % count == 0)
    with _making_programs:  # Two threads that each made their own would compile it twice.
        program = _batched(fn, tuple(local_devices()[:lanes]), at_once, small and _is_lone_cpu())
    compiled = functools.partial(program, shared)
    if not _is_lone_cpu():
        return compiled(batch)
    each = size // lanes
    pieces = [take_rows(batch, slice(start, start + each)) for start in range(0, size, each)]
    return join_rows(map_on_cores(compiled, pieces))


def _remade_if_empty(leaf: jax.Array) -> jax.Array:
    """JAX 0.11.2 crashes while compiling a `shard_map` that uses an empty argument."""
    return leaf if leaf.size else jnp.zeros(leaf.shape, leaf.dtype)


@functools.cache
def _batched(
    fn: Callable[[Shared, Item], Result],
    devices: tuple[jax.Device, ...],
    at_once: int | None,
    small: bool,
) -> Callable[[Shared, Item], Result]:
    @functools.wraps(fn)
    def mapped(shared: Shared, batch: Item) -> Result:
        one = functools.partial(fn, jax.tree.map(_remade_if_empty, shared))
        return (
            jax.vmap(one)(batch)
            if on_accelerator()
            else jax.lax.map(one, batch, batch_size=at_once)
        )

    if len(devices) == 1:
        return jit_on_one_thread(mapped) if small else jax.jit(mapped)
    mesh = Mesh(np.array(devices), ("batch",))
    whole, split = PartitionSpec(), PartitionSpec("batch")
    sharded = jax.jit(
        jax.shard_map(mapped, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
    )

    def placed(shared: Shared, batch: Item) -> Result:
        # The batch may have come from a call that ran on other devices.
        return sharded(shared, jax.device_put(batch, NamedSharding(mesh, split)))

    return placed
