"""Statistics of importance weights."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from jaxtp._core.types import PerDraw

FEWEST_WEIGHTS = 20
_SHORTEST_TAIL = 10
_PRIOR_SHAPE = 0.5
_PRIOR_WEIGHTS = 10  # The prior on a tail's shape counts as this many weights.


def normalised(log_weights: PerDraw) -> PerDraw:
    """Weights that sum to one."""
    return special.softmax(log_weights.astype(np.float64))


def weight_ess(weights: PerDraw) -> float:
    """Kish's effective number of independent draws with these weights."""
    return float(weights.sum() ** 2 / np.sum(weights**2))


def distinct_ess(weights: PerDraw, draws: np.ndarray) -> float:
    """The same when copies of one draw, wherever they stand, count as one heavier draw."""
    source = np.unique(draws, axis=0, return_inverse=True)[1].ravel()
    return weight_ess(np.bincount(source, weights))


def resample(weights: PerDraw, count: int, offset: float) -> Int[np.ndarray, " count"]:
    """Systematic resampling from one uniform `offset`. The indices come in order."""
    edges = np.cumsum(weights)
    levels = (np.arange(count) + offset) / count * edges[-1]
    return np.searchsorted(edges, levels, side="right").clip(max=len(weights) - 1)


def _pareto_shape(excesses: Float[np.ndarray, " tail"]) -> float:
    """Zhang and Stephens's (2009) fit of a generalised Pareto law to positive values, in order."""
    count = len(excesses)
    levels = np.arange(0.5, 30 + math.isqrt(count))
    quartile = excesses[int(count / 4 + 0.5) - 1]
    # A slope is the shape over the scale. These are the quantiles of its prior.
    slopes = (np.sqrt(len(levels) / levels) - 1) / (3 * quartile) - 1 / excesses[-1]
    shapes = np.log1p(np.outer(slopes, excesses)).mean(axis=1)
    posterior = special.softmax(count * (np.log(slopes / shapes) - shapes))
    shape = np.log1p((posterior @ slopes) * excesses).mean()
    return float(np.average([shape, _PRIOR_SHAPE], weights=[count, _PRIOR_WEIGHTS]))


def pareto_k(weights: PerDraw) -> float:
    """The shape of the weights' upper tail. Above 0.7 it is too heavy (Vehtari et al., 2024)."""
    advised = math.ceil(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    relative = np.sort(weights) / weights.max()
    if relative[-min(advised + 1, len(weights))] >= 1 - 1e-6:
        return -math.inf  # Equal weights have no tail.
    # Ties, as between networks whose neurons are all dead, would look like a spike to the fit.
    distinct = np.unique(relative.astype(np.float32)).astype(np.float64)
    if len(distinct) < FEWEST_WEIGHTS:
        return math.inf  # Too few to tell, or a few hold everything and the rest underflow.
    size = min(max(advised, _SHORTEST_TAIL), len(distinct) // 2)
    shape = _pareto_shape(distinct[-size:] - distinct[-size - 1])
    return math.inf if math.isnan(shape) else shape
