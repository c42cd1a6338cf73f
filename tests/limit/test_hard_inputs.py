"""Inputs that must be refused, and settings of JAX that must make no difference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp.model.laws.student import StandardT
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")


@pytest.mark.slow
def test_float32_on_years_is_refused_or_warned_of_and_the_remedy_works():
    model = jaxtp.Model(jaxtp.MLP(2, "tanh", 5, 5), jaxtp.InverseGamma(3, 2, 0.01))
    x = np.float32(2000 + np.arange(150) / 12)
    y = np.sin(x - 2000)
    with pytest.raises(jaxtp.NumericalError, match=r"Standardise x.*jax_enable_x64"):
        jaxtp.condition(model, x, y)
    with pytest.warns(jaxtp.PrecisionWarning, match="Standardise x"):
        jaxtp.condition(model, x - 1900, y).predict(x - 1900)
    x = (x - x.mean()) / x.std()
    single, double = (
        jaxtp.condition(model, x.astype(dtype), y).predict(x).std for dtype in ("f4", "f8")
    )
    np.testing.assert_allclose(single, double, rtol=0.01)


def test_masked_entries_are_refused_unless_their_rows_do_not_count():
    y = np.ma.masked_equal(np.where(np.arange(8) == 3, -999, Y), -999)
    for call in (
        lambda: jaxtp.condition(MODEL, X, y),
        lambda: jaxtp.condition(MODEL, X, list(y)),
        lambda: jaxtp.kernel(MODEL.net, y[:, None]),
        lambda: jaxtp.wasserstein(X, Y, u_weights=abs(y)),
        lambda: jaxtp.sklearn.StudentTRegressor().fit(X[:, None], y),
    ):
        with pytest.raises(jaxtp.JaxtpError, match=r"masked entry in row 3.*Drop those rows"):
            call()
    with pytest.raises(jaxtp.JaxtpError, match="row 3"):
        jaxtp.condition(MODEL, X, y, mask=np.ones(8, bool))
    masked, whole = (jaxtp.condition(MODEL, X, each, mask=~y.mask) for each in (y, Y))
    assert masked.log_evidence == whole.log_evidence


@pytest.mark.parametrize(
    "fn",
    [
        lambda z: jax.nn.relu(jax.nn.standardize(z)),
        jax.nn.softmax,
        jax.nn.glu,
        lambda z: z - z.mean(axis=0),
        lambda z: z / z.shape[-1] ** 0.5,
    ],
)
def test_an_activation_must_be_elementwise(fn):
    for build in (lambda: jaxtp.MLP(1, fn), lambda: jaxtp.Activation(fn, name="mine")):
        with pytest.raises(jaxtp.JaxtpError, match="not elementwise"):
            build()


def test_an_activation_is_checked_inside_transforms_and_may_hold_a_tracer():
    def build(slope):
        return jaxtp.MLP(1, lambda z: jnp.maximum(z, slope * z)).weight_var

    jax.eval_shape(build, 0.1)
    with pytest.raises(jaxtp.JaxtpError, match="not elementwise"):
        jax.eval_shape(lambda: jaxtp.MLP(1, jax.nn.softmax).weight_var)


def test_huge_or_missing_arguments_get_one_message(key, monkeypatch):
    monkeypatch.setenv("JAXTP_MEMORY_GB", "1")
    limit = jaxtp.condition(MODEL, X, Y)
    for call, message in [
        (lambda: jaxtp.plot.posterior(np.zeros((5, 8)), limit), "Give x_test="),
        (lambda: limit.joint(X_TEST).sample(key, 10**12), "past the limit"),
        (lambda: limit.joint(X_TEST).sample(key, 10**8), "GB of memory"),
        (lambda: jaxtp.MLP(10**12), "depth is 1,000,000,000,000, past the limit of 10,000"),
        (lambda: jaxtp.kernel(MODEL.net, X, num_samples=10**12), "past the limit"),
        (lambda: jaxtp.condition(MODEL, None, None, out_size=10**12), "past the limit"),
        (lambda: jaxtp.fit(MODEL, X, Y, num_restarts=10**12), "past the limit"),
        (lambda: jaxtp.wasserstein(X, Y, max_iterations=10**12), "past the limit"),
    ]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            call()


def test_strict_promotion_changes_nothing():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jaxtp.wasserstein([0, 1], [5, 6]).value == pytest.approx(5)
        law = jaxtp.condition(MODEL, X, Y).predict(X_TEST)
        assert law.cdf(0.0)[0] == pytest.approx(0.805, abs=1e-3)


@pytest.mark.slow
def test_every_pure_function_and_its_gradient_traces_under_strict_promotion(key):
    x, y = np.column_stack([X, X**2]), np.column_stack([Y, -Y])

    def everything(scale):
        net = jaxtp.MLP(3, ["relu", "elu", "tanh"], input_scale=scale)
        model = jaxtp.Model(net, jaxtp.InverseGamma(scale[0], 2.0, 0.1))
        limit = jaxtp.condition(model, x, y, mask=np.ones(8, bool)).update(x[:1], y[:1])
        law, joint = limit.predict(x, noisy=True), limit.joint(x[:3], noisy=True)
        weights = jaxtp.sample_weights(key, model, width=3, in_size=2, out_size=2)
        parts = [
            *(limit.log_evidence, limit.loo().std, law.cdf(y[0]), law.log_prob(y[0])),
            *(*law.interval(), joint.sample(key, 2), joint.log_prob(y[None, :3]), joint.covariance),
            *(jaxtp.apply(net, weights, x), jaxtp.log_density(model, weights, x, y)),
            *(jaxtp.kernel(net, x), jaxtp.sample_kernel(key, net, x, width=3)),
            jaxtp.wasserstein(law.mean, y, p=2).value,
        ]
        return sum(part.sum() for part in parts)

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(jax.grad(everything), np.ones(2)).shape == (2,)


def test_second_derivatives_in_the_degrees_of_freedom():
    def cdf(point):
        return StandardT(point[0]).cdf(point[1])

    point, steps = np.array([5.0, 0.7]), 1e-3 * np.eye(2)
    expected = [
        [
            cdf(point + a + b) - cdf(point + a - b) - cdf(point - a + b) + cdf(point - a - b)
            for b in steps
        ]
        for a in steps
    ]
    np.testing.assert_allclose(jax.jit(jax.hessian(cdf))(point), np.divide(expected, 4e-6), 1e-4)
