"""Sinkhorn between two equally weighted clouds on the host, at one coarse ε.

It is kept beside OTT's, whose import and compilation would take a quarter of a first answer.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxtp.distance.transport.sinkhorn import MAX_ITERATIONS, require_room

Points = Float[np.ndarray, "cloud coordinates"]
PerPoint = Float[np.ndarray, " cloud"]
Pairs = Float[np.ndarray, "rows columns"]
_EPSILON = 0.02  # Relative to the reference's spread. Coarse, but the same for all figures.
_FIRST_EPSILON = 0.25  # Relative to the mean distance.
_SHRINK = 0.4
_ROUND = 10  # Iterations on one kernel. With few, the scalings cannot overflow.
_OVERSHOOT = 1.6
_LEAST_EXPONENT = -80.0  # Below it float32 is subnormal, and slow.


class Coarse(NamedTuple):
    """A transport cost, its dual potentials on the two clouds, and whether Sinkhorn converged."""

    value: float
    sending: PerPoint
    receiving: PerPoint
    converged: bool


class _Round(NamedTuple):
    """The potentials, the plan's cost, and the share of its mass that is misplaced."""

    f: PerPoint
    g: PerPoint
    cost: float
    misplaced: float


def typical_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The median distance between independent draws, paired in order."""
    return float(np.median(np.linalg.norm(first - second, axis=-1)))


def _iterate(cost: Pairs, f: PerPoint, g: PerPoint, epsilon: float) -> _Round:
    exponents = (f[:, None] + g - cost).astype(np.float32)
    exponents /= epsilon
    kernel = np.exp(exponents.clip(_LEAST_EXPONENT, -_LEAST_EXPONENT)).astype(np.float64)
    # The plan is kernel × u × v, over its number of entries.
    u, v = np.ones(len(f)), np.ones(len(g))
    for _ in range(_ROUND):
        u *= (u * (kernel @ v) / len(v)) ** -_OVERSHOOT
        v *= (v * (u @ kernel) / len(u)) ** -_OVERSHOOT
    u = len(v) / (kernel @ v)  # This makes one marginal exact, so the other measures the error.
    misplaced = np.abs(v * (u @ kernel) / len(u) - 1).mean()
    kernel *= cost
    value = u @ kernel @ v / kernel.size
    return _Round(f + epsilon * np.log(u), g + epsilon * np.log(v), value, misplaced)


def coarse_transport(u: Points, v: Points, spread: float) -> Coarse:
    """Sinkhorn between two clouds, at an ε that is small beside `spread`."""
    require_room(len(u), len(v), np.dtype(np.float64))
    distance = scipy.spatial.distance.cdist(u, v)
    unit = float(distance.mean()) or 1.0
    last = _EPSILON * (spread or unit)
    epsilon = max(_FIRST_EPSILON * unit, last)
    nearest = distance.min(axis=1)
    now = _Round(nearest, np.min(distance - nearest[:, None], axis=0), math.inf, math.inf)
    converged = False
    for _ in range(MAX_ITERATIONS // _ROUND):
        now = _iterate(distance, now.f, now.g, epsilon)
        # Misplaced mass costs up to the mean distance, so close clouds need a tighter fit.
        if now.misplaced < np.clip(0.02 * now.cost / unit, 2e-3, 1e-2):
            if converged := epsilon == last:
                break
            epsilon = max(_SHRINK * epsilon, last)
    sending = np.min(distance - now.g, axis=1)
    receiving = np.min(distance - sending[:, None], axis=0)
    return Coarse(float(now.cost), sending, receiving, converged)
