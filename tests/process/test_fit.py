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
    assert abs(gradient.prior.noise_ratio * result.model.prior.noise_ratio) < 0.05
    assert result.model.net.input_scale[0] > 20 * result.model.net.input_scale[1]
    noise = result.model.prior.noise_ratio * jaxtp.condition(result.model, X, Y).sigma2.mean
    assert noise**0.5 == pytest.approx(0.1, rel=0.3)
    assert result.model.prior.a == 3


def test_restarts_leave_a_start_that_leads_nowhere(key):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 60)
    y = np.sin(12 * x) + 0.1 * random.normal(size=60)
    # From this start the nearest maximum takes all the waves for noise.
    start = jaxtp.Model(jaxtp.MLP(1, "sin"), jaxtp.InverseGamma(3.0, 2.0, 1.0))
    restarted = jaxtp.fit(start, x, y, num_restarts=12, key=key)
    assert restarted.log_evidence > jaxtp.fit(start, x, y).log_evidence + 50
    mean = jaxtp.condition(restarted.model, x, y).predict(x).mean
    assert np.std(mean - np.sin(12 * x)) < 0.1


def test_the_best_run_is_kept_and_the_key_chooses_the_starts():
    best = jaxtp.fit(START, X, Y)
    # With no steps each run stays at its start, and no random one matches the maximum.
    kept = jaxtp.fit(best.model, X, Y, max_steps=0, num_restarts=3)
    assert kept.log_evidence == pytest.approx(best.log_evidence)
    found = [
        jaxtp.fit(START, X, Y, max_steps=0, num_restarts=20, key=jax.random.key(seed)).log_evidence
        for seed in (0, 0, 1)
    ]
    assert found[0] == found[1] != found[2]


def test_fixed_parameters_subsets_and_honesty():
    held = jaxtp.fit(START, X, Y, fixed=("noise_ratio",))
    assert held.model.prior.noise_ratio == 0.1 and held.model.prior.a != 3
    short = jaxtp.fit(START, X, Y, max_steps=2)
    assert not short.converged
    part = jaxtp.fit(START, X, Y, max_rows=30)
    assert part.log_evidence == pytest.approx(jaxtp.condition(part.model, X, Y).log_evidence)
    with pytest.raises(jaxtp.JaxtpError, match="Did you mean 'noise_ratio'"):
        jaxtp.fit(START, X, Y, fixed=("noise",))


def test_noise_free_data_fitted_on_a_subset_can_be_conditioned_on_whole():
    x = np.linspace(-1, 1, 1500)
    result = jaxtp.fit(START, x, 2 * x, max_rows=15)
    assert not result.converged and jaxtp.condition(result.model, x, 2 * x).ok
    singular = jaxtp.Model(START.net, jaxtp.InverseGamma(3.0, 2.0, 1e-18))
    assert np.isfinite(jaxtp.fit(singular, x[:60], 2 * x[:60]).log_evidence)


def test_noise_free_data_run_into_failed_choleskys_and_keep_the_best():
    x = np.linspace(-1, 1, 15)
    result = jaxtp.fit(START, x, 2 * x)
    assert not result.converged and result.log_evidence > 50
    np.testing.assert_allclose(
        jaxtp.condition(result.model, x, 2 * x).predict([0.33]).mean, 0.66, 1e-4
    )
