"""Draws of θ from the posterior whose peak a fit has found, for predictions that average over it.

They come from Hamiltonian Monte Carlo in NumPy, on the program that the fit has already compiled.
Compiling a library's sampler would take several times as long as the whole fit of a small table.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxtp._core.errors import JaxtpError, check_limit
from jaxtp._core.progress import Report
from jaxtp.limit.fitting.evidence import Theta
from jaxtp.limit.fitting.occam import curvature
from jaxtp.limit.fitting.search import Objective, evaluate

MEMBERS = 32
_MOST_ROWS = 1000
_MOST_FEATURES = 1000
_STEPS = 6
_WARMUP = 30
_THINNING = 3
_ACCEPTANCE = 0.75


def is_averaged(average: object, x: np.ndarray, by_default: bool) -> bool:
    """What an estimator's `average` means for these inputs."""
    if isinstance(average, str) and average == "auto":
        return by_default
    if not isinstance(average, bool | np.bool_):
        raise JaxtpError(f"average must be True, False or 'auto', got {average!r}.")
    if average:
        check_limit(len(x), _MOST_ROWS, "The number of rows to average on", "Do not average.")
        check_limit(x.shape[1], _MOST_FEATURES, "The number of features", "Do not average.")
    return bool(average)


class _Point(NamedTuple):
    """θ, minus its log posterior, and the gradient of that along the axes."""

    theta: Theta
    energy: float
    gradient: np.ndarray


def _power(matrix: np.ndarray, power: float, least: float) -> np.ndarray:
    """The symmetric one, which does not depend on how `eigh` chooses its vectors."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(least) ** power) @ vectors.T


def _axes(objective: Objective, peak: Theta) -> np.ndarray:
    """In rows, steps along which the posterior is about standard normal near its peak."""
    prior = objective.hyperprior
    apart = np.eye(len(peak))[prior.tied] - prior.tied / max(prior.tied.sum(), 1)
    steps = np.vstack([prior.common_axes(), prior.spread * apart])
    free = prior.alone | prior.tied
    axes = _power((steps.T @ steps)[free][:, free], 0.5, least=0) @ np.eye(len(peak))[free]
    return _power(np.eye(len(axes)) + curvature(objective, peak, axes), -0.5, least=1) @ axes


def draw_settings(
    objective: Objective, peak: Theta, random: np.random.Generator, count: int, report: Report
) -> list[Theta]:
    """That many, from one chain that starts at the peak."""
    axes, values = _axes(objective, peak), int(objective.evidence.num_values)

    def at(theta: Theta) -> _Point:
        loss, gradient = evaluate(objective, theta)
        return _Point(theta, values * loss, values * axes @ gradient)

    def trajectory(point: _Point, size: float) -> tuple[_Point, float]:
        """Its end, and the probability of moving there."""
        momentum = random.normal(size=len(axes))
        energy = point.energy + momentum @ momentum / 2
        for _ in range(_STEPS):
            momentum = momentum - size / 2 * point.gradient
            point = at(point.theta + size * momentum @ axes)
            if not point.energy < energy + 1000:
                return point, 0.0
            momentum = momentum - size / 2 * point.gradient
        return point, math.exp(min(energy - point.energy - momentum @ momentum / 2, 0))

    point, size, draws = at(peak), 0.4, []
    total = _WARMUP + _THINNING * count
    for iteration in range(total):
        report(iteration / total, "")
        end, acceptance = trajectory(point, size * random.uniform(0.3, 1.5))
        if random.random() < acceptance:
            point = end
        if iteration < _WARMUP:
            size *= math.exp(0.4 * (acceptance - _ACCEPTANCE))
        else:
            draws.append(point.theta)
    return draws[_THINNING - 1 :: _THINNING]
