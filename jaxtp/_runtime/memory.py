"""How much memory there is, and quick refusals of jobs that need more."""

import contextlib
import functools
import math
import os
from pathlib import Path

from jaxtp._runtime.devices import count_lanes, local_devices
from jaxtp._runtime.errors import JaxtpError, TooLargeError

_CPU_BATCH_BYTES = 16 * 2**20  # Larger batches are no faster per draw.
_CPU_LANES_BYTES = 2**30  # Items that are very large leave some cores idle instead.
_CPU_BATCH_WORK = 1e10  # Keeps a batch to seconds, so that checkpoints stay frequent.


@functools.cache
def _machine_bytes() -> float:
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _accelerator_bytes() -> float | None:
    device = local_devices()[0]
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


def format_bytes(size: float) -> str:
    """A size in MB or GB."""
    return f"{size / 1e6:,.0f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def available_memory(host: bool = False) -> float:
    """The bytes that the device, or the `host`, has."""
    if override := os.environ.get("JAXTP_MEMORY_GB"):
        try:
            return float(override) * 1e9
        except ValueError:
            raise JaxtpError(f"JAXTP_MEMORY_GB must be a number, got {override!r}.") from None
    return (None if host else _accelerator_bytes()) or _machine_bytes()


def require_memory(needed: float, what: str, remedy: str, *, host: bool = False) -> None:
    """Refuse `what` if it needs more bytes than the device, or the `host`, has."""
    if needed > (available := available_memory(host)):
        raise TooLargeError(
            f"{what} would need about {format_bytes(needed)} of memory, and there is "
            f"{format_bytes(available)}. {remedy}"
        )


def batch_size(item_bytes: float, item_work: float) -> int:
    """How many items to compute at once over all lanes: a power of two in each."""
    accelerator = _accelerator_bytes()
    lanes = count_lanes()
    if accelerator:
        each = min(accelerator / 8 / item_bytes, 100 * _CPU_BATCH_WORK / item_work, 16_384)
    else:
        each = min(_CPU_BATCH_BYTES / item_bytes, _CPU_BATCH_WORK / item_work, 256)
        lanes = min(lanes, max(int(_CPU_LANES_BYTES / item_bytes), 1))
    return 2 ** int(math.log2(max(each, 1))) * lanes
