"""How well chains have mixed: R-hat and the effective size, of ranks (Vehtari et al., 2021).

They are in NumPy, since importing and compiling a library's would take a fifth of a first answer.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

Series = Float[np.ndarray, "chains draws"]
Quantities = Float[np.ndarray, "chains draws quantities"]
Labels = Int[np.ndarray, "chains draws"]
_MOST_LAGS = 32


class Mixing(NamedTuple):
    """The least bulk effective size and the largest R-hat."""

    ess: float
    r_hat: float


def _ranks(values: np.ndarray) -> np.ndarray:
    """From one, over all the entries. Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places].reshape(values.shape)


def _normal_scores(values: Series) -> Series:
    return ndtri((_ranks(values) - 3 / 8) / (values.size + 1 / 4))


def _bulk_and_tails(values: Series) -> tuple[Series, Series]:
    return _normal_scores(values), _normal_scores(np.abs(values - np.median(values)))


def _varying(series: Quantities) -> list[Series]:
    """Each quantity's chains, but for those that never differ: the constants of the model."""
    if np.isnan(series).any():  # Ranks would hide it. With no quantities, every check fails.
        return []
    return [values for values in np.moveaxis(series, 2, 0) if values.size and np.ptp(values)]


def is_autocorrelated(draws: Float[np.ndarray, "draws quantities"]) -> bool:
    """Whether any quantity is clearly correlated with its next value, or with its later ones."""
    ranks = np.apply_along_axis(_ranks, 0, draws) - (len(draws) + 1) / 2
    lags = range(1, max(len(draws) // 50, 1) + 1)[:_MOST_LAGS]
    products = np.cumsum([np.sum(ranks[lag:] * ranks[:-lag], axis=0) for lag in lags], axis=0)
    chance = np.sqrt(np.array(lags) / len(draws))[:, None] * np.sum(ranks**2, axis=0)
    return bool((products > 4 * chance).any())


def _split(series: Quantities) -> list[Series]:
    """Each varying quantity, with the halves of each chain as two chains."""
    half = series.shape[1] // 2
    if half < 2:
        return []
    return _varying(np.concatenate([series[:, :half], series[:, -half:]]))


def _pooled_variance(scores: Series) -> float:
    return float(scores.var(axis=1).mean() + scores.mean(axis=1).var(ddof=1))


def _split_r_hat(scores: Series) -> float:
    if not np.ptp(scores, axis=1).any():
        return math.inf if np.ptp(scores) else 1.0
    return math.sqrt(_pooled_variance(scores) / scores.var(axis=1, ddof=1).mean())


def _split_ess(scores: Series) -> float:
    """From the autocorrelations in pairs, for as long as those are positive (Geyer, 1992)."""
    length = scores.shape[1]
    spectra = np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length)
    covariances = np.fft.irfft(np.mean(np.abs(spectra) ** 2, axis=0))[:length] / length
    within = covariances[0] * length / (length - 1)
    correlations = 1 - (within - covariances) / _pooled_variance(scores)
    correlations[0] = 1
    pairs = correlations[: length - length % 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1
    # Antithetic chains can beat independent draws in the mean, but not in the spread.
    return float(scores.size / max(time, 1))


def largest_r_hat(series: Quantities) -> float:
    """The largest split R-hat of the quantities; infinite where nothing moves."""
    scores = (each for values in _split(series) for each in _bulk_and_tails(values))
    return max(map(_split_r_hat, scores), default=math.inf)


def mixing(series: Quantities) -> Mixing:
    """How well a few long chains have mixed, in the quantity that has mixed least."""
    sizes = [_split_ess(_normal_scores(values)) for values in _split(series)]
    return Mixing(min(sizes, default=1.0), largest_r_hat(series))


def _means(scores: Series, labels: Labels) -> Float[np.ndarray, " sets"]:
    return np.bincount(labels.ravel(), scores.ravel()) / np.bincount(labels.ravel())


def _nested_r_hat(scores: Series, labels: Labels) -> float:
    """The spread of all the draws, over their spread within the sets."""
    means = _means(scores, labels)
    within = np.sum((scores - means[labels]) ** 2) / (scores.size - len(means))
    total = scores.var(ddof=1)
    if not total:
        return 1.0
    return math.sqrt(total / within) if within else math.inf


def _nested_ess(scores: Series, labels: Labels) -> float:
    """The effective size if the sets are independent."""
    means = _means(scores, labels)
    variance = means.var(ddof=1) / len(means)
    return float(scores.var() / variance) if variance else math.inf


def nested_mixing(series: Quantities, superchains: Int[np.ndarray, " chains"]) -> Mixing:
    """The same for many short chains, given the superchain of each (Margossian et al., 2024).

    A short chain's mean is noisy however well it has mixed, so split R-hat fails healthy runs. This
    compares *superchains* instead: sets of chains that started from one point.
    """
    num_chains, length, _ = series.shape
    varying = _varying(series)
    if not varying:
        return Mixing(1.0, math.inf)
    by_chain = np.tile(np.arange(num_chains)[:, None], length)
    by_superchain = superchains[by_chain]
    # As in split R-hat, the later halves count apart, which shows a drift that all chains share.
    is_late = np.arange(length) >= length / 2
    by_half = by_superchain + is_late * (superchains.max() + 1)

    ess, r_hat = float(num_chains * length), 0.0
    for values in varying:
        bulk, tails = _bulk_and_tails(values)
        r_hat = max(r_hat, _nested_r_hat(bulk, by_half), _nested_r_hat(tails, by_half))
        # The superchains are few, so their estimate is noisy, and the chains' bounds it.
        ess = min(ess, _nested_ess(bulk, by_superchain), _nested_ess(bulk, by_chain))
    return Mixing(ess, r_hat)
