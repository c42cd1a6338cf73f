import functools

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxtp
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp.distance.gap import DISTANCES
from jaxtp.distance.marginal.cdfs import LawSide
from jaxtp.distance.marginal.distance import marginal_distance
from jaxtp.distance.to_limit import limit_of, measure
from jaxtp.finite.problem import build_problem
from jaxtp.model.laws.law import Components, Law
from jaxtp.model.laws.standard import StandardNormal
from jaxtp.model.laws.student import StandardT
from tests.references import POSTERIORS, entries, problem

MODEL, X, Y, X_TEST = SINE = problem("sine")
SLOW = pytest.mark.slow
distance = functools.partial(jaxtp.distance_to_limit, num_transport_samples=64)


def score(estimate, entry):
    return abs(estimate.value - entry["marginal_w1"]) / np.hypot(
        estimate.se, entry["marginal_w1_se"]
    )


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        pytest.param(
            name, entry, id=f"{name}-{entry['width']}", marks=[] if name == "sine" else SLOW
        )
        for name, entry in entries("finite") + entries("wide")
    ],
)
def test_references(key, name, entry):
    gap = distance(key, *problem(name), width=entry["width"], num_samples=2000)
    assert gap.resolved and score(gap.marginal, entry) < 4
    assert gap.marginal.se < 0.1 * gap.marginal.value
    assert gap.marginal.value <= gap.max_marginal.value <= gap.joint_lower.value
    assert gap.joint_lower.value <= gap.joint_upper.value <= gap.coupling.value


@pytest.mark.slow
def test_marginals_only_and_a_chain(key):
    gap = distance(key, *SINE, width=512, marginals_only=True, num_samples=2000)
    assert gap.coupling is None and score(gap.marginal, POSTERIORS["sine"]["wide"][2]) < 4
    gap = distance(key, *SINE, width=8, method="hmc", num_samples=2000)
    assert gap.resolved and score(gap.marginal, POSTERIORS["sine"]["finite"][2]) < 4


@pytest.mark.parametrize("df", [1.5, 14.0, np.inf])
def test_the_integral_against_quadrature(df):
    loc, scale, weights = (
        np.tile([-1.0, 0.4], 8),
        np.tile([0.05, 2.0], 8),
        np.tile([0.3, 0.7], 8) / 8,
    )
    standard = StandardNormal() if np.isinf(df) else StandardT(np.array(df))
    mixture = LawSide.of(Law.of(standard, Components(weights, loc[:, None], scale[:, None])))
    one = LawSide.of(Law.single(standard, np.zeros(1), np.ones(1)))

    def gap(u):
        t = np.sinh(u)[:, None]
        return abs(
            stats.t.cdf(t, df, loc[:2], scale[:2]) @ [0.3, 0.7] - stats.t.cdf(t[:, 0], df)
        ) * np.cosh(u)

    u = np.linspace(-20, 20, 40_001)
    expected = integrate.trapezoid(gap(u), u)
    assert marginal_distance(mixture, one, 8).mean.value == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_error_bars_match_the_spread_over_seeds():
    # With 100 seeds each ratio is known to 7%, so a right error bar does not fail by chance.
    gaps = [distance(jax.random.key(s), *SINE, width=64, num_samples=1000) for s in range(100)]
    for name in DISTANCES:
        present = [estimate for gap in gaps if (estimate := getattr(gap, name)) is not None]
        # Its clouds sometimes miss mass, and `sinkhorn_signed` is then absent.
        assert len(present) >= (90 if name == "sinkhorn_signed" else 100), name
        values, errors = np.transpose(present)
        assert 1 / 1.5 < np.sqrt(np.mean(errors**2)) / values.std(ddof=1) < 1.5, name


