"""The work that a budget buys. Work is in roughly nanoseconds of one CPU core."""

import math

from jaxtp._runtime.devices import count_lanes, on_accelerator

WORK = 8e11  # What one unit of `budget` buys on a CPU.
ACCELERATOR_CORES = 256  # An accelerator that is kept full counts as this many cores.


def work_of(budget: float, side_by_side: float = math.inf) -> float:
    """What `budget` buys here, for a job that runs at most this many items `side_by_side`."""
    if not on_accelerator():
        return budget * WORK
    return budget * WORK * min(side_by_side, ACCELERATOR_CORES * count_lanes())
