"""Exact optimal transport between weighted points, on the host.

A solver's rounding is relative to its largest cost, and a point far from the rest can make that
swamp all the costs that matter. So distances that no best plan can use are cut down, and the
problem is solved again.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

from jaxtp._runtime.errors import TooLargeError

_MAX_ASSIGNMENT = 10_000
_MAX_PAIRS = 2_000_000
_EPS = float(np.finfo(float).eps)
NEGLIGIBLE = 1e-7  # A smaller relative error is reported as none.


class Exact(NamedTuple):
    """W_p, and what the solver's rounding could have made of it."""

    value: float
    error: float


class _Moves(NamedTuple):
    """How much mass a plan moves, and how far."""

    masses: np.ndarray
    distances: np.ndarray

    def without_slivers(self) -> "_Moves":
        """Weights that should be equal differ in rounding, and that mass may go a long way."""
        kept = self.masses > 4 * _EPS * math.sqrt(len(self.masses))
        return _Moves(self.masses[kept], self.distances[kept])

    def length(self, p: float) -> float:
        """The p-th root of its cost."""
        longest = self.distances.max() or 1.0
        return float(longest * (self.masses @ (self.distances / longest) ** p) ** (1 / p))


def _by_sorting(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray) -> _Moves:
    orders = np.argsort(u), np.argsort(v)
    edges = [
        np.cumsum(weights[order], dtype=np.longdouble)
        for weights, order in zip((a, b), orders, strict=True)
    ]
    levels = np.sort(np.concatenate([[0], *edges]))
    middles = (levels[1:] + levels[:-1]) / 2
    left, right = (
        values[order][np.searchsorted(edge, middles).clip(max=len(values) - 1)]
        for values, order, edge in zip((u, v), orders, edges, strict=True)
    )
    return _Moves(np.diff(levels).astype(float), np.abs(left - right))


def _common_size(a: np.ndarray, b: np.ndarray) -> int | None:
    """The number of equal masses that both clouds split into, if an assignment can take them."""
    size = math.lcm(len(a), len(b))
    fits = size <= min(_MAX_ASSIGNMENT, 4 * max(len(a), len(b)))
    return size if fits and not np.ptp(a) and not np.ptp(b) else None


def _solve(distance: np.ndarray, a: np.ndarray, b: np.ndarray, p: float, cap: float) -> _Moves:
    """The best plan when no distance counts for more than `cap`."""
    cost = np.minimum(distance, cap)
    cost /= cap
    cost **= p
    if (size := _common_size(a, b)) is None:
        import ot

        plan = ot.emd(a, b, cost, numItermax=10**9)
        return _Moves(plan[plan > 0], distance[plan > 0]).without_slivers()
    row_copies, column_copies = size // len(a), size // len(b)
    if row_copies * column_copies > 1:
        cost = cost.repeat(row_copies, axis=0).repeat(column_copies, axis=1)
    rows, columns = optimize.linear_sum_assignment(cost)
    return _Moves(np.full(size, 1 / size), distance[rows // row_copies, columns // column_copies])


def is_within_limits(a: np.ndarray, b: np.ndarray, dim: int) -> bool:
    """Whether `exact_distance` takes clouds with these weights."""
    return dim == 1 or _common_size(a, b) is not None or len(a) * len(b) <= _MAX_PAIRS


def exact_distance(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray, p: float) -> Exact:
    """W_p by sorting, assignment or POT's network simplex."""
    if not is_within_limits(a, b, u.shape[1]):
        raise TooLargeError(
            f"Exact transport between {len(u):,} and {len(v):,} points is past the limit: "
            f"{_MAX_ASSIGNMENT:,} a side if sizes and weights are equal, otherwise "
            f"{_MAX_PAIRS:,} pairs. Use method='sinkhorn', or fewer points."
        )
    if u.shape[1] == 1:
        return Exact(_by_sorting(u[:, 0], v[:, 0], a, b).without_slivers().length(p), 0.0)
    distance, points = cdist(u, v), len(u) + len(v)
    cap = distance.max() or 1.0
    while True:
        moves = _solve(distance, a, b, p, cap)
        value = moves.length(p)
        error = value - cap * max((value / cap) ** p - points * _EPS, 0) ** (1 / p)
        if error <= NEGLIGIBLE * value:
            return Exact(value, 0.0)
        # One move that costs more than all of this plan's together can be in no better plan.
        needed = moves.distances.max() * points ** (1 / p)
        if needed > 0.9 * cap:
            return Exact(value, float(error))
        cap = needed
