"""Sampled posteriors against weighted draws of the prior, a closed form and a linear network."""

import contextlib
import math

import jax
import numpy as np
import pytest
from numpyro.distributions import Uniform
from scipy import special, stats

import jaxtp
from jaxtp.layers import Conv, Dense, GlobalAvgPool
from jaxtp.likelihoods import Bernoulli, Categorical, Gaussian, Poisson, StudentT
from tests import references
from tests.likelihoods.problems import ANSWERS, answer, linear_problem, problem, sampled, worst

pytestmark = pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
SINE, X, Y, X_TEST = references.problem("sine")
LIMIT = 4.5  # In standard errors. A test takes the worst of up to 37 figures.


def case(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("name", ["binary", *map(case, list(ANSWERS)[1:])])
def test_importance_matches_the_references(key, name):
    for width in (math.inf, 8, 2):
        draws = jaxtp.sample_posterior(key, *problem(name), width=width, method="importance")
        assert worst(draws, answer(name, width)) < LIMIT
    assert worst(draws, answer(name, math.inf)) > 2 * LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "name", "width"),
    [("hmc", "three_classes", 2), ("hmc", "outlier", math.inf), ("gibbs", "counts", 8)],
)
def test_the_chains_match_the_references(key, method, name, width):
    options = {"width": width, "method": method, "log_evidence": method == "hmc"}
    draws = jaxtp.sample_posterior(key, *problem(name), num_samples=12_000, **options)
    assert worst(draws, answer(name, width)) < LIMIT
    assert worst(draws, answer(name, 8 if width != 8 else 2)) > LIMIT


@pytest.mark.slow
def test_a_linear_network_on_300_rows(key):
    arguments, exact = linear_problem(width=8)
    draws = jaxtp.sample_posterior(key, *arguments, width=8)
    assert worst(draws, exact) < LIMIT < worst(draws, linear_problem(math.inf)[1])


def miss(one, other):
    """The worst difference of two samples in a mean or a mean square, in standard errors."""
    figures = [np.column_stack([d.f, d.f**2, np.log(d.sigma2)]) for d in (one, other)]
    errors = [
        f.std(axis=0) / math.sqrt(d.diagnostics.ess)
        for f, d in zip(figures, (one, other), strict=True)
    ]
    return np.max(np.abs(figures[0].mean(axis=0) - figures[1].mean(axis=0)) / np.hypot(*errors))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "width", "method"),
    [
        (SINE.prior, math.inf, "auto"),
        (SINE.prior, 4, "hmc"),
        (SINE.prior, 16, "gibbs"),
        (jaxtp.ScaleMixture(Uniform(0.2, 1.0), 0.1, on="sigma"), 16, "importance"),
    ],
)
def test_sampling_gaussian_noise_gives_the_closed_forms_posterior(key, prior, width, method):
    def draw(model):
        options = {"width": width, "method": method, "noise_scale": np.geomspace(0.5, 3, len(X))}
        return jaxtp.sample_posterior(key, model, X, Y, X_TEST, log_evidence=True, **options)

    closed = jaxtp.Model(SINE.net, prior, Gaussian(temperature=1.5))
    exact, found = draw(closed), draw(sampled(closed, temperature=1.5))
    assert miss(found, exact) < LIMIT < miss(found, draw(jaxtp.Model(SINE.net, prior)))
    difference = found.log_evidence.value - exact.log_evidence.value
    assert abs(difference) < 4 * math.hypot(found.log_evidence.se, exact.log_evidence.se)
    # At a mean, each draw's density is within a few times that of the others.
    y = exact.predictive.mean
    scores = found.noisy_predictive.log_prob(y), exact.noisy_predictive.log_prob(y)
    np.testing.assert_allclose(*scores, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("width", [2, 8])
def test_the_weights_are_the_posteriors_in_either_space(key, width):
    model, x, y, x_test = problem("three_classes")
    draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=width, keep_weights=True)
    np.testing.assert_allclose(jaxtp.apply(model.net, draws.weights, x_test), draws.f, atol=1e-9)
    assert worst(draws, answer("three_classes", width)) < LIMIT
    at_rows = special.log_softmax(np.asarray(jaxtp.apply(model.net, draws.weights, x)), axis=2)
    kept = draws.to_arviz().log_likelihood["y"][0]
    np.testing.assert_allclose(kept, at_rows[:, range(len(y)), y], atol=1e-2)


