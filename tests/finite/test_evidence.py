"""`log_evidence` and `keep_kernels`."""

import numpy as np
import pytest
from scipy import signal

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._numerics.bridge_sampling import bridged_log_ratio
from jaxtp.finite.problem import build_problem
from jaxtp.finite.run import annealing
from jaxtp.finite.run.checkpoint import Progress
from jaxtp.finite.run.driver import Run
from jaxtp.finite.run.kernel_means import Kernels, MeanOfChains
from jaxtp.finite.run.tempering import POSTERIOR, Tempering
from jaxtp.finite.samplers.base import Tally
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.target import Target
from tests import linear
from tests.references import problem

SINE = problem("sine")


def test_the_bridge_is_unbiased_and_its_error_honest():
    # Gaussian work of variance 4 lies 2 below ln Z on the way up, and 2 above on the way down.
    noise = np.random.default_rng(0).normal(scale=2, size=(100, 2, 16))
    values, errors = np.transpose([bridged_log_ratio(up - 52, down - 48) for up, down in noise])
    assert abs(values.mean() + 50) < 4 * values.std() / 100**0.5
    assert 0.8 < np.sqrt(np.mean(errors**2)) / values.std() < 1.25


def test_a_running_mean_counts_every_draw_and_sees_their_correlation():
    draws = np.random.default_rng(0).normal(size=(250, 400)).repeat(4, axis=0)
    mean = MeanOfChains(expected=1000)
    for batch in np.array_split(draws, 7):
        mean.add(batch)
    np.testing.assert_allclose(mean.result().mean, draws.mean(axis=0), atol=1e-12)
    assert np.sqrt(mean.result().variance).mean() == pytest.approx(250**-0.5, rel=0.05)


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (256, 16)])
def test_the_kernels_error_allows_for_the_memory_of_chains(key, chains, length):
    """Each entry is a chain of its own, of mean zero, which keeps 0.9 of its last value."""
    noise = np.random.default_rng(0).normal(size=(100 + length, chains, 400))
    draws = signal.lfilter([1], [1, -0.9], noise, axis=0)[100:].reshape(-1, 400)
    options = SamplerOptions("hmc", num_samples=len(draws), num_chains=chains)
    built = build_problem(*SINE, 8, np.dtype(float), options).observing([Kernels()])
    sampler = Hmc(key, Target(built, built.width_tuple), options)
    kernels = Run(sampler, Progress(Tally(len(draws)), None, None)).kernels
    kernels.add(draws)
    mean = kernels.result()
    # The ratio has a standard error of 1 / √800.
    assert np.sqrt(np.mean(mean.variance) / np.mean(mean.mean**2)) == pytest.approx(1, abs=0.11)


@pytest.mark.slow
def test_draws_that_fail_their_checks_claim_no_precision(key):
    options = {"width": 16, "method": "importance", "num_samples": 400, "budget": 1e-4}
    with pytest.warns(jaxtp.SamplerWarning):
        draws = jaxtp.sample_posterior(key, *problem("surface"), keep_kernels=True, **options)
    assert np.isinf(draws.kernels_se).all() and np.isinf(draws.log_evidence.se)


@pytest.mark.slow
def test_methods_agree_on_the_evidence_and_the_kernels(key):
    options = {"width": 8, "log_evidence": True, "keep_kernels": True}
    one = jaxtp.sample_posterior(key, *SINE, method="importance", **options)
    other = jaxtp.sample_posterior(key, *SINE, method="hmc", keep_weights=True, **options)
    errors = np.hypot(one.log_evidence.se, other.log_evidence.se)
    assert abs(one.log_evidence.value - other.log_evidence.value) < 4 * errors < 0.3
    assert one.kernels.shape == (2, 8, 8)
    errors = np.hypot(one.kernels_se, other.kernels_se)
    assert np.max(np.abs(one.kernels - other.kernels) / errors) < 4.5
    net, x = SINE[0].net, SINE[1]
    weight_var, bias_var = np.asarray(net.weight_var), np.asarray(net.bias_var)
    limit = (jaxtp.kernel(net, x, layer=2) - bias_var[1]) / weight_var[1]
    assert np.max(np.abs(one.kernels[0] - limit) / errors[0]) > 10

    w, b = other.weights.layers[0]
    z = np.sqrt(weight_var[0]) * x.reshape(8, 1) * w + np.sqrt(bias_var[0]) * b[:, None]
    features = np.asarray(net.activation[0](z))
    by_hand = np.mean(features @ features.swapaxes(1, 2), axis=0) / 8
    np.testing.assert_allclose(other.kernels[0], by_hand, atol=1e-9)


@pytest.mark.slow
def test_collapsed_weights_are_annealed_and_a_short_budget_is_reported(key):
    options = {"width": 16, "method": "importance", "num_samples": 400, "budget": 1e-4}
    with pytest.warns(jaxtp.SamplerWarning):
        draws = jaxtp.sample_posterior(key, *problem("surface"), log_evidence=True, **options)
    assert draws.log_evidence is None
    assert draws.diagnostics.problems[-1].code == "annealing_disagrees"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
@pytest.mark.parametrize("prior", [jaxtp.Fixed(1.0, 0.02), jaxtp.InverseGamma(3.0, 2.0, 0.02)])
def test_a_narrow_network_with_more_features_than_rows(key, prior, monkeypatch):
    model = jaxtp.Model(linear.linear_problem("student", 1, depth=2)[0].net, prior)
    data = linear.wide_table(rows=30, features=50, noise=0.1)
    options = {"width": 6, "method": "hmc", "num_samples": 400, "log_evidence": True}
    found = jaxtp.sample_posterior(key, model, *data, **options).log_evidence
    exact = linear.exact_posterior(prior, (6, 6), *data).log_evidence
    assert abs(found.value - exact) < 4 * found.se < 3

    monkeypatch.setattr(annealing, "_MEMORY", 0)  # So that the runs are far too fast.
    monkeypatch.setattr(annealing, "_PILOT_SHARE", np.inf)
    hurried = jaxtp.sample_posterior(key, model, *data, budget=1e-9, **options)
    assert hurried.log_evidence is None and "going up" in hurried.diagnostics.problems[-1]


def test_the_way_runs_from_the_prior_to_the_posterior():
    way, log_evidences = Tempering(centre=-20.0, bend=0.05), np.linspace(-80, 0, 9)
    np.testing.assert_array_equal(way.at(0)(log_evidences), 0)
    np.testing.assert_allclose(way.at(POSTERIOR)(log_evidences), log_evidences + 20)
    np.testing.assert_allclose(way.at(1)(log_evidences), 20 - 20 * np.exp(-log_evidences / 20 - 1))


def test_kernels_that_do_not_fit_are_refused_at_once(key, monkeypatch):
    monkeypatch.setenv("JAXTP_MEMORY_GB", "1")
    x = np.linspace(-1, 1, 5000)
    with pytest.raises(jaxtp.TooLargeError, match="keep_kernels=False"):
        jaxtp.sample_posterior(key, SINE[0], x, x, x[:2], width=8, keep_kernels=True)
