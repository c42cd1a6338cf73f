"""The work that a budget buys. Work is in roughly nanoseconds of one CPU core."""

import math

import jax

from jaxtp._core.devices import count_lanes, is_slow_in_float64, on_accelerator

WORK = 8e11  # What one unit of `budget` buys on a CPU.
ACCELERATOR_CORES = 256  # An accelerator that is kept full counts as this many cores.
SLOW_FLOAT64_CORES = 8  # A T4 does float64 at 1/32 of its speed in float32.


def work_of(budget: float, side_by_side: float = math.inf) -> float:
    """What `budget` buys on this thread's device and in its precision.

    The job runs at most this many items `side_by_side`.
    """
    if not on_accelerator():
        return budget * WORK
    is_slow = jax.enable_x64.value and is_slow_in_float64()
    cores = SLOW_FLOAT64_CORES if is_slow else ACCELERATOR_CORES
    return budget * WORK * min(side_by_side, cores * count_lanes())
