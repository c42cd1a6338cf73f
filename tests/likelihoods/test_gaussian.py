"""Gaussian noise with a temperature and with a noise for each row, against brute force."""

import math

import numpy as np
import pytest
from scipy import special, stats

import jaxtp
from jaxtp.likelihoods import Gaussian
from tests.references import problem

PLAIN, X, Y, X_TEST = problem("sine")
COLD = jaxtp.Model(PLAIN.net, PLAIN.prior, Gaussian(temperature=0.4))
NOISE_SCALE = np.geomspace(0.3, 4, len(X))


def brute_force(kernel, y, noise_scale):
    """The log evidence and the moments of f at the last points, on a grid of σ²."""
    sigma2, k = np.geomspace(1e-3, 1e3, 3000), len(y)
    noise = 0.1 * noise_scale
    # The tempered likelihood is that of a smaller noise, times the ratio of the two at their peaks.
    peaks = [stats.norm.logpdf(0, scale=np.sqrt(t * np.outer(sigma2, noise))) for t in (1, 0.4)]
    matrix = kernel[:k, :k] + np.diag(0.4 * noise)
    of_scale = stats.multivariate_normal(cov=matrix).logpdf(y / np.sqrt(sigma2)[:, None])
    logs = of_scale - k / 2 * np.log(sigma2) + np.sum(peaks[0] / 0.4 - peaks[1], axis=1)
    logs += stats.invgamma.logpdf(sigma2, 3, scale=2) + np.log(
        sigma2 * np.log(sigma2[1] / sigma2[0])
    )
    gain = np.linalg.solve(matrix, kernel[:k, k:]).T
    spread = np.diag(kernel[k:, k:] - gain @ kernel[:k, k:])
    mean_sigma2 = special.softmax(logs) @ sigma2
    return special.logsumexp(logs), gain @ y, mean_sigma2 * spread, mean_sigma2


def test_the_tempered_limit():
    kernel = np.asarray(jaxtp.kernel(COLD.net, np.concatenate([X, X_TEST])))
    log_evidence, mean, variance, sigma2 = brute_force(kernel, Y, NOISE_SCALE)
    limit = jaxtp.condition(COLD, X[:5], Y[:5], noise_scale=NOISE_SCALE[:5])
    limit = limit.update(X[5:], Y[5:], noise_scale=NOISE_SCALE[5:])
    assert limit.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    np.testing.assert_allclose(limit.predict(X_TEST).mean, mean, atol=1e-10)
    noisy = limit.predict(X_TEST, noisy=True).variance
    np.testing.assert_allclose(noisy, variance + 0.1 * sigma2, rtol=1e-8)

    others = jaxtp.condition(COLD, X[1:], Y[1:], noise_scale=NOISE_SCALE[1:])
    first = others.predict(X[:1], noise_scale=NOISE_SCALE[:1])
    assert limit.loo().std[0] == pytest.approx(float(first.std[0]), rel=1e-9)


@pytest.mark.parametrize("width", [3, pytest.param(12, marks=pytest.mark.slow)])
def test_a_draw_in_either_space_is_conditioned_alike(key, width):
    options = {"method": "hmc", "num_samples": 16, "num_warmup": 0, "keep_weights": True}
    with pytest.warns(jaxtp.SamplerWarning):
        draws = jaxtp.sample_posterior(
            key, COLD, X, Y, X_TEST, width=width, noise_scale=NOISE_SCALE, **options
        )
    hidden = jaxtp.apply(COLD.net, draws.weights, np.concatenate([X, X_TEST]), layer=2)[0]
    features = special.erf(np.asarray(hidden))
    kernel = features @ features.T / width + 1
    log_evidence, mean, _, _ = brute_force(kernel, Y, NOISE_SCALE)
    data = draws.to_arviz()
    assert data.sample_stats["log_evidence"][0, 0] == pytest.approx(log_evidence, abs=1e-6)
    np.testing.assert_allclose(draws.predictive.components()[1][0], mean, atol=1e-6)
    without_first, *_ = brute_force(kernel[1:, 1:], Y[1:], NOISE_SCALE[1:])
    left_out = data.log_likelihood["y"][0, 0, 0]
    assert left_out == pytest.approx(log_evidence - without_first, abs=1e-6)


def test_the_limits_draws_are_the_closed_form(key):
    draws = jaxtp.sample_posterior(key, COLD, X, Y, X_TEST, width=math.inf, noise_scale=NOISE_SCALE)
    limit = jaxtp.condition(COLD, X, Y, noise_scale=NOISE_SCALE)
    assert draws.diagnostics.ok
    assert draws.log_evidence.value == pytest.approx(float(limit.log_evidence), abs=1e-9)
    noisy = limit.predict(X_TEST, noisy=True)
    np.testing.assert_allclose(draws.noisy_predictive.std, noisy.std, rtol=1e-7)
    levels = limit.predict(X_TEST).cdf(draws.f)[:, 0]
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
