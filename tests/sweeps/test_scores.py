import functools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxtp
from jaxtp.distance.held_out import SCORES
from tests.commands import report_of

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL = jaxtp.Model(jaxtp.MLP(1, "erf", 4.0, 1.0), jaxtp.InverseGamma(4.0, 2.0, 0.3))
X, Y, X_TEST = np.array([-1.0, 0.0, 0.8]), np.array([-1.0, 1.2, -0.6]), np.array([0.4, 1.5])
X_HELD = np.linspace(-2, 2, 30)
Y_HELD = 1.5 * np.cos(3 * X_HELD)
sweep = functools.partial(
    jaxtp.sweep, jax.random.key(0), held_out=(X_HELD, Y_HELD), marginals_only=True, expansion=False
)


@functools.cache
def brute_force(width=2, count=1_000_000):
    """Each held-out row's log density, mean and cdf, and the evidence, from whole networks."""
    random = np.random.default_rng(0)
    neurons = random.normal(size=(width, 3, count, 1))
    sigma = np.sqrt(stats.invgamma(4, scale=2).rvs((count, 1), random_state=random))
    g = sum(v * special.erf(2 * w * np.r_[X, X_HELD] + b) for w, b, v in neurons) / np.sqrt(width)
    f, noise = sigma * (g + random.normal(size=(count, 1))), np.sqrt(0.3) * sigma
    weights = stats.norm.pdf(Y, f[:, :3], noise).prod(axis=1)
    evidence, weights, f = np.log(weights.mean()), weights / weights.sum(), f[:, 3:]
    z = (Y_HELD - f) / noise
    density = weights @ (np.exp(-z * z / 2) / noise) / np.sqrt(2 * np.pi)
    return np.log(density), weights @ f, weights @ special.ndtr(z), evidence


@pytest.mark.slow
@pytest.mark.parametrize(("method", "width"), [("importance", 2), ("hmc", 8)])
def test_scores_match_brute_force(method, width):
    log_density, mean, cdf, evidence = brute_force(width, 2_000_000)
    options = {"method": method, "num_samples": 20_000, "log_evidence": True}
    row = sweep(MODEL, X, Y, X_TEST, widths=[width], **options).table.iloc[0]
    expected = {
        "nll": -log_density.mean(),
        "rmse": np.sqrt(np.mean((mean - Y_HELD) ** 2)),
        "log_evidence": evidence,
    }
    for name, value in expected.items():
        error = np.hypot(row[f"{name}_se"], 0.002)  # The second is the brute force's.
        assert abs(row[name] - value) < 4 * error and row[f"{name}_resolved"]
        assert row[f"{name}_shift"] == pytest.approx(row[name] - row[f"limit_{name}"])
    assert abs(row.limit_log_evidence - evidence) > 8 * row.log_evidence_se
    assert abs(row.coverage - np.mean(np.abs(cdf - 0.5) < 0.45)) <= 4 * row.coverage_se + 1e-12

    limit = jaxtp.condition(MODEL, X, Y).predict(X_HELD, noisy=True)
    assert row.limit_nll == pytest.approx(-limit.log_prob(Y_HELD).mean())
    assert row.limit_rmse == pytest.approx(np.sqrt(np.mean((limit.mean - Y_HELD) ** 2)))
    lower, upper = limit.interval(0.9)
    assert row.limit_coverage == pytest.approx(np.mean((lower < Y_HELD) & (upper > Y_HELD)))
    paired = stats.sem(log_density - np.asarray(limit.log_prob(Y_HELD)))
    assert row.nll_shift_se == pytest.approx(np.hypot(paired, row.nll_se), rel=0.25)


@pytest.mark.slow
def test_the_noisy_predictive_matches_brute_force_and_the_plain_one_does_not(key):
    draws = jaxtp.sample_posterior(key, MODEL, X, Y, X_HELD, width=2, num_samples=20_000)
    log_density, _, cdf, _ = brute_force(2, 1_000_000)
    np.testing.assert_allclose(draws.noisy_predictive.log_prob(Y_HELD), log_density, atol=0.08)
    np.testing.assert_allclose(draws.noisy_predictive.cdf(Y_HELD), cdf, atol=0.01)
    assert np.abs(draws.predictive.log_prob(Y_HELD) - log_density).max() > 0.5


@pytest.mark.slow
def test_scores_tend_to_the_limits_and_their_errors_are_the_spread_over_seeds():
    study = sweep(MODEL, X, Y, X_TEST, widths=[2, 1024], seeds=range(20), num_samples=500)
    narrow, wide = (row for _, row in study.pooled().iterrows())
    for name in ("nll", "rmse"):
        assert abs(wide[f"{name}_shift"]) < 0.02 * abs(narrow[f"{name}_shift"])
        for _, seeds in study.table.groupby("width"):
            assert 0.6 < seeds[f"{name}_se"].mean() / seeds[name].std() < 1.6
    assert wide.coverage == pytest.approx(wide.limit_coverage)
    # Seeds shrink the Monte Carlo error, but not that of the rows.
    seeds = study.table[study.table.width == 2]
    assert narrow.nll_se < 0.3 * seeds.nll_se.mean()
    assert narrow.nll_shift_se > 0.8 * seeds.nll_shift_se.mean()
    assert "nll_shift" in report_of(study)


@pytest.mark.slow
def test_several_outputs_are_averaged():
    y, y_held = np.c_[Y, -2 * Y], np.c_[Y_HELD, -Y_HELD]
    study = sweep(MODEL, X, y, X_TEST, widths=[512], held_out=(X_HELD, y_held), num_samples=500)
    limit = jaxtp.condition(MODEL, X, y).predict(X_HELD, noisy=True)
    assert study.table.limit_nll[0] == pytest.approx(-limit.log_prob(y_held).mean())
    assert study.table.nll[0] == pytest.approx(study.table.limit_nll[0], abs=0.02)


@pytest.mark.slow
def test_a_spent_budget_gives_no_scores():
    table = sweep(MODEL, X, Y, X_TEST, widths=[1024], budget=1e-5).table
    assert table[list(SCORES)].isna().all(axis=None) and not table.nll_resolved[0]


@pytest.mark.parametrize(
    ("held_out", "message"),
    [
        (X_HELD, "must be a pair"),
        ((X_HELD, Y_HELD[1:]), "In held_out, x has 30 rows but y has 29"),
        ((X_HELD, np.r_[np.nan, Y_HELD[1:]]), "In held_out, y"),
        ((np.c_[X_HELD, X_HELD], Y_HELD), "In held_out, x"),
        ((X_HELD, np.c_[Y_HELD, Y_HELD]), "2 outputs, but the network has 1"),
        ((X_HELD[:1], Y_HELD[:1]), "at least 2 rows"),
    ],
)
def test_bad_held_out_rows_are_named(held_out, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        sweep(MODEL, X, Y, X_TEST, widths=[2], held_out=held_out)
