"""Posteriors under priors on the fields, against weighted draws of the prior, and calibration."""

import math
import warnings

import jax
import numpy as np
import pytest
from numpyro.distributions import InverseGamma, LogNormal
from numpyro.infer import Predictive
from scipy import stats

import jaxtp
from tests.calibration import uniformity
from tests.hyperpriors.prior_draws import miss
from tests.hyperpriors.problems import ANSWERS, answer, other_problems, problem, worst

pytestmark = pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
LIMIT = 4.5  # In standard errors, for the worst of some tens of figures.
SLOW = pytest.mark.slow


@pytest.mark.parametrize("name", ["weights_and_noise", pytest.param("every_variance", marks=SLOW)])
def test_importance_matches_the_references(key, name):
    for width in (math.inf, 2):
        draws = jaxtp.sample_posterior(key, *problem(name), width=width, method="importance")
        assert worst(draws, answer(name, width)) < LIMIT
    assert worst(draws, answer(name, math.inf)) > LIMIT
    assert draws.hyperparameters["weight_var"].shape == (4000, problem(name)[0].net.depth)
    assert draws.hyperparameters["noise_var"].shape == (4000,)


@SLOW
@pytest.mark.parametrize(("method", "name"), list(zip(("hmc", "gibbs"), ANSWERS, strict=True)))
def test_the_chains_match_the_references(key, method, name):
    draws = jaxtp.sample_posterior(key, *problem(name), width=2, method=method)
    assert worst(draws, answer(name, 2)) < LIMIT < worst(draws, answer(name, math.inf))
    assert draws.to_arviz().posterior["weight_var"].dims == ("chain", "draw", "layer")


@SLOW
@pytest.mark.parametrize("method", ["importance", "hmc"])
@pytest.mark.parametrize("name", other_problems())
def test_other_likelihoods_priors_and_layers(key, name, method):
    model, x, y, x_test = other_problems()[name]
    draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=3, method=method)
    assert miss(draws, model, x, y, width=3) < LIMIT < miss(draws, model, x, np.roll(y, 1), 3)


@SLOW
def test_kept_weights_give_f_under_their_own_hyperparameters(key):
    model, x, y, x_test = problem("every_variance")
    draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=8, keep_weights=True)
    net = model.given({name: each[7] for name, each in draws.hyperparameters.items()}).net
    weights = jax.tree.map(lambda leaf: leaf[7], draws.weights)
    np.testing.assert_allclose(jaxtp.apply(net, weights, x_test), draws.f[7], atol=1e-6)


@SLOW
def test_a_posterior_at_the_cut_off_is_flagged(key):
    model, *data = problem("weights_and_noise")
    vague = jaxtp.Model(jaxtp.MLP(1, "erf", InverseGamma(0.001, 0.001)), model.prior)
    with pytest.warns(jaxtp.SamplerWarning, match=r"weight_var\[0\] reaches"):
        jaxtp.sample_posterior(key, vague, None, None, data[-1], width=4)


def ranks(method, count, shift):
    """Of the true hyperparameters. The data come from priors whose logarithms are shifted."""

    def model(shift):
        net = jaxtp.MLP(1, "erf", LogNormal(0.5 + shift, 1.0), 0.5)
        return jaxtp.Model(net, jaxtp.Fixed(1.0, LogNormal(-2.0 + shift, 1.0)))

    x, random, found = np.linspace(-2, 2, 8), np.random.default_rng(0), []
    truths = Predictive(jaxtp.numpyro_model(model(shift), 4), num_samples=count)(
        jax.random.key(0), x
    )
    options = {"width": 4, "method": method, "num_samples": 64, "num_warmup": 30}
    for n, y in enumerate(np.asarray(truths["y"])):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # Short runs are enough to rank.
            draws = jaxtp.sample_posterior(jax.random.key(n), model(0), x, y, x[:1], **options)
        below = [
            np.sum(each < np.ravel(truths[name])[n]) for name, each in draws.hyperparameters.items()
        ]
        found.append((below + random.random(len(below))) / 65)
    return np.array(found)


@SLOW
@pytest.mark.parametrize("method", ["importance", "hmc"])
def test_simulation_based_calibration(method):
    assert uniformity(ranks(method, 200, shift=0.0)) > 0.005


@SLOW
def test_calibration_notices_priors_that_are_half_a_deviation_off():
    assert stats.kstest(ranks("importance", 200, shift=0.5)[:, 1], "uniform").pvalue < 1e-3
