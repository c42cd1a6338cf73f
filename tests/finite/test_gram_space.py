"""HMC's Gram-space branch, against brute force in weight space that shares no code with it."""

import numpy as np
import pytest
from scipy import special

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.finite.problem import build_problem
from jaxtp.finite.target import Target
from tests.references import moments

X, Y, X_TEST = np.array([-1.0, 0.2, 0.9]), np.array([2.5, -2.0, 2.5]), np.array([-1.6, 0.5, 2.0])
MODEL = jaxtp.Model(jaxtp.MLP(2, "erf", [4.0, 3.0], [1.0, 0.2]), jaxtp.InverseGamma(6.0, 2.0, 0.2))
WIDTHS = (6, 4)  # The second layer has twice as many inputs as there are training rows.


def brute_force(widths, count=400_000):
    """Posterior moments and their errors, from weighted prior draws of the hidden weights."""
    random = np.random.default_rng(0)
    h = np.append(X, X_TEST)[:, None]
    for width, weight_var, bias_var in zip(widths, [4, 3], [1, 0.2], strict=True):
        w = random.normal(0, (weight_var / h.shape[-1]) ** 0.5, (count, h.shape[-1], width))
        h = special.erf(h @ w + random.normal(0, bias_var**0.5, (count, 1, width)))
    k = h @ h.swapaxes(1, 2) / widths[-1] + 1
    a = k[:, :3, :3] + 0.2 * np.eye(3)
    gain = np.linalg.solve(a, k[:, :3, 3:])
    b = 2 + np.linalg.solve(a, np.broadcast_to(Y[:, None], (count, 3, 1)))[..., 0] @ Y / 2
    weights = special.softmax(-7.5 * np.log(b) - np.linalg.slogdet(a)[1] / 2)
    loc, sigma2 = Y @ gain, b / 6.5
    spread = np.einsum("nii->ni", k[:, 3:, 3:]) - np.sum(gain * k[:, :3, 3:], axis=1)

    def average(values):
        mean = weights @ values
        return mean, np.sqrt(weights**2 @ (values - mean) ** 2)

    mean = average(loc)
    variance, variance_se = average((loc - mean[0]) ** 2 + sigma2[:, None] * spread)
    std = np.sqrt(variance), variance_se / (2 * np.sqrt(variance))
    return {"mean": mean, "std": std, "sigma2_mean": average(sigma2)}


def worst_miss(found, exact):
    return max(
        np.max(np.abs(found[name][0] - value) / np.hypot(found[name][1], se))
        for name, (value, se) in exact.items()
    )


@pytest.fixture(scope="module")
def exact():
    return brute_force(WIDTHS)


def test_the_second_layer_is_in_gram_space():
    checked = build_problem(MODEL, X, Y, X_TEST, WIDTHS, float, SamplerOptions())
    assert Target(checked, WIDTHS).latent_shapes()[2] == [(1, 3, 4)]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
@pytest.mark.parametrize("keep_weights", [False, True])
def test_hmc_against_brute_force(key, exact, keep_weights):
    options = {"method": "hmc", "num_samples": 6000, "keep_weights": keep_weights}
    draws = jaxtp.sample_posterior(key, MODEL, X, Y, X_TEST, width=WIDTHS, **options)
    assert worst_miss(moments(draws), exact) < 4
    assert worst_miss(moments(draws), brute_force((6, 8), 50_000)) > 4  # It tells widths apart.
    if keep_weights:
        f = jaxtp.apply(MODEL.net, draws.weights, X_TEST)
        np.testing.assert_allclose(f, draws.f, atol=1e-10)
