"""Many short chains."""

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._numerics.mixing import mixing, nested_mixing
from jaxtp.finite.diagnostics import MAX_R_HAT, diagnose_chains
from jaxtp.finite.samplers.superchains import Schedule
from tests.references import entries, problem, worst_score

SUPERCHAINS = Schedule(num_chains=512, num_warmup=100).leader_of


def autoregressive(rho=0.5, length=8, seed=0):
    """512 chains of five quantities, in their stationary law."""
    series = np.random.default_rng(seed).normal(size=(512, length, 5))
    for step in range(1, length):
        series[:, step] = rho * series[:, step - 1] + np.sqrt(1 - rho**2) * series[:, step]
    return series


def test_healthy_short_chains_pass_where_split_r_hat_fails():
    series = autoregressive()
    assert mixing(series).r_hat > 1.1
    assert nested_mixing(series, SUPERCHAINS).r_hat < 1.02
    assert nested_mixing(series[:, :1], SUPERCHAINS).r_hat < 1.05


def test_the_effective_size_errs_low():
    lags = np.arange(1, 8)
    exact = 512 * 8 / (1 + 2 * np.sum((1 - lags / 8) * 0.5**lags))
    sizes = [nested_mixing(autoregressive(seed=seed), SUPERCHAINS).ess for seed in range(10)]
    assert 0.55 * exact < np.mean(sizes) and max(sizes) < 1.1 * exact


FAULTS = {
    "one superchain elsewhere": lambda x: x + 2.0 * (SUPERCHAINS == 3)[:, None, None],
    "wider superchains": lambda x: x * np.where(SUPERCHAINS % 2, 3, 1)[:, None, None],
    "a drift in all": lambda x: x + np.linspace(0, 1.5, 8)[:, None],
    "forks that have not parted": lambda x: 0.8 * x + 0.6 * x[32 * SUPERCHAINS, :1],
    "frozen chains": lambda x: 0 * x + x[32 * SUPERCHAINS, :1],
    "nothing varies": np.zeros_like,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    assert nested_mixing(FAULTS[fault](autoregressive()), SUPERCHAINS).r_hat > MAX_R_HAT


def test_more_chains_than_draws_are_not_said_to_disagree():
    series = np.zeros((64, 0, 3))
    found = diagnose_chains("hmc", series, superchains=np.arange(64) // 4)
    assert "lower num_chains" in found.problems[0]


def test_only_the_leaders_warm_up():
    assert Schedule(512, 100).unrecorded_moves == 16 * 100 + 512 * 10
    assert Schedule(31, 100).unrecorded_moves == 31 * 100
    assert np.bincount(Schedule(40, 100).leader_of).tolist() == [3, 2] * 8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hmc", "gibbs"])
def test_eight_draws_a_chain_match_the_reference(key, method):
    name, entry = entries("finite", 8)[0]
    options = {"width": entry["width"], "method": method, "num_chains": 512, "num_samples": 4096}
    draws = jaxtp.sample_posterior(key, *problem(name), **options)
    assert draws.diagnostics.ok and draws.num_chains == 512
    assert worst_score(draws, entry) < 4
    # This posterior is far from the prior, where chains start, so eight steps cannot reach it.
    with pytest.warns(jaxtp.SamplerWarning, match="R-hat"):
        jaxtp.sample_posterior(key, *problem("surface"), num_warmup=0, **options)


@pytest.mark.slow
def test_the_error_bars_are_the_spread_over_keys():
    options = {"method": "hmc", "num_chains": 128, "num_samples": 1024, "marginals_only": True}
    gaps = [
        jaxtp.distance_to_limit(key, *problem("sine"), width=8, **options)
        for key in jax.random.split(jax.random.key(0), 40)
    ]
    values, errors = np.transpose([gap.marginal for gap in gaps])
    # The spread of 40 values is known to 11%.
    assert 0.7 < values.std(ddof=1) / np.sqrt(np.mean(errors**2)) < 1.35
