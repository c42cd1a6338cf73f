"""Statistics of importance weights and of chains. BlackJAX computes R-hat, ESS and Pareto k."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from jaxtp._core.precision import driver_precision
from jaxtp._core.types import Array, PerDraw

# Each size of tail is a compilation, so there are few.
_TAIL_SIZES = np.array([10, 20, 80, 320, 1280, 5120])
FEWEST_WEIGHTS = 20
_MOST_LAGS = 32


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


@jax.jit
def _tail_shape(top: Float[Array, " tail+1"]) -> jax.Array:
    import blackjax

    # The least value is the threshold, and all the others are the tail.
    return blackjax.diagnostics.pareto_khat(top, "upper", tail_frac=1 - 0.5 / len(top))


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
    sizes = _TAIL_SIZES[len(distinct) / 2 >= _TAIL_SIZES]
    size = sizes[np.abs(np.log(sizes / advised)).argmin()]
    top = distinct[-size - 1 :]
    with driver_precision():
        shape = float(_tail_shape(top))
    return math.inf if math.isnan(shape) else shape


def is_autocorrelated(draws: Float[np.ndarray, "draws quantities"]) -> bool:
    """Whether any quantity is clearly correlated with its next value, or with its later ones."""
    from scipy.stats import rankdata

    ranks = rankdata(draws, axis=0) - (len(draws) + 1) / 2
    lags = range(1, max(len(draws) // 50, 1) + 1)[:_MOST_LAGS]
    products = np.cumsum([np.sum(ranks[lag:] * ranks[:-lag], axis=0) for lag in lags], axis=0)
    chance = np.sqrt(np.array(lags) / len(draws))[:, None] * np.sum(ranks**2, axis=0)
    return bool((products > 4 * chance).any())


class Mixing(NamedTuple):
    """The least bulk effective size and the largest R-hat, both rank-normalised and split."""

    ess: float
    r_hat: float


@jax.jit
def _r_hat(chains: Float[Array, "chains draws"]) -> jax.Array:
    import blackjax

    return blackjax.diagnostics.rhat(chains)


@jax.jit
def _bulk_ess(chains: Float[Array, "chains draws"]) -> jax.Array:
    import blackjax

    return blackjax.diagnostics.ess_bulk(chains)


def _varying(series: Float[np.ndarray, "chains draws quantities"]) -> list[np.ndarray]:
    """Each quantity's chains, but for those that never differ: the constants of the model."""
    if series.shape[1] < 4:
        return []
    return [chains for chains in np.moveaxis(series.astype(np.float64), 2, 0) if np.ptp(chains)]


def largest_r_hat(series: Float[np.ndarray, "chains draws quantities"]) -> float:
    """The largest R-hat of the quantities; infinite where nothing moves."""
    with driver_precision():
        values = np.array([_r_hat(chains) for chains in _varying(series)])
    return float(values.max()) if len(values) and np.isfinite(values).all() else math.inf


def mixing(series: Float[np.ndarray, "chains draws quantities"]) -> Mixing:
    """How well chains have mixed, in the quantity that has mixed least."""
    with driver_precision():
        sizes = [float(_bulk_ess(chains)) for chains in _varying(series)]
    # Antithetic chains can beat independent draws in the mean, but not in the spread.
    ess = np.clip(min(sizes, default=1), 1, max(series[..., 0].size, 1))
    return Mixing(float(ess), largest_r_hat(series))
