import jax
import numpy as np
import pytest

import jaxtp

START = jaxtp.Model(jaxtp.MLP(1, "erf"), jaxtp.InverseGamma(3.0, 2.0, 0.1))
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 2))
Y = np.sin(2 * X[:, 0]) + 0.1 * RANDOM.normal(size=60)


@pytest.mark.slow
def test_finds_a_maximum_the_relevant_feature_and_the_noise():
    result = jaxtp.fit(START, X, Y)
    evidence = jax.jit(jax.value_and_grad(lambda m: jaxtp.condition(m, X, Y).log_evidence))
    value, gradient = evidence(result.model)
    assert result.converged and result.log_evidence == pytest.approx(value)
    assert value > evidence(START)[0] + 20
    # The evidence's slope in ln(noise) balances that of a Student-t with 4 degrees of freedom.
    moved = np.log(result.model.prior.noise_ratio / START.prior.noise_ratio)
    slope = gradient.prior.noise_ratio * result.model.prior.noise_ratio
    assert abs(slope - 5 * moved / (4 + moved**2)) < 0.05
    assert result.model.net.input_scale[0] > 10 * result.model.net.input_scale[1]
    noise = result.model.prior.noise_ratio * jaxtp.condition(result.model, X, Y).sigma2.mean
    assert noise**0.5 == pytest.approx(0.1, rel=0.3)
    assert result.model.prior.a == 3


def test_restarts_leave_a_start_that_leads_nowhere(key):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 60)
    y = np.sin(12 * x) + 0.1 * random.normal(size=60)
    # From this start the nearest maximum takes all the waves for noise.
    start = jaxtp.Model(jaxtp.MLP(1, "sin"), jaxtp.InverseGamma(3.0, 2.0, 1.0))
    restarted = jaxtp.fit(start, x, y, num_restarts=12, key=key, magnifications=())
    assert restarted.log_evidence > jaxtp.fit(start, x, y, magnifications=()).log_evidence + 50
    mean = jaxtp.condition(restarted.model, x, y).predict(x).mean
    assert np.std(mean - np.sin(12 * x)) < 0.1


@pytest.mark.parametrize("trend", [0, 2])
def test_fine_structure_along_one_feature_is_not_taken_for_noise(trend):
    waves = np.sin(5 * X[:, 0])
    y = (waves + trend * X[:, 1] + 0.05 * np.random.default_rng(1).normal(size=60)) / (1 + trend)
    plain = jaxtp.fit(START, X, y, magnifications=())
    assert jaxtp.fit(START, X, y).log_evidence > plain.log_evidence + 10


@pytest.mark.slow
def test_the_default_estimator_follows_twelve_periods():
    x = np.linspace(0, 1, 150)[:, None]
    y = np.sin(24 * np.pi * x[:, 0]) + 0.05 * np.random.default_rng(0).normal(size=150)
    fitted = jaxtp.sklearn.StudentTRegressor().fit(x, y)
    between = (x[1:] + x[:-1]) / 2
    errors = fitted.predict(between) - np.sin(24 * np.pi * between[:, 0])
    assert np.sqrt(np.mean(errors**2)) < 0.1 and fitted.log_evidence_ > 50


@pytest.mark.slow
def test_structure_that_only_all_the_rows_show_is_followed(monkeypatch):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, size=(1300, 2))
    f = x[:, 1] + 0.3 * np.sin(25 * x[:, 0])
    y = f[:300] + 0.2 * random.normal(size=300)
    monkeypatch.setattr("jaxtp.limit.fitting.occam._FEW_ROWS", 32)

    def error():
        fitted = jaxtp.sklearn.StudentTRegressor("erf").fit(x[:300], y)
        return np.sqrt(np.mean((fitted.predict(x[300:]) - f[300:]) ** 2))

    assert error() < 0.12  # Without the waves it is 0.3 / √2.
    monkeypatch.setattr("jaxtp.regression.selection.look_again", lambda best, *_: best)
    assert error() > 0.2


def test_the_best_run_is_kept_and_the_key_chooses_the_starts():
    best = jaxtp.fit(START, X, Y)
    # With no steps each run stays at its start, and no random one matches the maximum.
    kept = jaxtp.fit(best.model, X, Y, max_steps=0, num_restarts=3)
    assert kept.log_evidence == pytest.approx(best.log_evidence)
    found = [
        jaxtp.fit(
            START, X, Y, max_steps=0, num_restarts=20, key=jax.random.key(seed), magnifications=()
        ).log_evidence
        for seed in (0, 0, 1)
    ]
    assert found[0] == found[1] != found[2]


def test_a_parameter_that_goes_far_to_a_maximum_has_not_run_away():
    held = "a", "weight_var", "bias_var", "readout_weight_var", "readout_bias_var", "input_scale"
    result = jaxtp.fit(START, X, 1000 * Y, fixed=held)
    assert result.model.prior.b > 1e4 and not result.runaway


def test_fixed_parameters_subsets_and_honesty():
    held = jaxtp.fit(START, X, Y, fixed=("noise_ratio",))
    assert held.model.prior.noise_ratio == 0.1 and held.model.prior.a != 3
    short = jaxtp.fit(START, X, Y, max_steps=2)
    assert not short.converged
    part = jaxtp.fit(START, X, Y, max_rows=30)
    assert part.log_evidence == pytest.approx(jaxtp.condition(part.model, X, Y).log_evidence)
    with pytest.raises(jaxtp.JaxtpError, match="Did you mean 'noise_ratio'"):
        jaxtp.fit(START, X, Y, fixed=("noise",))


@pytest.mark.slow
def test_noise_free_data_fitted_on_a_subset_can_be_conditioned_on_whole():
    x = np.linspace(-1, 1, 1500)
    result = jaxtp.fit(START, x, 2 * x, max_rows=15)
    assert not result.converged and jaxtp.condition(result.model, x, 2 * x).ok
    singular = jaxtp.Model(START.net, jaxtp.InverseGamma(3.0, 2.0, 1e-18))
    assert np.isfinite(jaxtp.fit(singular, x[:60], 2 * x[:60]).log_evidence)


def test_noise_free_data_run_into_failed_choleskys_and_keep_the_best():
    x = np.linspace(-1, 1, 15)
    with pytest.warns(jaxtp.FitWarning, match="noise_ratio to zero"):
        result = jaxtp.fit(START, x, 2 * x)
    _, log_evidence, converged = result
    assert not converged and log_evidence > 50 and result.runaway["noise_ratio"] == 0
    np.testing.assert_allclose(
        jaxtp.condition(result.model, x, 2 * x).predict([0.33]).mean, 0.66, 1e-4
    )
