"""How neurons are drawn in blocks, and what that costs in work and memory."""

import abc
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxtp.expansion.neurons import LEADING_AXES
from jaxtp.expansion.tiles.grid import LONGEST_SIDE
from jaxtp.finite.problem import Problem
from jaxtp.nn.layers.base import Points
from jaxtp.nn.network import is_tied, limit_stack

GROUPS = 32  # Independent repeats, whose spread gives the errors.
KEPT_PROBES = 64  # Of each group and layer, for the joint bounds.
_MATRICES_A_LAYER = 12
_WORKING_MATRICES = 20
_CARRY_WORK = 8e4  # Of one call that takes a batch through one later layer.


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


def tied_width(depth: int) -> int:
    """That at which a tied network is drawn. Its mean change is off by about the depth over it."""
    return _power_of_two(192 * depth, 512, 8192)


@dataclasses.dataclass(frozen=True)
class Way(abc.ABC):
    """One way to draw neurons, and its cost. Work is in roughly nanoseconds of one CPU core."""

    points: Points
    depth: int
    outputs: int
    keep_kernels: bool

    @property
    @abc.abstractmethod
    def shape(self) -> BlockShape:
        """That of a block."""

    @property
    @abc.abstractmethod
    def work(self) -> float:
        """That of a block."""

    @property
    def root_work(self) -> float:
        """That of factorising one layer's covariance, where that is not small beside its draws."""
        return 0.0

    @property
    def fixed_work(self) -> float:
        """That of a first round, beside its blocks."""
        return self.depth * (GROUPS * (self.depth - 1) / 2 * _CARRY_WORK + self.root_work)

    @property
    def batch_numbers(self) -> float:
        """How many are held while one batch is drawn."""
        shape, total = self.shape, self.points.total
        return (8 + 2 * shape.probes) * total**2 + shape.neurons * (shape.candidates + 4) * total

    @property
    def peak_bytes(self) -> float:
        """The memory of an expansion, whatever the number of neurons."""
        matrices = _MATRICES_A_LAYER * self.depth + _WORKING_MATRICES
        kernels = self.depth * (self.depth + 3) if self.keep_kernels else 0
        return 8 * (matrices * self.points.total**2 + kernels * self.points.train**2)


class Vectors(Way):
    """Single neurons, whose probes are whole matrices."""

    @property
    def shape(self) -> BlockShape:
        """More points make a probe dearer against a neuron, and a neuron against a candidate."""
        total, train = self.points.total, self.points.train
        return BlockShape(
            probes=_power_of_two(2**17 / total**2, 1, KEPT_PROBES),
            per_probe=_power_of_two(total / 4, 4, 128),
            candidates=_power_of_two(math.sqrt(train) / 2, 4, 16) if train else 1,
        )

    @property
    def _pair_work(self) -> tuple[float, float]:
        """For each pair of points: that of a neuron, and of a probe."""
        return 0.2, 10

    @property
    def work(self) -> float:
        shape, total = self.shape, self.points.total
        of_neuron, of_probe = self._pair_work
        columns = total - self.points.train + self.outputs + 1
        candidate = 10 * min(LEADING_AXES, total) + 6 * total
        neuron = shape.candidates * candidate + 15 * total + of_neuron * total**2
        return shape.neurons * neuron + shape.probes * total**2 * (of_probe + 0.1 * columns)


class Tiled(Vectors):
    """The same a tile at a time, which gives no kernels."""

    @property
    def shape(self) -> BlockShape:
        return super().shape._replace(probes=4)

    @property
    def _pair_work(self) -> tuple[float, float]:
        return 0.06, 3

    @property
    def fixed_work(self) -> float:
        return 500 * self.depth * self.points.total**2

    @property
    def batch_numbers(self) -> float:
        shape, points = self.shape, self.points
        columns = points.total - points.train + self.outputs + 1
        neurons = 4 * shape.neurons + 2 * shape.per_probe * shape.candidates
        return points.total * (neurons + 4 * (shape.probes + 1) * columns)

    @property
    def peak_bytes(self) -> float:
        return 8 * ((8 * self.depth + 2) * self.points.total**2 + 2 * self.batch_numbers)


@dataclasses.dataclass(frozen=True)
class Channels(Way):
    """Whole channels. A hidden layer has at most so many `positions`.

    All the hidden layers together have so many `moments` for each pair of points.
    """

    positions: int
    moments: int

    @property
    def _values(self) -> int:
        """Those of one channel."""
        return self.positions * self.points.total

    @property
    def _entries(self) -> int:
        """Those that a probe passes through."""
        return self.moments * self.points.total**2

    @property
    def shape(self) -> BlockShape:
        probes = _power_of_two(2**17 / self._entries, 1, KEPT_PROBES)
        return BlockShape(probes, per_probe=_power_of_two(self._values / 4, 4, 32), candidates=1)

    @property
    def work(self) -> float:
        channel = 25 * self._values + 0.07 * self._values**2 + 0.2 * self._entries / self.depth
        return self.shape.neurons * channel + self.shape.probes * 30 * self._entries

    @property
    def root_work(self) -> float:
        return self._values**3 / 3

    @property
    def batch_numbers(self) -> float:
        return (8 + 2 * self.shape.probes) * self._entries + 5 * self.shape.neurons * self._values

    @property
    def peak_bytes(self) -> float:
        numbers = (_WORKING_MATRICES + 2 * self.depth) * self._values**2
        numbers += (_MATRICES_A_LAYER + _WORKING_MATRICES) * self._entries
        return super().peak_bytes + 8 * numbers


class Twins(Channels):
    """Whole networks with residual blocks or layer norm, each with its twin.

    Vectors have no `positions` and no such `moments`.
    """

    @property
    def _size(self) -> int:
        """That of a layer's covariance."""
        return max(self._values, self.points.total)

    @property
    def shape(self) -> BlockShape:
        return BlockShape(probes=4, per_probe=tied_width(self.depth) // 4, candidates=1)

    @property
    def work(self) -> float:
        values = self._size
        neuron = values * (150 + 1.2 * values)
        return self.depth * (self.shape.neurons * neuron + values**2 * (500 + values))

    @property
    def batch_numbers(self) -> float:
        a_layer = 5 * self.shape.neurons * self._size + self._size**2
        return 16 * max(self._entries, self.points.total**2) + 6 * self.depth * a_layer

    @property
    def peak_bytes(self) -> float:
        return super().peak_bytes + 16 * self.batch_numbers


def way_of(problem: Problem, keep_kernels: bool = False, train: int | None = None) -> Way:
    """The way for a problem, whatever its widths, or for the like with so many `train` rows."""
    net, train = problem.model.net, len(problem.x) if train is None else train
    total = train + len(problem.x_test)
    common = Points(total, total, train), net.depth, problem.outputs, keep_kernels
    if problem.x.ndim > 2:
        stack, sizes = limit_stack(net, net.depth), (problem.x.shape[1:], (1,) * net.depth)
        shapes = [size.leaving for layer, size, _ in stack.sized(*sizes) if layer.averages]
        positions = max(math.prod(shape[:-1]) for shape in shapes)
        return (Twins if is_tied(net) else Channels)(
            *common, positions, stack.count_moments(*sizes)
        )
    if is_tied(net):
        return Twins(*common, positions=0, moments=0)
    needs_whole = keep_kernels or problem.is_paired
    return Vectors(*common) if needs_whole or total <= LONGEST_SIDE else Tiled(*common)
