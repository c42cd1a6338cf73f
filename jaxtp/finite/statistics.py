"""Statistics of chains and of importance weights, after Vehtari et al. (2021, 2024)."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special


class Estimate(NamedTuple):
    """A Monte Carlo estimate, `value`, with its standard error, `se`."""

    value: float
    se: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.3g} ± {self.se:.2g}"


def jackknife_se(left_out: np.ndarray) -> float:
    """The standard error of an estimate, from its values with each group left out in turn."""
    return float(math.sqrt(len(left_out) - 1) * np.std(left_out))


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one."""
    return special.softmax(log_weights.astype(np.float64))


def weight_ess(weights: np.ndarray) -> float:
    """Kish's effective number of independent draws with these weights."""
    return float(weights.sum() ** 2 / np.sum(weights**2))


def resample(weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Systematic resampling from one uniform `offset`. The indices come in order."""
    edges = np.cumsum(weights)
    return np.searchsorted(
        edges, (np.arange(count) + offset) / count * edges[-1], side="right"
    ).clip(max=len(weights) - 1)


def pareto_k(weights: np.ndarray) -> float:
    """The shape of the weights' upper tail (Zhang and Stephens). Above 0.7 it is too heavy."""
    size = math.ceil(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    top = np.sort(weights)[-size - 1 :]
    if top[0] >= top[-1] * (1 - 1e-6):
        return -math.inf  # Equal weights have no tail.
    excess = (top[top > top[0]] - top[0]) / top[-1]
    size, quartile = len(excess), excess[len(excess) // 4]
    if size < 5 or quartile < 1e-100:
        return math.inf
    nodes = 30 + int(math.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = special.softmax(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((size * np.log1p(-rate * excess).mean() + 5) / (size + 10))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[inverse].reshape(values.shape)
    return special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """The variance within chains, and the estimate of the total."""
    within = chains.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1)


def _r_hat(chains: np.ndarray) -> float:
    within, total = _variances(chains)
    return math.sqrt(total / within) if within > 1e-20 else math.inf


def _ess(chains: np.ndarray) -> float:
    length, (within, total) = chains.shape[1], _variances(chains)
    power = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)) ** 2
    correlation = 1 - (within - np.fft.irfft(power.mean(axis=0))[:length] / length) / total
    correlation[0] = 1
    # Geyer's rule: sums of neighbouring lags are positive and fall.
    pairs = correlation[: length - length % 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1
    return chains.size / max(time, 1)


def mixing(series: np.ndarray) -> tuple[float, float]:
    """The least bulk effective size and the largest R-hat of (chains, draws, quantities).

    Both are rank-normalised, on chains split in half. A quantity that is the same in all the
    chains is a constant of the model, and is passed over.
    """
    count, half = len(series), series.shape[1] // 2
    if half < 2:
        return float(count), math.inf
    halves = np.concatenate([series[:, :half], series[:, -half:]])
    ess, r_hat = [], []
    for values in np.moveaxis(halves, 2, 0):
        if np.ptp(values) > 0:
            scores, folded = map(_normal_scores, (values, np.abs(values - np.median(values))))
            ess.append(_ess(scores))
            r_hat.append(max(_r_hat(scores), _r_hat(folded) if np.ptp(folded) else 1))
    return (float(min(ess)), float(max(r_hat))) if ess else (1.0, math.inf)