@pytest.mark.slow
def test_a_convolution_on_separable_classes_with_one_that_has_no_rows(key):
    net = jaxtp.Sequential(Conv(2, 2.0, 0.2), "relu", GlobalAvgPool(), Dense(1.0, 0.2))
    model = jaxtp.Model(net, jaxtp.InverseGamma(3.0, 8.0), Categorical(3))
    y = np.array([0, 1, 0, 1])
    x = np.random.default_rng(0).normal(size=(4, 3, 1)) + 4 * y[:, None, None] - 2
    draws = jaxtp.sample_posterior(key, model, x, y, x, width=4)

    def from_prior(key):
        return jaxtp.apply(net, jaxtp.sample_weights(key, model, width=4, in_size=(3, 1)), x)

    chances = special.softmax(jax.vmap(from_prior)(jax.random.split(key, 400_000)), axis=2)
    weights = chances[:, range(4), y].prod(axis=1)
    expected = np.average(chances, axis=0, weights=weights)
    effective = weights.sum() ** 2 / np.sum(weights**2)
    errors = np.hypot(draws.probabilities_se, 0.3 / math.sqrt(effective))
    assert np.max(np.abs(draws.probabilities - expected) / errors) < LIMIT
    assert np.exp(draws.noisy_predictive.log_prob(y)) == pytest.approx(
        draws.probabilities[range(4), y]
    )


@pytest.mark.slow
def test_the_prior_of_labels_and_the_law_of_counts(key):
    model, x, y, x_test = problem("counts")
    probit = jaxtp.Model(model.net, model.prior, Bernoulli("probit"))
    prior = jaxtp.sample_posterior(key, probit, None, None, x_test, width=math.inf)
    np.testing.assert_allclose(prior.probabilities, 0.5, atol=1e-9)

    draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=8)
    counts = np.array([0, 1, 2, 5])
    chances = stats.poisson.pmf(counts, np.exp(draws.f))
    errors = chances.std(axis=0) / math.sqrt(draws.diagnostics.ess)
    found = np.exp(draws.noisy_predictive.log_prob(counts))
    assert np.max(np.abs(found - chances.mean(axis=0)) / errors) < 4
    lower, upper = draws.noisy_predictive.interval(0.9)
    assert (lower == 0).all() and (
        stats.poisson.cdf(upper, np.exp(draws.f)).mean(axis=0) > 0.94
    ).all()
    with pytest.raises(jaxtp.JaxtpError, match="no density"):
        draws.predictive.log_prob(0.0)


@pytest.mark.parametrize(
    ("y", "noise", "passes"),
    [
        (1.0, 1e-4, True),
        (4.5, 0.1, True),
        (5.0, 1e-2, False),
        (8.0, 1e-4, False),
        (8.0, 1e-3, False),
        (30.0, 0.1, True),
    ],
)
def test_a_row_that_may_be_an_outlier_is_right_or_flagged(key, y, noise, passes):
    net, x = jaxtp.MLP(1, "erf", 2.0, 0.5), [0.5]
    model = jaxtp.Model(net, jaxtp.Fixed(1.0, noise), StudentT(4))
    with contextlib.nullcontext() if passes else pytest.warns(jaxtp.SamplerWarning):
        draws = jaxtp.sample_posterior(key, model, x, [y], x, width=math.inf)
    f, std = np.linspace(-10, 12, 200_001), math.sqrt(jaxtp.kernel_diag(net, x)[0])
    masses = special.softmax(stats.norm.logpdf(f, 0, std) + stats.t.logpdf(y, 4, f, noise**0.5))
    assert draws.diagnostics.ok == passes
    if not passes:
        assert "Training row 0" in draws.diagnostics.problems[-1]
        assert np.median(draws.f) == pytest.approx(f[np.cumsum(masses) > 0.5][0], abs=0.5)
        return
    centre, spread = masses @ f, math.sqrt(masses @ (f - masses @ f) ** 2)
    for figure in (lambda f: f, lambda f: np.abs(f - centre) > 4 * spread):
        mean = masses @ figure(f)
        error = math.sqrt(masses @ (figure(f) - mean) ** 2 / draws.diagnostics.ess)
        assert abs(figure(draws.f).mean() - mean) < LIMIT * error + 1 / len(draws.f)


@pytest.mark.slow
def test_a_random_variance_with_no_rows(key):
    model = jaxtp.Model(SINE.net, SINE.prior, Poisson())
    draws = jaxtp.sample_posterior(key, model, None, None, X_TEST, width=8)
    assert stats.kstest(draws.sigma2, stats.invgamma(3, scale=2).cdf).statistic < 0.04
    with pytest.raises(jaxtp.JaxtpError, match="so heavy a tail"):
        _ = draws.noisy_predictive.mean
    assert jaxtp.distance_to_limit(key, model, None, None, X_TEST, width=2).diagnostics.ok
