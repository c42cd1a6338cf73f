import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxtp
from tests.references import POSTERIORS, problem

MODEL, X, Y, X_TEST = problem("sine")


def assert_same(first, second, points=X_TEST):
    assert first.log_evidence == pytest.approx(float(second.log_evidence), abs=1e-10)
    for name in ("df", "loc", "scale"):
        a, b = (getattr(process.predict(points), name) for process in (first, second))
        np.testing.assert_allclose(a, b, 0, 1e-10)


@pytest.mark.parametrize("name", POSTERIORS)
def test_references(name):
    model, x, y, x_test = problem(name)
    limit, expected = jaxtp.condition(model, x, y), POSTERIORS[name]["limit"]
    law, joint = limit.predict(x_test), limit.joint(x_test)
    found = {
        "log_evidence": limit.log_evidence,
        "sigma2_mean": limit.sigma2.mean,
        "mean": law.mean,
        "covariance": joint.covariance,
        "cdf_at_zero": law.cdf(0.0),
    }
    for field, value in expected.items():
        np.testing.assert_allclose(found[field], value, 0, 1e-7)
    assert law.std.shape == law.mean.shape == (len(x_test), *y.shape[1:])
    np.testing.assert_allclose(
        law.variance.reshape(len(x_test), -1)[:, -1], np.diag(joint.covariance)
    )


@pytest.mark.slow
def test_padding_updates_and_other_containers_give_the_same_process():
    whole = jaxtp.condition(MODEL, X, Y)
    x, y = (np.concatenate([v, np.full(56, np.nan)]) for v in (X, Y))
    padded = jaxtp.condition(MODEL, x, y, mask=np.arange(64) < 8)
    assert padded.predict(X_TEST).df == 14
    assert_same(padded, whole)
    np.testing.assert_allclose(padded.loo().std[:8], whole.loo().std)
    assert_same(jaxtp.condition(MODEL, None, None).update(X[:5], Y[:5]).update(X[5:], Y[5:]), whole)
    assert_same(jaxtp.condition(MODEL, pd.DataFrame({"x": X}), pd.Series(Y)), whole)
    assert_same(
        jaxtp.condition(MODEL, list(range(8)), Y.tolist()),
        jaxtp.condition(MODEL, np.arange(8.0), Y),
    )


@pytest.mark.parametrize("name", ["mixed_two_outputs", "sine_gaussian"])
def test_leave_one_out_with_known_noise_against_refitting(name):
    model, x, y, _ = problem(name)
    scale = np.append(1.0, np.linspace(0.5, 3, len(x) - 1))
    loo = jaxtp.condition(model, x, y, noise_scale=scale).loo()
    rest = jaxtp.condition(model, x[1:], y[1:], noise_scale=scale[1:]).predict(x[:1], noisy=True)
    np.testing.assert_allclose(loo.log_prob(y)[:1], rest.log_prob(y[:1]))
    np.testing.assert_allclose(loo.std[:1], rest.std)


def test_evidence_and_its_gradient_against_a_dense_formula():
    x, y = np.random.default_rng(0).normal(size=(2, 310))
    scale = np.linspace(1, 2, 310)

    def dense(model):
        covariance = jaxtp.kernel(model.net, x) + np.diag(model.prior.noise_ratio * scale)
        a, b = model.prior.a, model.prior.b
        return stats.multivariate_t(np.zeros(310), b / a * covariance, df=2 * a).logpdf(y)

    value, gradient = jax.jit(
        jax.value_and_grad(lambda m: jaxtp.condition(m, x, y, noise_scale=scale).log_evidence)
    )(MODEL)
    assert value == pytest.approx(dense(MODEL), rel=1e-11)
    ahead, behind = (dense(jax.tree.map(lambda v, s=s: v + s, MODEL)) for s in (1e-6, -1e-6))
    assert sum(map(np.sum, jax.tree.leaves(gradient))) == pytest.approx(
        (ahead - behind) / 2e-6, rel=1e-5
    )


@pytest.mark.slow
def test_a_monte_carlo_kernel_is_one_kernel_for_all_points(key):
    sampled = jaxtp.condition(MODEL, X, Y, kernel_method="monte_carlo", key=key)
    law, exact = sampled.predict(X_TEST), jaxtp.condition(MODEL, X, Y).predict(X_TEST)
    k = np.asarray(jaxtp.kernel(MODEL.net, np.append(X, X_TEST), method="monte_carlo", key=key))
    np.testing.assert_allclose(
        law.mean, k[8:, :8] @ np.linalg.solve(k[:8, :8] + 0.1 * np.eye(8), Y)
    )
    np.testing.assert_allclose(np.diag(sampled.joint(X_TEST).covariance), law.variance)
    assert 0 < np.abs(law.mean - exact.mean).max() < 0.03


def prior_with(a, b, points):
    model = jaxtp.Model(jaxtp.MLP(1, "identity", 1.0, 0.0), jaxtp.InverseGamma(a, b))
    return jaxtp.condition(model, None, None).joint(points)


def test_scale_is_not_the_standard_deviation_and_moments_may_not_exist():
    law = prior_with(2.5, 5.0, [0.0]).marginals
    assert (law.df, law.scale[0] ** 2, law.variance[0]) == pytest.approx((5, 2, 10 / 3))
    np.testing.assert_allclose(np.ravel(law.interval(0.9)), stats.t(5, scale=2**0.5).interval(0.9))
    assert np.isposinf(prior_with(0.8, 1.0, [0.0]).marginals.variance).all()
    assert np.isnan(prior_with(0.4, 1.0, [0.0]).marginals.mean).all()


