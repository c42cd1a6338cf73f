"""Where a fit starts. From inputs at their own scale, fine structure looks like noise."""

import math
from collections.abc import Sequence

import numpy as np

from jaxtp._runtime.progress import Report
from jaxtp.process.search import Minimum, Objective, Theta, evaluate, minimise, residuals

MAGNIFICATIONS = (5.0, 20.0, 80.0)
_MOST_FEATURES = 2  # That are magnified alone.
_SIGNIFICANT = 3.0
_TRIAL_STEPS = 10


def _features_with_structure(objective: Objective, theta: Theta) -> list[int]:
    """Those along which neighbouring rows have clearly similar residuals, the clearest first."""
    x = np.asarray(objective.x)[objective.mask]
    left = residuals(objective, theta)[objective.mask]
    scores = []
    for column in x.T:
        ordered = left[np.argsort(column, kind="stable")]
        scores.append(np.sum(ordered[1:] * ordered[:-1]))
    noise = np.sum(left**2) / math.sqrt(left.size)
    clearest = np.argsort(scores)[::-1][:_MOST_FEATURES].tolist()
    return [feature for feature in clearest if scores[feature] > _SIGNIFICANT * noise]


def _finer_starts(
    objective: Objective, names: np.ndarray, best: Minimum, factors: Sequence[float]
) -> list[Theta]:
    """The likeliest with all the features magnified, and all with a suspect one magnified."""
    free = np.asarray(objective.free)

    def entry(name: str, index: int) -> np.ndarray:
        return free & (np.arange(len(names)) == np.argmax(names == name) + index)

    def along(direction: np.ndarray) -> list[Theta]:
        # The first layer's biases grow too, or its neurons would all bend at the origin.
        whole = direction + 2 * entry("bias_var", 0)
        return [(math.log(factor) * whole).astype(best.theta.dtype) for factor in factors]

    scales = free & (names == "input_scale")
    everything = scales if scales.any() else 2 * entry("weight_var", 0)
    together = along(everything) if everything.any() else []
    starts = sorted(together, key=lambda start: evaluate(objective, start)[0])[:1]
    if starts and scales.any() and objective.x.ndim == 2:
        for feature in _features_with_structure(objective, best.theta):
            starts += along(entry("input_scale", feature))
    return starts


def try_finer_starts(
    objective: Objective,
    names: np.ndarray,
    best: Minimum,
    factors: Sequence[float],
    max_steps: int,
    report: Report,
) -> Minimum:
    """`best`, unless a short run from inputs magnified by one of `factors` is already ahead.

    `names` has the name of each parameter.
    """
    steps = min(max_steps, _TRIAL_STEPS)
    starts = _finer_starts(objective, names, best, factors)
    trials = [minimise(objective, start, steps, report) for start in starts]
    leader = min([best, *trials], key=lambda minimum: minimum.loss)
    return best if leader is best else minimise(objective, leader.theta, max_steps - steps, report)
