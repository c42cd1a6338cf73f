"""How much memory there is, and quick refusals of jobs that need more."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from jaxtp._core.devices import count_lanes, local_devices, on_accelerator
from jaxtp._core.errors import JaxtpError, TooLargeError

_CPU_BATCH_BYTES = 16 * 2**20  # Larger batches are no faster per draw.
_CPU_LANES_BYTES = 2**30  # Items that are very large leave some cores idle instead.
_CPU_BATCH_WORK = 1e10  # Keeps a batch to seconds, so that checkpoints stay frequent.
_ACCELERATOR_BATCH_WORK = 1e12
_ACCELERATOR_BATCH_SHARE = 0.25  # Of its memory.


def _cgroup_limit_files() -> Iterator[Path]:
    """Those of this process's control group and of each above it, where Slurm sets a job's."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # Version 2
            mount, name = "/sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(group.lstrip("/"))
        yield from (Path(mount, each, name) for each in (own, *own.parents))


@functools.cache
def _machine_bytes() -> float:
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError):  # Only Linux has control groups.
        for path in _cgroup_limit_files():
            with contextlib.suppress(ValueError, OSError):  # It has no limit, or is not mounted.
                limits.append(int(path.read_text()))
    return min(limits)


def _host_bytes() -> float:
    if not (override := os.environ.get("JAXTP_MEMORY_GB")):
        return _machine_bytes()
    with contextlib.suppress(ValueError):
        if float(override) > 0:
            return float(override) * 1e9
    raise JaxtpError(f"JAXTP_MEMORY_GB must be a number above zero, got {override!r}.")


def _accelerator_bytes() -> float | None:
    return (local_devices()[0].memory_stats() or {}).get("bytes_limit")


def format_bytes(size: float) -> str:
    """A size in MB or GB."""
    return f"{size / 1e6:,.0f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def available_memory(host: bool = False) -> float:
    """The bytes that the device, or the `host`, has."""
    return (None if host else _accelerator_bytes()) or _host_bytes()


def require_memory(needed: float, what: str, remedy: str, *, host: bool = False) -> None:
    """Refuse `what` if it needs more bytes than the device, or the `host`, has."""
    if needed > (available := available_memory(host)):
        raise TooLargeError(
            f"{what} would need about {format_bytes(needed)} of memory, and there is "
            f"{format_bytes(available)}. {remedy}"
        )


def accelerator_batch_bytes() -> float:
    """The memory that a batch may take on each accelerator."""
    return _ACCELERATOR_BATCH_SHARE * available_memory()


def batch_size(item_bytes: float, item_work: float, wanted: int) -> int:
    """How many of the items `wanted` to compute at once over all lanes: a power of two in each.

    A CPU's batches are small, and ignore `wanted` so that more calls share a compilation.
    """
    lanes, item_bytes = count_lanes(), max(item_bytes, 1)  # With no rows, an item may be empty.
    if on_accelerator():
        share = 2 ** math.ceil(math.log2(max(wanted / lanes, 1)))
        fitting = accelerator_batch_bytes() / item_bytes
        each = min(share, fitting, _ACCELERATOR_BATCH_WORK / item_work, 16_384)
    else:
        each = min(_CPU_BATCH_BYTES / item_bytes, _CPU_BATCH_WORK / item_work, 256)
        lanes = min(lanes, max(int(_CPU_LANES_BYTES / item_bytes), 1))
    return 2 ** int(math.log2(max(each, 1))) * lanes
