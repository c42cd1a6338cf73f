"""Heavy tails, in the law of σ² and in the hidden layers, and draws that are few."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxtp
from jaxtp.distance.marginal.cdfs import LawSide
from jaxtp.distance.marginal.distance import marginal_distance
from jaxtp.model.laws.joint import Joint
from jaxtp.model.laws.law import Law
from jaxtp.model.laws.student import StandardT

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")


def mean_size(df):
    return 2 * np.sqrt(df) / ((df - 1) * special.beta(df / 2, 0.5))


@pytest.mark.parametrize("df", [1.01, 1.1, 1.5, 2.5, 30.0])
def test_the_whole_tail_counts(df):
    def side(loc, scale):
        return LawSide.of(Law.single(StandardT(np.array(df)), np.array([loc]), np.array([scale])))

    standard = side(0.0, 1.0)
    assert standard.table.mean_size == pytest.approx(mean_size(df), rel=1e-5)
    for other, expected in [(side(0.0, 1.3), 0.3 * mean_size(df)), (side(0.2, 1.0), 0.2)]:
        assert marginal_distance(other, standard, 8).mean.value == pytest.approx(expected, 5e-3)


@pytest.mark.parametrize(
    ("a", "name", "exact"), [(0.55, "marginal", 0.1105), (0.6, "coupling", 0.556)]
)
def test_a_prior_that_barely_has_a_mean(key, a, name, exact):
    net = jaxtp.MLP(1, "identity", 1, 0, readout_bias_var=0)
    model = jaxtp.Model(net, jaxtp.InverseGamma(a, a, 0.1))
    gap = jaxtp.distance_to_limit(key, model, None, None, [1.0], width=16, num_transport_samples=16)
    value, se = vars(gap)[name]
    assert gap.is_resolved(name) and abs(value - exact) < 3 * se < 0.1 * exact
    assert not gap.is_resolved("sinkhorn_floor")


@pytest.mark.slow
def test_error_bars_hold_in_a_deep_narrow_network_or_it_is_not_resolved():
    model = jaxtp.Model(jaxtp.MLP(20, "relu", 2, 0, readout_bias_var=0), jaxtp.Fixed(1.0, 0.1))

    def gaps(width, count):
        options = {"width": width, "marginals_only": True}
        keys = jax.random.split(jax.random.key(0), count)
        return [jaxtp.distance_to_limit(key, model, None, None, [1.0], **options) for key in keys]

    assert all("vary so wildly" in gap.reasons[0] for gap in gaps(3, 12))
    # Each layer multiplies the variance by 2 χ²(k) / width, where k neurons are active.
    random, count = np.random.default_rng(0), 500_000
    f = np.abs(random.normal(size=count))
    for _ in range(20):
        f *= np.sqrt(2 * random.gamma(random.binomial(32, 0.5, count) / 2, 2) / 32)
    exact = np.mean(np.abs(np.sort(f) - stats.halfnorm.ppf((np.arange(count) + 0.5) / count)))
    wider = gaps(32, 100)
    misses = np.abs([(gap.marginal.value - exact) / gap.marginal.se for gap in wider])
    assert all(gap.resolved for gap in wider)
    assert 0.8 < np.sqrt(np.mean(misses**2)) < 1.25 and np.mean(misses < 2) >= 0.9
    assert np.sum(misses > 4) <= 1  # Their tails are heavy too: about one in a thousand is so far.


def limit_and_draws(df, count, seed):
    joint = Joint(StandardT(np.array(df)), np.zeros(2), np.eye(2))
    return joint, joint.law.sample_on_host(np.random.default_rng(seed), count, (2,))


@pytest.mark.parametrize("count", [5, 50])
def test_independent_draws_need_no_chain_diagnostics(key, count):
    false_alarms = 0
    for seed in range(10):
        joint, f = limit_and_draws(14.0, count, seed)
        gap = jaxtp.compare(key, f + 3, joint)
        assert gap.resolved and abs(gap.marginal.value - 3) < 4 * gap.marginal.se
        false_alarms += jaxtp.compare(key, f, joint).resolved
    assert false_alarms <= 1


def test_a_small_ensemble_may_have_weights(key):
    joint, f = limit_and_draws(14.0, 5, 0)
    assert jaxtp.compare(key, f + 3, joint, log_weights=np.log([1, 1, 1, 1, 2])).resolved


def test_one_slow_chain_is_still_judged_as_a_chain(key):
    joint, noise = limit_and_draws(14.0, 200, 0)
    gap = jaxtp.compare(key, noise.cumsum(axis=0) / 10, joint)
    assert not gap.resolved and gap.diagnostics.ess < 20


def test_exact_draws_of_a_heavy_tail_are_not_told_from_it(key):
    for seed in range(5):
        joint, f = limit_and_draws(1.1, 1000, seed)
        assert not jaxtp.compare(key, f, joint, num_transport_samples=16).resolved
    shifted = f + 100 * np.asarray(joint.marginals.scale)
    assert jaxtp.compare(key, shifted, joint, num_transport_samples=16).resolved
