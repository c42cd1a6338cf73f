"""Simulation-based calibration: the truth looks like one more draw from the posterior."""

import warnings
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

import jaxtp
from tests.references import problem

MODEL, X, _, X_TEST = problem("sine")


class Calibration(NamedTuple):
    """A row for each data set."""

    ranks: np.ndarray  # Of σ², f at each test point, and the misfit at the first.
    misfit: np.ndarray  # The truth's log of Σ (y − f)² / σ², less its posterior mean.


def simulate(method, count, num_samples, noise_factor=1.0, width=8, repeats=1, model=MODEL):
    """Sample the posteriors of data from the prior, whose noise variance may be made wrong.

    Each input is observed `repeats` times.
    """
    x, points = np.tile(X, repeats), np.append(X, X_TEST[1:])
    random = np.random.default_rng(0)

    @jax.jit
    def from_prior(key):
        weights = jaxtp.sample_weights(key, model, width=width, in_size=1)
        return jaxtp.apply(MODEL.net, weights, points), weights.log_sigma2

    def quantities(f, sigma2, y):
        misfit = np.sum((np.tile(f[:, :8], repeats) - y) ** 2, axis=1) / sigma2
        return np.column_stack([sigma2, f[:, 0], f[:, 8:], abs(f[:, 0] - y[0])]), np.log(misfit)

    ranks, misfits = [], []
    for seed in range(count):
        truth_key, key = jax.random.split(jax.random.key(seed))
        f, log_sigma2 = jax.device_get(from_prior(truth_key))
        sigma2 = np.exp(log_sigma2)
        noise = random.normal(size=len(x)) * np.sqrt(noise_factor * 0.1 * sigma2)
        y = np.tile(f[:8], repeats) + noise
        options = {"width": width, "method": method, "num_samples": num_samples, "num_warmup": 30}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # Short runs are enough to rank.
            draws = jaxtp.sample_posterior(key, model, x, y, points, **options)
        truth, true_misfit = quantities(f[None], sigma2[None], y)
        sampled, misfit = quantities(draws.f, draws.sigma2, y)
        ranks.append(((sampled < truth).sum(0) + random.random(truth.size)) / (num_samples + 1))
        misfits.append(true_misfit[0] - misfit.mean())
    return Calibration(np.array(ranks), np.array(misfits))


def uniformity(ranks):
    """The least p-value over the quantities, with Bonferroni's correction."""
    least = min(stats.kstest(column, "uniform").pvalue for column in ranks.T)
    return min(1.0, ranks.shape[1] * least)


def misfit_score(found):
    """How far the truth's misfit is from the posterior's on average, in standard errors."""
    return found.misfit.mean() / stats.sem(found.misfit)
