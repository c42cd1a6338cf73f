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

from jaxtp._core.errors import TooLargeError

_MAX_ASSIGNMENT = 10_000
_MAX_PAIRS = 2_000_000
_EPS = float(np.finfo(float).eps)
_BITS = np.finfo(float).nmant + 1
_SLIVER = 1e-3  # A larger share of a point is never taken for rounding.
NEGLIGIBLE = 1e-7  # A smaller relative error is reported as none.


class Exact(NamedTuple):
    """W_p, and what rounding could have made of it."""

    value: float
    error: float


class _Moves(NamedTuple):
    """How much mass a plan moves, how far, and the lesser weight of the two ends of each move."""

    masses: np.ndarray
    distances: np.ndarray
    ends: np.ndarray

    def without_slivers(self, eps: float) -> "_Moves":
        """Weights that should be equal differ by `eps`, and that mass may go a long way."""
        rounding = 2 * eps + 4 * _EPS * math.sqrt(len(self.masses))
        kept = self.masses > np.minimum(rounding, _SLIVER * self.ends)
        return _Moves(*(column[kept] for column in self))

    def length(self, p: float) -> float:
        """The p-th root of its cost."""
        longest = self.distances.max() or 1.0
        return float(longest * (self.masses @ (self.distances / longest) ** p) ** (1 / p))


def _running_totals(weights: np.ndarray) -> np.ndarray:
    """Cumulative sums with no rounding: Python integers, in a unit that divides every weight."""
    fractions, exponents = np.frexp(weights)
    digits = np.ldexp(fractions, _BITS).astype(np.int64).astype(object)
    return np.cumsum(digits << (exponents - exponents.min()).astype(object))


def _by_sorting(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray) -> _Moves:
    """The plan that keeps the points in order.

    A sum of floats would misplace a little mass, and it may go so far that it decides the cost.
    """
    u_order, v_order = np.argsort(u), np.argsort(v)
    u_totals, v_totals = _running_totals(a[u_order]), _running_totals(b[v_order])
    # In a common unit, so that both clouds end at the same level.
    levels = np.concatenate([u_totals * v_totals[-1], v_totals * u_totals[-1]])
    order = np.argsort(levels, kind="stable")
    masses = (np.diff(levels[order], prepend=0) / levels[-1]).astype(float)
    # Each move uses up a point of one cloud, and the next starts from that cloud's next point.
    ends_u = order < len(u)
    real = masses > 0
    left = u_order[(np.cumsum(ends_u) - ends_u)[real]]
    right = v_order[(np.cumsum(~ends_u) - ~ends_u)[real]]
    return _Moves(masses[real], np.abs(u[left] - v[right]), np.minimum(a[left], b[right]))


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
        rows, columns = plan.nonzero()
        return _Moves(plan[rows, columns], distance[rows, columns], np.minimum(a[rows], b[columns]))
    row_copies, column_copies = size // len(a), size // len(b)
    if row_copies * column_copies > 1:
        cost = cost.repeat(row_copies, axis=0).repeat(column_copies, axis=1)
    rows, columns = optimize.linear_sum_assignment(cost)
    masses = np.full(size, 1 / size)
    return _Moves(masses, distance[rows // row_copies, columns // column_copies], masses)


def _result(moves: _Moves, p: float, eps: float, solver_error: float) -> Exact:
    """The value leaves the slivers out, and the error covers what they would add."""
    value = moves.without_slivers(eps).length(p)
    error = float(solver_error + moves.length(p) - value)
    return Exact(value, error if error > NEGLIGIBLE * value else 0.0)


def is_within_limits(a: np.ndarray, b: np.ndarray, dim: int) -> bool:
    """Whether `exact_distance` takes clouds with these weights."""
    return dim == 1 or _common_size(a, b) is not None or len(a) * len(b) <= _MAX_PAIRS


def exact_distance(
    u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray, p: float, eps: float
) -> Exact:
    """W_p by sorting, assignment or POT's network simplex. `eps` is the weights' precision."""
    if not is_within_limits(a, b, u.shape[1]):
        raise TooLargeError(
            f"Exact transport between {len(u):,} and {len(v):,} points is past the limit: "
            f"{_MAX_ASSIGNMENT:,} a side if sizes and weights are equal, otherwise "
            f"{_MAX_PAIRS:,} pairs. Use method='sinkhorn', or fewer points."
        )
    if u.shape[1] == 1:
        return _result(_by_sorting(u[:, 0], v[:, 0], a, b), p, eps, solver_error=0.0)
    distance, points = cdist(u, v), len(u) + len(v)
    cap = distance.max() or 1.0
    while True:
        moves = _solve(distance, a, b, p, cap)
        real = moves.without_slivers(eps)
        value = real.length(p)
        error = value - cap * max((value / cap) ** p - points * _EPS, 0) ** (1 / p)
        # One move that costs more than all of this plan's together can be in no better plan.
        needed = real.distances.max() * points ** (1 / p)
        if error <= NEGLIGIBLE * value or needed > 0.9 * cap:
            return _result(moves, p, eps, error)
        cap = needed