def test_joint_draws_share_one_scale(key):
    joint = prior_with(2.0, 2.0, [0.0, 1.0])
    white = np.linalg.solve(np.linalg.cholesky(joint.scale_matrix), joint.sample(key, 20_000).T)
    assert stats.kstest((white**2).mean(0), stats.f(2, 4).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_joint_density_noise_and_numpyro(key):
    model, x, y, x_test = problem("mixed_two_outputs")
    limit = jaxtp.condition(model, x, y)
    joint = limit.joint(x_test, noisy=True)
    values = np.asarray(joint.sample(key, 3))
    law = stats.multivariate_t(
        joint.loc.ravel(), np.kron(joint.scale_matrix, np.eye(2)), df=float(joint.df)
    )
    np.testing.assert_allclose(joint.log_prob(values), law.logpdf(values.reshape(3, -1)))
    np.testing.assert_allclose(
        joint.to_numpyro().log_prob(values.reshape(3, -1)), joint.log_prob(values)
    )
    extra = limit.predict(x_test, noisy=True).variance - limit.predict(x_test).variance
    np.testing.assert_allclose(extra, 0.3 * limit.sigma2.mean)


def test_many_test_points_do_not_depend_on_the_blocks():
    limit, many = jaxtp.condition(MODEL, X, Y), np.tile(X_TEST, 2500)[:-1]
    np.testing.assert_allclose(
        limit.predict(many).std, np.tile(limit.predict(X_TEST).std, 2500)[:-1]
    )


def test_repeated_rows_need_noise():
    x, y = [1, 1, 2], [0.3, 0.5, 1.0]
    assert jaxtp.condition(MODEL, x, y).ok
    with pytest.raises(jaxtp.NumericalError, match=r"Rows 0 and 1 .* repeated"):
        jaxtp.condition(jaxtp.Model(MODEL.net, jaxtp.Fixed(1.0, 0.0)), x, y)


@pytest.mark.slow
def test_an_ill_conditioned_problem_is_answered_or_refused():
    model = jaxtp.Model(jaxtp.MLP(3, "relu", 2.0, 0.1), jaxtp.Fixed(1.0, 1e-8))
    x = np.linspace(-40, 40, 400)
    np.testing.assert_allclose(
        jaxtp.condition(model, x, np.abs(x)).predict(x).mean, np.abs(x), 0, 1e-3
    )
    with jax.enable_x64(False):
        with pytest.raises(jaxtp.NumericalError, match=r"Raise the noise.*float64"):
            jaxtp.condition(model, x, np.abs(x))
        assert not jax.jit(jaxtp.condition)(model, x, jnp.abs(x)).ok


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, np.nan, 1], [1, 2, 3], "x has NaN or infinity in row 1"),
        ([0, 1, 2], [1, 2, np.inf], "y has NaN or infinity in row 2"),
        ([0, 1, 2], [1, 2], "x has 3 rows but y has 2"),
        ([0, 1], None, "y is None"),
        (np.zeros(150_000), np.zeros(150_000), "150,000 training rows would need about 540.0 GB"),
    ],
)
def test_bad_data_are_named_before_anything_compiles(x, y, message, compilations, monkeypatch):
    monkeypatch.setenv("JAXTP_MEMORY_GB", "24")
    before = compilations()
    with pytest.raises(jaxtp.JaxtpError, match=message):
        jaxtp.condition(MODEL, x, y)
    assert compilations() == before


@pytest.mark.parametrize("shape", [(3,), (4, 2)])
def test_test_points_of_the_wrong_shape(shape):
    limit = jaxtp.condition(MODEL, np.eye(5, 3), np.ones(5))
    with pytest.raises(jaxtp.JaxtpError, match=rf"\({shape[0]},.*\(5, 3\)"):
        limit.predict(np.ones(shape))


def test_theorem_conditions():
    epsilon = 0.1 / np.linalg.norm(jaxtp.kernel(MODEL.net, X), 2)
    result = jaxtp.theorem_conditions(MODEL, X, Y)
    assert result.min_b == pytest.approx((1 + (epsilon + 2) / (2 * epsilon + 2)) * (Y @ Y) / 0.1)
    verdicts = [
        jaxtp.theorem_conditions(
            jaxtp.Model(MODEL.net, jaxtp.InverseGamma(a, b * result.min_b, 0.1)), X, Y
        ).holds
        for a, b in [(3, 1.01), (3, 0.99), (0.5, 1.01)]
    ]
    assert verdicts == [True, False, False]


def test_known_noise_at_test_points_is_that_of_a_training_row():
    model, x, y, _ = problem("sine")
    scale = 1 + np.arange(len(x))
    expected = jaxtp.condition(model, x, y, noise_scale=scale).log_evidence
    first = jaxtp.condition(model, x[:-3], y[:-3], noise_scale=scale[:-3])
    joint = first.joint(x[-3:], noise_scale=scale[-3:])
    np.testing.assert_allclose(first.log_evidence + joint.log_prob(y[-3:]), expected)
    np.testing.assert_allclose(
        first.predict(x[-3:], noise_scale=scale[-3:]).std, joint.marginals.std
    )
    with pytest.raises(jaxtp.JaxtpError, match=r"noise_scale must have shape \(3,\)"):
        first.predict(x[-3:], noise_scale=scale)
