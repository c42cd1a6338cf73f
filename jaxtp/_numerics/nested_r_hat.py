"""Nested R-hat, for many short chains (Margossian et al., 2024).

A short chain's mean is noisy however well it has mixed, so split R-hat fails healthy runs. This
compares *superchains* instead: sets of chains that started from one point.
"""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxtp._numerics.statistics import Mixing

Series = Float[np.ndarray, "chains draws"]
Labels = Int[np.ndarray, "chains draws"]


def _normal_scores(values: Series) -> Series:
    from scipy.stats import rankdata

    return ndtri((rankdata(values).reshape(values.shape) - 3 / 8) / (values.size + 1 / 4))


def _means(scores: Series, labels: Labels) -> Float[np.ndarray, " sets"]:
    return np.bincount(labels.ravel(), scores.ravel()) / np.bincount(labels.ravel())


def _r_hat(scores: Series, labels: Labels) -> float:
    """The spread of all the draws, over their spread within the sets."""
    means = _means(scores, labels)
    within = np.sum((scores - means[labels]) ** 2) / (scores.size - len(means))
    total = scores.var(ddof=1)
    if not total:
        return 1.0
    return math.sqrt(total / within) if within else math.inf


def _ess(scores: Series, labels: Labels) -> float:
    """The effective size if the sets are independent."""
    means = _means(scores, labels)
    variance = means.var(ddof=1) / len(means)
    return float(scores.var() / variance) if variance else math.inf


def nested_mixing(
    series: Float[np.ndarray, "chains draws quantities"], superchains: Int[np.ndarray, " chains"]
) -> Mixing:
    """How well chains have mixed, given the superchain of each, in the worst quantity."""
    num_chains, length, _ = series.shape
    varying = [values for values in np.moveaxis(series, 2, 0) if values.size and np.ptp(values)]
    if not varying:
        return Mixing(1.0, math.inf)
    by_chain = np.tile(np.arange(num_chains)[:, None], length)
    by_superchain = superchains[by_chain]
    # As in split R-hat, the later halves count apart, which shows a drift that all chains share.
    is_late = np.arange(length) >= length / 2
    by_half = by_superchain + is_late * (superchains.max() + 1)

    ess, r_hat = float(num_chains * length), 0.0
    for values in varying:
        bulk, tails = _normal_scores(values), _normal_scores(np.abs(values - np.median(values)))
        r_hat = max(r_hat, _r_hat(bulk, by_half), _r_hat(tails, by_half))
        # The superchains are few, so their estimate is noisy, and the chains' bounds it.
        ess = min(ess, _ess(bulk, by_superchain), _ess(bulk, by_chain))
    return Mixing(ess, r_hat)
