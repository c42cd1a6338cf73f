"""Where a fit starts. From inputs at their own scale, fine structure looks like noise."""

import math
from collections.abc import Sequence

import numpy as np

from jaxtp._core.progress import Report
from jaxtp.limit.fitting.evidence import Evidence, Theta, residuals
from jaxtp.limit.fitting.occam import Peak, best_of, climb, on_few_rows, weigh
from jaxtp.limit.fitting.search import Objective, evaluate, minimise

MAGNIFICATIONS = (5.0, 20.0, 80.0)
_MIDDLE_MAGNIFICATION = MAGNIFICATIONS[1]
_MOST_FEATURES = 2  # That are magnified alone.
_SIGNIFICANT = 3.0
_TRIAL_STEPS = 10
_TRIAL_SPREAD = 2.0  # Loose enough for one feature to stay magnified.


def _features_with_structure(evidence: Evidence, theta: Theta) -> list[int]:
    """Those along which neighbouring rows have clearly similar residuals, the clearest first."""
    x = np.asarray(evidence.x)[evidence.mask]
    left = residuals(evidence, theta)[evidence.mask]
    scores = []
    for column in x.T:
        ordered = left[np.argsort(column, kind="stable")]
        scores.append(np.sum(ordered[1:] * ordered[:-1]))
    noise = np.sum(left**2) / math.sqrt(left.size)
    clearest = np.argsort(scores)[::-1][:_MOST_FEATURES].tolist()
    return [feature for feature in clearest if scores[feature] > _SIGNIFICANT * noise]


def _entry(objective: Objective, name: str, index: int) -> np.ndarray:
    """Marks one of the parameters of this name, if it is free."""
    place = np.argmax(objective.names == name) + index
    return np.asarray(objective.evidence.free) & (np.arange(len(objective.names)) == place)


def _magnified(objective: Objective, direction: np.ndarray, factor: float) -> Theta:
    # The first layer's biases grow too, or its neurons would all bend at the origin.
    whole = direction + 2 * _entry(objective, "bias_var", 0)
    centre = objective.hyperprior.centre
    return centre + (math.log(factor) * whole).astype(centre.dtype)


def _finer_starts(objective: Objective, best: Theta, factors: Sequence[float]) -> list[Theta]:
    """The likeliest with all the features magnified, and all with a suspect one magnified."""
    scales = np.asarray(objective.evidence.free) & (objective.names == "input_scale")
    everything = scales if scales.any() else 2 * _entry(objective, "weight_var", 0)
    together = [_magnified(objective, everything, each) for each in factors if everything.any()]
    starts = sorted(together, key=lambda start: evaluate(objective, start)[0])[:1]
    if starts and scales.any() and objective.evidence.x.ndim == 2:
        for feature in _features_with_structure(objective.evidence, best):
            alone = _entry(objective, "input_scale", feature)
            starts += [_magnified(objective, alone, each) for each in factors]
    return starts


def try_finer_starts(best: Peak, factors: Sequence[float], max_steps: int, report: Report) -> Peak:
    """`best`, unless a run from inputs magnified by one of `factors` is soon ahead and stays so."""
    loose = best.objective
    if loose.hyperprior.tied.any():
        loose = loose.with_spread(max(_TRIAL_SPREAD, loose.hyperprior.spread))
    starts = _finer_starts(loose, best.minimum.theta, factors)
    trials = [minimise(loose, start, min(max_steps, _TRIAL_STEPS), report) for start in starts]
    leader = min([best.minimum, *trials], key=lambda minimum: minimum.loss)
    if leader is best.minimum:
        return best
    return best_of(best, climb(loose, leader.theta, max_steps, report))


def look_again(best: Peak, objective: Objective, max_steps: int, report: Report) -> Peak:
    """`best`, unless its residuals have structure that `objective`, on the same rows, can follow.

    Choices that were made on a few rows miss structure that only all of them show.
    """
    loose = objective.with_spread(_TRIAL_SPREAD)
    few = on_few_rows(loose)
    if few.evidence.num_values == objective.evidence.num_values or not loose.hyperprior.tied.any():
        return best
    for feature in _features_with_structure(best.objective.evidence, best.minimum.theta):
        start = _magnified(loose, _entry(loose, "input_scale", feature), _MIDDLE_MAGNIFICATION)
        trial = minimise(loose, start, min(max_steps, _TRIAL_STEPS), report)
        if trial.loss < best.minimum.loss:
            minimum = minimise(loose, trial.theta, max_steps, report)
            best = best_of(best, weigh(few, minimum)._replace(objective=loose))
    return best
