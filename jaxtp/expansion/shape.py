"""How neurons are drawn in blocks, and what that costs in work and memory."""

import math
from typing import NamedTuple

import numpy as np

from jaxtp.expansion.neurons import LEADING_AXES
from jaxtp.layers.layer import Points

GROUPS = 32  # Independent repeats, whose spread gives the errors.
KEPT_PROBES = 64  # Of each group and layer, for the joint bounds.
_MATRICES_A_LAYER = 12
_WORKING_MATRICES = 20


class BlockShape(NamedTuple):
    """A block has this many probes, of `per_probe` neurons, each chosen from `candidates`."""

    probes: int
    per_probe: int
    candidates: int

    @property
    def neurons(self) -> int:
        """The number in a block."""
        return self.probes * self.per_probe


def _power_of_two(near: float, least: int, most: int) -> int:
    return int(np.clip(2.0 ** round(math.log2(max(near, 1))), least, most))


def block_shape(points: Points) -> BlockShape:
    """More points make a probe dearer against a neuron, and a neuron against a candidate."""
    total = points.total
    return BlockShape(
        probes=_power_of_two(2**17 / total**2, 1, KEPT_PROBES),
        per_probe=_power_of_two(total / 4, 4, 128),
        candidates=_power_of_two(math.sqrt(points.train) / 2, 4, 16) if points.train else 1,
    )


def block_work(points: Points, outputs: int) -> float:
    """The work of a block, in roughly nanoseconds of one CPU core."""
    shape, total = block_shape(points), points.total
    columns = total - points.train + outputs + 1
    candidate = 10 * min(LEADING_AXES, total) + 6 * total
    neuron = shape.candidates * candidate + 15 * total + 0.2 * total**2
    return shape.neurons * neuron + shape.probes * total**2 * (10 + 0.1 * columns)


def batch_bytes(points: Points, dtype: np.dtype) -> float:
    """The memory that drawing one batch takes."""
    shape = block_shape(points)
    neurons = shape.neurons * (shape.candidates + 4)
    return dtype.itemsize * points.total * ((8 + 2 * shape.probes) * points.total + neurons)


def needed_bytes(points: Points, depth: int, keep_kernels: bool) -> float:
    """The peak memory of an expansion, whatever the number of neurons."""
    matrices = _MATRICES_A_LAYER * depth + _WORKING_MATRICES
    kernels = depth * (depth + 3) if keep_kernels else 0
    return 8 * (matrices * points.total**2 + kernels * points.train**2)
