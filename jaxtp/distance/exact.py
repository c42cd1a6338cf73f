"""Exact optimal transport between weighted points, on the host."""

import math

import numpy as np
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

from jaxtp._runtime.errors import NumericalError, TooLargeError

_MAX_ASSIGNMENT = 10_000
_MAX_PROGRAM = 2_000_000


def _by_sorting(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray, p: float) -> float:
    orders = np.argsort(u), np.argsort(v)
    edges = [np.cumsum(weights[order]) for weights, order in zip((a, b), orders, strict=True)]
    levels = np.sort(np.concatenate([[0], *edges]))
    middles = (levels[1:] + levels[:-1]) / 2
    left, right = (
        values[order][np.searchsorted(edge, middles).clip(max=len(values) - 1)]
        for values, order, edge in zip((u, v), orders, edges, strict=True)
    )
    return np.diff(levels) @ np.abs(left - right) ** p


def exact_cost(u: np.ndarray, v: np.ndarray, a: np.ndarray, b: np.ndarray, p: float) -> float:
    """The least mean of ‖u − v‖^p: by sorting, assignment or a linear program."""
    if u.shape[1] == 1:
        return _by_sorting(u[:, 0], v[:, 0], a, b, p)
    size = math.lcm(len(u), len(v))
    if not np.ptp(a) and not np.ptp(b) and size <= min(_MAX_ASSIGNMENT, 4 * max(len(u), len(v))):
        cost = cdist(u.repeat(size // len(u), axis=0), v.repeat(size // len(v), axis=0)) ** p
        return cost[optimize.linear_sum_assignment(cost)].mean()
    if len(u) * len(v) > _MAX_PROGRAM:
        raise TooLargeError(
            f"Exact transport between {len(u):,} and {len(v):,} points is past the limit: "
            f"{_MAX_ASSIGNMENT:,} a side if sizes and weights are equal, otherwise "
            f"{_MAX_PROGRAM:,} pairs. Use method='sinkhorn', or fewer points."
        )
    cost = cdist(u, v).ravel() ** p
    rows = sparse.kron(sparse.eye(len(u)), np.ones((1, len(v))))
    columns = sparse.kron(np.ones((1, len(u))), sparse.eye(len(v)))
    # The last constraint follows from the others. Unit scales suit the solver's tolerances.
    result = optimize.linprog(
        cost / (cost.mean() or 1),
        A_eq=sparse.vstack([rows, columns], format="csr")[:-1],
        b_eq=np.concatenate([a, b])[:-1] * len(u),
        method="highs-ipm",
    )
    if not result.success:
        raise NumericalError(f"Exact transport failed ({result.message}). Use method='sinkhorn'.")
    return max(cost @ result.x / len(u), 0.0)