@pytest.mark.slow
def test_a_sampler_with_the_wrong_noise_stops_converging(key):
    wrong = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(3.0, 2.0, 0.11))
    options = DistanceOptions(num_samples=1000, num_transport_samples=64)
    limit = limit_of(build_problem(*SINE, 1, float, options))

    def marginal(model, width):
        sampled = build_problem(model, X, Y, X_TEST, width, float, options)
        return measure(key, sampled, limit, options).drawn.assessed.marginal.mean.value

    def fall(model):
        return marginal(model, 512) / marginal(model, 2048)

    assert fall(wrong) < 1.3 and fall(MODEL) > 3


@pytest.mark.slow
def test_rtol_draws_until_it_is_met_or_says_that_it_was_not(key):
    gap = distance(key, *SINE, width=64, num_samples=500, rtol=0.02)
    assert gap.num_samples > 500 and gap.marginal.se <= 0.02 * gap.marginal.value and gap.resolved
    with pytest.warns(jaxtp.SamplerWarning, match="budget was spent"):
        assert not distance(key, *SINE, width=64, num_samples=500, rtol=1e-4, budget=1e-3).resolved


@pytest.mark.slow
def test_noise_alone_is_not_resolved(key):
    with pytest.warns(jaxtp.SamplerWarning):
        gap = distance(key, *SINE, width=8, method="hmc", num_samples=16)
    assert not gap.resolved
    assert "not clear of its noise" in distance(key, *SINE, width=64, num_samples=16).reasons[-1]


@pytest.mark.slow
def test_a_hidden_layer_of_the_prior_against_its_known_law(key):
    # With identity activations and no biases, z² at x = 1 is N(0, χ²₃ / 3).
    model = jaxtp.Model(jaxtp.MLP(2, "identity", 1.0, 0.0), jaxtp.InverseGamma(3.0, 2.0))
    t, scales = (
        np.linspace(-12, 12, 2001),
        (stats.chi2(3).ppf(np.arange(0.5, 2000) / 2000) / 3) ** 0.5,
    )
    expected = integrate.trapezoid(
        abs(stats.norm.cdf(t[:, None] / scales).mean(1) - stats.norm.cdf(t)), t
    )
    gap = distance(key, model, None, None, [1.0], width=3, layer=2)
    assert abs(gap.marginal.value - expected) < 4 * gap.marginal.se < 0.2 * expected
    coupling = np.abs(scales - 1).mean() * (2 / np.pi) ** 0.5
    assert abs(gap.coupling.value - coupling) < 4 * gap.coupling.se


@pytest.mark.slow
def test_compare(key):
    joint = jaxtp.condition(MODEL, X, Y).joint(X_TEST)
    f, compare = (
        np.asarray(joint.sample(jax.random.key(1), 8000)),
        functools.partial(jaxtp.compare, key, num_transport_samples=64),
    )
    exact, shifted = compare(f, joint), compare(f + 0.1, joint, num_chains=4)
    assert exact.diagnostics.ok and not exact.resolved and exact.coupling is None
    assert shifted.resolved and abs(shifted.marginal.value - 0.1) < 4 * shifted.marginal.se
    assert shifted.sinkhorn.value > shifted.sinkhorn_floor.value
    wide = joint.loc + 1.3 * (f - joint.loc)
    assert compare(wide, joint).resolved
    assert not compare(wide, joint, log_weights=joint.log_prob(wide) - joint.log_prob(f)).resolved
    with pytest.warns(jaxtp.SamplerWarning):
        assert compare(np.tile(f[:50], (40, 1)), joint).diagnostics.ess <= 50.01

    narrow = jaxtp.sample_posterior(key, *SINE, width=2)
    assert score(compare(f, narrow).marginal, POSTERIORS["sine"]["finite"][1]) < 4
    assert not compare(jaxtp.sample_posterior(jax.random.key(2), *SINE, width=2).f, narrow).resolved
    with pytest.raises(jaxtp.JaxtpError, match=r"f has shape \(8000, 3\)"):
        compare(f[:, :3], joint)
