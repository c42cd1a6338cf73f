"""Simulation-based calibration: the rank of the truth among posterior draws is uniform."""

import warnings

import jax
import numpy as np
from scipy import stats

import jaxtp
from tests.references import problem


def ranks(method, count, num_samples, noise_factor=1.0, width=8):
    """Ranks of σ², f at each test point and the misfit at the first, a row a data set."""
    model, x, _, x_test = problem("sine")
    x_test = np.append(x[0], x_test[1:])
    random, found = np.random.default_rng(0), []

    @jax.jit
    def simulate(key):
        weights = jaxtp.sample_weights(key, model, width=width, in_size=1)
        return jaxtp.apply(model.net, weights, np.append(x, x_test)), weights.log_sigma2

    for seed in range(count):
        truth_key, key = jax.random.split(jax.random.key(seed))
        f, log_sigma2 = jax.device_get(simulate(truth_key))
        y = f[:8] + random.normal(size=8) * np.sqrt(noise_factor * 0.1 * np.exp(log_sigma2))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # Short runs are enough to rank.
            draws = jaxtp.sample_posterior(
                key,
                model,
                x,
                y,
                x_test,
                width=width,
                method=method,
                num_samples=num_samples,
                num_warmup=30,
            )
        truth = np.array([np.exp(log_sigma2), *f[8:], abs(f[8] - y[0])])
        sampled = np.column_stack([draws.sigma2, draws.f, abs(draws.f[:, 0] - y[0])])
        found.append(((sampled < truth).sum(0) + random.random(len(truth))) / (num_samples + 1))
    return np.array(found)


def uniformity(found):
    """The least p-value over the quantities, with Bonferroni's correction."""
    return min(
        1.0, found.shape[1] * min(stats.kstest(column, "uniform").pvalue for column in found.T)
    )
