"""How neurons are drawn in blocks, and what that costs in work and memory."""

import math
from typing import NamedTuple

import numpy as np

from jaxtp.expansion.neurons import LEADING_AXES
from jaxtp.finite.problem import Problem
from jaxtp.nn.layers.base import Points
from jaxtp.nn.network import is_tied, limit_stack

GROUPS = 32  # Independent repeats, whose spread gives the errors.
KEPT_PROBES = 64  # Of each group and layer, for the joint bounds.
_MATRICES_A_LAYER = 12
_WORKING_MATRICES = 20
_TIED_PROBES = 4
_TIED_COPIES = 6  # Of each layer's neurons and moments, while a tied network is drawn.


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


class Sizes(NamedTuple):
    """What decides the cost.

    Attributes:
        points: The training and test points.
        depth: The number of hidden layers.
        positions: The most that a hidden layer has; zero for vectors.
        moments: The moments of all the hidden layers, for each pair of points.
        is_tied: Whether there are residual blocks or layer norm.
    """

    points: Points
    depth: int
    positions: int = 0
    moments: int = 0
    is_tied: bool = False

    @classmethod
    def of(cls, problem: Problem) -> "Sizes":
        """Those of a problem, whatever its widths."""
        net, points = problem.model.net, problem.points
        if problem.x.ndim == 2:
            return cls(points, net.depth, is_tied=is_tied(net))
        stack, sizes = limit_stack(net, net.depth), (problem.x.shape[1:], (1,) * net.depth)
        shapes = [size.leaving for layer, size, _ in stack.sized(*sizes) if layer.averages]
        positions = max(math.prod(shape[:-1]) for shape in shapes)
        return cls(points, net.depth, positions, stack.count_moments(*sizes), is_tied(net))

    @property
    def channel(self) -> int:
        """The values of one channel, in a network with positions."""
        return self.positions * self.points.total

    @property
    def entries(self) -> int:
        """The entries that a probe passes through, in such a network."""
        return self.moments * self.points.total**2


def tied_width(depth: int) -> int:
    """That at which a tied network is drawn. Its mean change is off by about the depth over it."""
    return _power_of_two(192 * depth, 512, 8192)


def block_shape(sizes: Sizes) -> BlockShape:
    """More points make a probe dearer against a neuron, and a neuron against a candidate."""
    total, train = sizes.points.total, sizes.points.train
    if sizes.is_tied:
        return BlockShape(_TIED_PROBES, tied_width(sizes.depth) // _TIED_PROBES, candidates=1)
    if sizes.positions:
        probes = _power_of_two(2**17 / sizes.entries, 1, KEPT_PROBES)
        return BlockShape(probes, per_probe=_power_of_two(sizes.channel / 4, 4, 32), candidates=1)
    return BlockShape(
        probes=_power_of_two(2**17 / total**2, 1, KEPT_PROBES),
        per_probe=_power_of_two(total / 4, 4, 128),
        candidates=_power_of_two(math.sqrt(train) / 2, 4, 16) if train else 1,
    )


def block_work(sizes: Sizes, outputs: int) -> float:
    """The work of a block, in roughly nanoseconds of one CPU core."""
    shape, total = block_shape(sizes), sizes.points.total
    if sizes.is_tied:
        values = max(sizes.channel, total)
        neuron = values * (150 + 1.2 * values)
        return sizes.depth * (shape.neurons * neuron + values**2 * (500 + values))
    if sizes.positions:
        channel = 25 * sizes.channel + 0.07 * sizes.channel**2 + 0.2 * sizes.entries / sizes.depth
        return shape.neurons * channel + shape.probes * 30 * sizes.entries
    columns = total - sizes.points.train + outputs + 1
    candidate = 10 * min(LEADING_AXES, total) + 6 * total
    neuron = shape.candidates * candidate + 15 * total + 0.2 * total**2
    return shape.neurons * neuron + shape.probes * total**2 * (10 + 0.1 * columns)


def batch_bytes(sizes: Sizes, dtype: np.dtype) -> float:
    """The memory that drawing one batch takes."""
    shape, total = block_shape(sizes), sizes.points.total
    neurons = shape.neurons * (shape.candidates + 4) * max(sizes.channel, total)
    if sizes.is_tied:
        neurons = _TIED_COPIES * sizes.depth * (neurons + max(sizes.channel, total) ** 2)
    return dtype.itemsize * ((8 + 2 * shape.probes) * max(sizes.entries, total**2) + neurons)


def needed_bytes(sizes: Sizes, keep_kernels: bool) -> float:
    """The peak memory of an expansion, whatever the number of neurons."""
    depth, points = sizes.depth, sizes.points
    matrices = _MATRICES_A_LAYER * depth + _WORKING_MATRICES
    kernels = depth * (depth + 3) if keep_kernels else 0
    of_positions = (_WORKING_MATRICES + 2 * depth) * sizes.channel**2
    of_positions += (_MATRICES_A_LAYER + _WORKING_MATRICES) * sizes.entries
    of_twins = 2 * batch_bytes(sizes, np.dtype(np.float64)) if sizes.is_tied else 0
    return 8 * (matrices * points.total**2 + kernels * points.train**2 + of_positions) + of_twins
