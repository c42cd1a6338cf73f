"""Finite residual, normalised and convolutional networks, against brute force in weight space."""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxtp
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, GlobalAvgPool
from tests.nn.networks import READOUT, SEQUENCES, SMALL, Y, prior_draws, small

pytestmark = pytest.mark.slow
WIDTH = 6


def features(f, sigma2):
    return np.column_stack([np.tanh(f), np.abs(f) > 1, np.abs(f) < 0.3, np.log(sigma2)])


@functools.cache
def brute_force(name, width):
    """Whole networks and σ² from the prior, in NumPy, weighted by their likelihoods."""
    (net, x), random, prior = SMALL[name], np.random.default_rng(0), small(name)[0].prior
    g = np.concatenate([prior_draws(net, x, width, 20_000, random)[..., 0] for _ in range(75)])
    sigma2 = stats.invgamma(prior.a, scale=prior.b).rvs(len(g), random_state=random)
    f, noise = np.sqrt(sigma2)[:, None] * g, np.sqrt(prior.noise_ratio * sigma2)[:, None]
    weights = stats.norm.pdf(Y, f[:, :3], noise).prod(axis=1)
    values, shares = features(f[:, 3:], sigma2), weights / weights.sum()
    mean = shares @ values
    evidence = np.log(weights.mean()), stats.sem(weights) / weights.mean()
    return mean, np.sqrt(shares**2 @ (values - mean) ** 2), evidence


@pytest.mark.parametrize("method", ["importance", "hmc", "gibbs"])
@pytest.mark.parametrize("name", ["residual", "normalised", "convolutional"])
def test_each_sampler_matches_brute_force(key, name, method):
    options = {"width": WIDTH, "method": method, "num_samples": 30_000}
    draws = jaxtp.sample_posterior(key, *small(name), **options)
    values = features(draws.f, draws.sigma2)
    own_se = values.std(axis=0) / np.sqrt(draws.diagnostics.ess)

    def worst(width):
        mean, se, _ = brute_force(name, width)
        return np.max(np.abs(values.mean(axis=0) - mean) / np.hypot(se, own_se))

    assert draws.diagnostics.ok and worst(WIDTH) < 4 < worst(2)
    if method == "importance":
        value, se = brute_force(name, WIDTH)[2]
        assert abs(draws.log_evidence.value - value) < 4 * np.hypot(draws.log_evidence.se, se)


@pytest.mark.parametrize("name", ["residual", "normalised", "convolutional"])
def test_the_distance_falls_with_the_width(key, name):
    options = {"num_samples": 20_000, "marginals_only": True}
    narrow, wide = (jaxtp.distance_to_limit(key, *small(name), width=n, **options) for n in (8, 64))
    assert narrow.resolved and wide.resolved
    assert 5 < narrow.marginal.value / wide.marginal.value < 12


EXPANDED = {
    "flattened": jaxtp.Sequential(
        *(Conv(2, 3, 0.1), "relu", Conv(3, 3, 0.1, strides=2), "erf", Flatten()),
        *(Dense(2, 0.1), "relu", READOUT),
    ),
    "pooled early": jaxtp.Sequential(
        Conv(2, 3, 0.1), AvgPool(2, 1), "gelu", Conv(2, 2, 0), GlobalAvgPool(), READOUT
    ),
    "convolutional": SMALL["convolutional"][0],
    "pooled": SMALL["pooled"][0],
}


@pytest.mark.parametrize(
    ("name", "method"), [*((name, "importance") for name in EXPANDED), ("convolutional", "hmc")]
)
def test_the_expansion_matches_sampling(key, name, method):
    model, *data = small("pooled")
    model, width = jaxtp.Model(EXPANDED[name], model.prior), 96
    term = jaxtp.expand(key, model, *data, rtol=0.02).at(width)
    gap = jaxtp.distance_to_limit(key, model, *data, width=width, method=method, num_samples=12_000)
    for figure in ("marginal", "joint_upper"):
        own, other = getattr(term, figure), getattr(gap, figure)
        assert abs(own.value - other.value) < 4 * np.hypot(own.se, other.se) < 0.35 * other.value
    for figure in ("mean_shift", "std_shift"):
        own, other = getattr(term, figure), getattr(gap, figure)
        errors = np.hypot(getattr(term, f"{figure}_se"), getattr(gap, f"{figure}_se"))
        assert np.all(np.abs(own - other) < 4 * errors)


def test_a_window_over_the_whole_input_expands_as_a_dense_layer(key):
    later = "relu", Dense(2, 0.1), "erf"
    whole = jaxtp.Sequential(Conv(4, 2, 0.1, padding="valid"), *later, GlobalAvgPool(), READOUT)
    plain = jaxtp.Sequential(Dense(2, 0.1), *later, READOUT)
    found, expected = (
        jaxtp.expand(key, jaxtp.Model(net, small("pooled")[0].prior), x[:3], Y, x[3:], rtol=0.02)
        for net, x in [(whole, SEQUENCES), (plain, SEQUENCES[..., 0])]
    )
    for name in ("marginal", "log_evidence_shift"):
        own, other = getattr(found, name), getattr(expected, name)
        assert abs(own.value - other.value) < 4 * np.hypot(own.se, other.se)
    errors = np.hypot(found.kernel_shift_se, expected.kernel_shift_se)
    assert np.all(np.abs(np.subtract(found.kernel_shift, expected.kernel_shift)) < 4 * errors)
    assert np.max(np.abs(expected.kernel_shift) / errors) > 20


@pytest.mark.parametrize("name", ["residual", "convolutional"])
def test_kept_weights_give_the_draws_and_the_kernels(key, name, tmp_path):
    model, x, y, x_test = small(name)
    options = {"width": 8, "num_samples": 600, "keep_weights": True, "keep_kernels": True}
    draws = jaxtp.sample_posterior(key, model, x, y, x_test, method="hmc", **options)
    np.testing.assert_allclose(jaxtp.apply(model.net, draws.weights, x_test), draws.f, atol=1e-9)
    first = jax.nn.relu(jaxtp.apply(model.net, draws.weights, x, layer=1)).reshape(600, 3, -1)
    np.testing.assert_allclose(draws.kernels[0], (first @ first.mT).mean(0) / first.shape[-1], 1e-6)
    jaxtp.save(tmp_path / "draws", draws)
    same = jaxtp.load(tmp_path / "draws")
    np.testing.assert_array_equal(same.weights.layers[0][0], draws.weights.layers[0][0])
    assert same.to_arviz().constant_data["x"].shape == x.shape


def test_the_prior_of_a_hidden_layer_within_a_block(key):
    model, x, _, _ = small("residual")
    draws = jaxtp.sample_posterior(key, model, None, None, x, width=4, layer=2, num_samples=20_000)
    squares = draws.f**2
    exact = jaxtp.kernel_diag(model.net, x, layer=2)
    assert np.all(np.abs(squares.mean(axis=0) - exact) < 4 * stats.sem(squares))
    assert special.ndtr(-stats.kurtosistest(draws.f[:, 0]).statistic) < 1e-6
