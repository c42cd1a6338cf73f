"""The posterior mean of each hidden layer's kernel, summed as the draws come."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.memory import require_memory
from jaxtp._core.types import Array, Key
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.samplers.superchains import SUPERCHAINS
from jaxtp.nn.layers.base import Points

_GROUPS = 32
_COPIES = 8  # The running sums, the results and their temporaries.


class Kernels(Observable):
    """Each Cˡ on the training rows. It is too large to store for every draw."""

    name = "kernels"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> Float[Array, "depth rows rows"]:
        rows = draw.points.train
        runs = [run.flattened or run.after for run in draw.layers if run is not None]
        return jnp.concatenate([run.matrix[:, :rows, :rows] for run in runs])

    def count_numbers(self, depth: int, points: Points) -> int:
        return depth * points.train**2


def require_room_for_kernels(problem: Problem, num_chains: int) -> None:
    """Refuse kernels that do not fit in memory."""
    needed = (
        8
        * (_COPIES + 2 * num_chains)
        * Kernels().count_numbers(len(problem.widths), problem.points)
    )
    what = f"The kernels of {len(problem.widths)} layers on {len(problem.x):,} rows"
    require_memory(needed, what, "Use keep_kernels=False, or fewer rows.", host=True)


class Mean(NamedTuple):
    """A mean, and its standard error; that is infinite after a single group."""

    value: np.ndarray
    se: np.ndarray


@dataclasses.dataclass
class _Group:
    total: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(()))
    size: int = 0


class _Spread(NamedTuple):
    """Sums over groups: of their totals, and of the products of their totals and sizes."""

    groups: int = 0
    total: np.ndarray = np.zeros(())
    total_squares: np.ndarray = np.zeros(())
    cross: np.ndarray = np.zeros(())
    size_squares: int = 0

    def including(self, more: list[_Group]) -> "_Spread":
        return _Spread(
            groups=self.groups + len(more),
            total=self.total + sum(group.total for group in more),
            total_squares=self.total_squares + sum(group.total**2 for group in more),
            cross=self.cross + sum(group.total * group.size for group in more),
            size_squares=self.size_squares + sum(group.size**2 for group in more),
        )


class RunningMean:
    """The mean of about `expected` equally weighted arrays, which come from the chains in turn.

    The error is from the spread of groups, each a stretch of one independent family of chains.
    `family_of` numbers each chain's family, from zero.
    """

    def __init__(self, expected: int, family_of: Sequence[int] = (0,)) -> None:
        self._family_of = family_of
        families = max(family_of) + 1
        # Many chains are short, and the stretches of a short chain are alike.
        stretches = 1 if families >= SUPERCHAINS else math.ceil(_GROUPS / families)
        self._stretch = len(family_of) * math.ceil(expected / len(family_of) / stretches)
        self._count = 0
        self._open = [_Group() for _ in range(families)]
        self._closed = _Spread()

    def add(self, draws: np.ndarray) -> None:
        """Take in more arrays, on a first axis."""
        for draw in draws:
            group = self._open[self._family_of[self._count % len(self._family_of)]]
            group.total = group.total + np.asarray(draw, np.float64)
            group.size += 1
            self._count += 1
            if self._count % self._stretch == 0:
                self._closed = self._closed.including(self._open)
                self._open = [_Group() for _ in self._open]

    def result(self) -> Mean:
        """The mean so far."""
        spread = self._closed.including([group for group in self._open if group.size])
        value = spread.total / self._count
        if spread.groups < 2:
            return Mean(value, np.full_like(value, np.inf))
        # Σ (total − size × value)² over the groups.
        squares = spread.total_squares - 2 * value * spread.cross + value**2 * spread.size_squares
        variance = np.maximum(squares, 0) * spread.groups / (spread.groups - 1)
        return Mean(value, np.sqrt(variance) / self._count)
