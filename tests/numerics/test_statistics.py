import arviz
import blackjax
import numpy as np
import pytest
from scipy import signal, stats

from jaxtp._numerics.estimate import covering_se, jackknife_se, serial_se
from jaxtp._numerics.mixing import mixing
from jaxtp._numerics.statistics import pareto_k
from jaxtp.finite.diagnostics import diagnose_chains

NOISE = np.random.default_rng(0).normal(size=(4, 4000))


@pytest.mark.parametrize("memory", [0.3, 0.9])
def test_mixing_matches_theory_and_arviz(memory):
    chains = signal.lfilter([1], [1, -memory], NOISE)
    ess, r_hat = mixing(np.exp(chains)[..., None])
    assert ess == pytest.approx(16_000 * (1 - memory) / (1 + memory), rel=0.2)
    assert ess == pytest.approx(float(arviz.ess(chains)), rel=0.03)
    assert r_hat == pytest.approx(float(arviz.rhat(np.exp(chains))), abs=1e-4)


def test_short_chains_with_ties_and_an_odd_length_match_arviz():
    chains = signal.lfilter([1], [1, -0.7], NOISE[:, :201]).round(1)
    ess, r_hat = mixing(chains[..., None])
    assert ess == pytest.approx(float(arviz.ess(chains)), rel=0.03)
    assert r_hat == pytest.approx(float(arviz.rhat(chains)), abs=1e-3)


@pytest.mark.parametrize("spread", [0.3, 2.0])
def test_pareto_k_matches_blackjax(spread):
    weights = np.exp(spread * NOISE[0, :900])
    theirs = blackjax.diagnostics.pareto_khat(weights, "upper", tail_frac=0.1)
    assert pareto_k(weights) == pytest.approx(float(theirs), abs=1e-4)


def test_weights_without_a_tail_and_weights_that_have_collapsed():
    assert pareto_k(np.ones(500)) == -np.inf
    assert pareto_k(np.exp(-50.0 * np.arange(500))) > 0.7
    assert pareto_k(np.exp(-1000.0 * np.arange(500))) > 0.7


@pytest.mark.parametrize("count", [24, 50, 99, 400])
def test_light_tails_rarely_raise_an_alarm_even_with_few_or_tied_weights(count):
    weights = np.exp(0.3 * np.random.default_rng(count).normal(size=(200, count)))
    tied = np.hstack([weights, np.full((200, count), 1.6)])
    for cases in (weights, tied):
        assert np.mean([pareto_k(each) > 0.7 for each in cases]) <= 0.05


def test_each_kind_of_bad_chain_fails():
    series = NOISE[..., None]
    assert diagnose_chains("test", series).ok
    assert not diagnose_chains("test", series * np.array([1, 1, 1, 4])[:, None, None]).ok
    assert not diagnose_chains("test", series[:, :10].repeat(100, axis=1)).ok
    assert not diagnose_chains("test", 0 * series).ok
    assert not diagnose_chains("test", np.where(series > 3.5, np.nan, series)).ok
    assert "diverged" in diagnose_chains("test", series, divergences=500).problems[0]


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_shape(shape):
    assert pareto_k(stats.genpareto(shape).rvs(200_000, random_state=0)) == pytest.approx(
        shape, abs=0.15
    )


@pytest.mark.parametrize("memory", [0.0, 0.3])
def test_intervals_from_a_few_groups_cover(memory):
    noise = np.random.default_rng(0).normal(size=(4000, 17))
    groups = noise[:, 1:] + memory * noise[:, :-1]
    left_out = (groups.sum(axis=1, keepdims=True) - groups) / 15

    def coverage(error_of):
        return np.mean(np.abs(groups.mean(axis=1)) < 1.96 * np.array(list(map(error_of, left_out))))

    if memory:
        assert coverage(covering_se) < 0.9 < coverage(serial_se)
    else:
        assert coverage(jackknife_se) < 0.94 < coverage(covering_se) < 0.96
