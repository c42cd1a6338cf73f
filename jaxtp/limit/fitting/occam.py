"""How far the data support a scale for each feature: the evidence, with θ integrated out.

Laplace's method gives it as the height of the peak times the Occam factor, which is the share of
the hyperprior's volume that the data leave.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.progress import Report
from jaxtp.limit.fitting.evidence import Theta, loss_and_gradient
from jaxtp.limit.fitting.search import Minimum, Objective, evaluate, minimise

SPREADS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
FIRST_SPREAD = 1.0
_HOPELESS = 3.0  # A score this far behind the best does not recover at further spreads.
_FEW_ROWS = 512
_BRIEF_STEPS = 30
_MOST_FEATURES = 32
_DIFFERENCE = 0.05


class Peak(NamedTuple):
    """A minimum of an objective, with what Laplace's method says of it.

    Attributes:
        occam: Minus the logarithm of the Occam factor.
        freedom: How many parameters the data, and not the hyperprior, have set.
    """

    objective: Objective
    minimum: Minimum
    occam: float
    freedom: float

    @property
    def score(self) -> float:
        """ln p(y, spread), up to a constant. Each spread is half as probable as the one before."""
        height = -self.minimum.loss * int(self.objective.evidence.num_values)
        return height - self.occam - math.log(self.objective.hyperprior.spread)


def best_of(*peaks: Peak) -> Peak:
    """The first of those with the highest score."""
    return max(peaks, key=lambda peak: peak.score)


def curvature(
    objective: Objective, theta: Theta, axes: Float[np.ndarray, "axes parameters"]
) -> Float[np.ndarray, "axes axes"]:
    """The Hessian of minus the log evidence along these axes, by differences of its gradient."""
    _, gradient = loss_and_gradient(objective.evidence, theta)
    changes = np.zeros_like(axes)
    for index, axis in enumerate(axes):
        if not axis.any():
            continue
        step = _DIFFERENCE / np.abs(axis).max()
        loss, moved = loss_and_gradient(
            objective.evidence, theta + (step * axis).astype(theta.dtype)
        )
        if math.isfinite(loss):  # Otherwise the precision has set this parameter.
            changes[index] = (moved - gradient) / step
    hessian = int(objective.evidence.num_values) * changes @ axes.T
    return (hessian + hessian.T) / 2


def _occam_and_freedom(hessian: Float[np.ndarray, "axes axes"]) -> np.ndarray:
    precisions = np.maximum(np.linalg.eigvalsh(hessian), 0)
    return np.array([np.log1p(precisions).sum() / 2, np.sum(precisions / (1 + precisions))])


def weigh(objective: Objective, minimum: Minimum) -> Peak:
    """The peak at this minimum. Of many features, an even sample stands for all."""
    if not math.isfinite(minimum.loss):
        return Peak(objective, minimum, 0.0, 0.0)
    hyperprior = objective.hyperprior
    tied = np.flatnonzero(hyperprior.tied)
    stride = max(1, math.ceil(len(tied) / _MOST_FEATURES))
    sample = tied[np.argsort(minimum.theta[tied])][stride // 2 :: stride]
    common = hyperprior.common_axes()
    own = hyperprior.spread * (sample[:, None] == np.arange(len(minimum.theta)))
    hessian = curvature(objective, minimum.theta, np.vstack([common, own]))
    of_common = _occam_and_freedom(hessian[: len(common), : len(common)])
    of_sample = _occam_and_freedom(hessian) - of_common
    occam, freedom = of_common + of_sample * len(tied) / max(len(sample), 1)
    return Peak(objective, minimum, float(occam), float(freedom))


def on_few_rows(objective: Objective) -> Objective:
    """The objective on its first rows, which are in random order. They suffice for choices."""
    rows = np.arange(min(len(objective.evidence.x), _FEW_ROWS))
    return objective._replace(evidence=objective.evidence.on_rows(rows))


def brief_peak(objective: Objective, start: Theta, max_steps: int, report: Report) -> Peak:
    """Where a short run ends."""
    return weigh(objective, minimise(objective, start, min(max_steps, _BRIEF_STEPS), report))


def choose_spread(objective: Objective, start: Theta, max_steps: int, report: Report) -> Peak:
    """The best peak as the features' scales are loosened, and as they are tightened."""
    first = best = brief_peak(objective, start, max_steps, report)
    if not objective.hyperprior.tied.any():
        return first
    rung = SPREADS.index(objective.hyperprior.spread)
    for spreads in (SPREADS[rung + 1 :], SPREADS[:rung][::-1]):
        peak = first
        for spread in spreads:
            peak = brief_peak(objective.with_spread(spread), peak.minimum.theta, max_steps, report)
            best = best_of(best, peak)
            if not peak.score > best.score - _HOPELESS:
                break
    return best


def climb(objective: Objective, start: Theta, max_steps: int, report: Report) -> Peak:
    """Choose the spread on a few rows, and then find the minimum on all."""
    chosen = choose_spread(on_few_rows(objective), start, max_steps, report)
    objective = objective.with_spread(chosen.objective.hyperprior.spread)
    # Few rows may lose fine structure that the start has found.
    start = min([chosen.minimum.theta, start], key=lambda theta: evaluate(objective, theta)[0])
    return chosen._replace(
        objective=objective, minimum=minimise(objective, start, max_steps, report)
    )
