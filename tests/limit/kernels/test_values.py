import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import jaxtp
from jaxtp.nn.activations import as_activation
from jaxtp.nn.layers.base import Integration
from jaxtp.nn.layers.elementwise import pair_kernel
from tests.references import KERNELS, net_of

CLOSED = ["erf", "relu", "leaky_relu(0.3)", "abs", "gelu", "sin", "identity", "tanh", "sigmoid"]
PLAIN = {
    "elu": lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    "softplus": lambda z: np.logaddexp(z, 0),
    "silu": lambda z: z * special.expit(z),
}
X = np.random.default_rng(0).normal(size=(6, 3))


@pytest.mark.parametrize("entry", KERNELS, ids=lambda entry: entry["activation"][0])
def test_references(entry):
    tolerance = 1e-8 if "tanh" in entry["activation"] else 1e-10
    np.testing.assert_allclose(
        jaxtp.kernel(net_of(entry), entry["x"]), entry["kernel"], 0, tolerance
    )


def cartesian(fn, var1, var2, rho):
    """E[fn(u) fn(v)] by nested Gauss–Legendre rules, each cut at its kink."""
    nodes, weights = np.polynomial.legendre.leggauss(300)

    def rule(cut):
        cut = np.clip(cut, -10, 10)[..., None]
        z = np.concatenate([end + (cut - end) * (nodes + 1) / 2 for end in (-10, 10)], -1)
        w = np.concatenate([abs(cut - end) / 2 * weights for end in (-10, 10)], -1)
        return z, w * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    (s, ws), rest = rule(np.array(0.0)), max(np.sqrt(1 - rho**2), 1e-300)
    t, wt = rule(-rho * s / rest)
    return ws @ (fn(var1**0.5 * s) * np.sum(wt * fn(var2**0.5 * (rho * s[:, None] + rest * t)), 1))


@pytest.mark.parametrize("name", PLAIN)
def test_quadrature_against_an_independent_integral(name):
    variances = (0.01, 1.0, 25.0)
    cases = [
        (a, b, r)
        for a in variances
        for b in variances
        if a <= b
        for r in (-1, -0.9, 0, 0.5, 0.99, 1)
    ]
    var1, var2, rho = np.array(cases).T
    values = jax.jit(pair_kernel(as_activation(name), Integration()))(
        var1, var2, rho * np.sqrt(var1 * var2)
    )
    np.testing.assert_allclose(values, [cartesian(PLAIN[name], *case) for case in cases], rtol=1e-6)


def test_quadrature_shows_its_error():
    rough = jaxtp.MLP(1, lambda z: jnp.sin(6 * z), 4.0, 0.0)
    value, error = jaxtp.kernel(rough, X, return_error=True)
    true_error = np.abs(value - jaxtp.kernel(jaxtp.MLP(1, "sin", 144.0, 0.0), X)).max()
    assert 1e-6 < true_error < error.max()
    assert jaxtp.kernel(jaxtp.MLP(1, "elu"), X, return_error=True)[1].max() < 1e-7


@functools.cache
def routes(name):
    @jax.jit
    def compute(x, weight_var, bias_var):
        net = jaxtp.MLP(2, name, weight_var, bias_var)
        whole = jaxtp.kernel(net, x)
        parts = jaxtp.kernel(net, x[:2], x[1:]), jaxtp.kernel_diag(net, x)
        return whole, *parts, jaxtp.kernel(net, x, method="quadrature")

    return compute


@pytest.mark.slow
@pytest.mark.parametrize("name", CLOSED)
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.floats(0.1, 2.5), st.sampled_from([0.0, 0.1, 1.0]))
def test_properties(name, seed, weight_var, bias_var):
    x = np.random.default_rng(seed).uniform(-1.5, 1.5, (6, 3))
    x[3], x[4], x[5] = x[0], -x[0], 0
    whole, cross, diagonal, integrated = map(np.asarray, routes(name)(x, weight_var, bias_var))
    np.testing.assert_allclose(whole, whole.T, 1e-15)
    assert np.linalg.eigvalsh(whole).min() > -1e-12
    np.testing.assert_allclose(cross, whole[:2, 1:], 1e-13)
    np.testing.assert_allclose(diagonal, np.diag(whole), 1e-13)
    np.testing.assert_allclose(integrated, whole, 0, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["relu", "tanh", "elu"])
def test_monte_carlo_and_wide_networks_agree_with_the_limit(key, name):
    net = jaxtp.MLP(2, name, 2.0, 0.1)
    exact = jaxtp.kernel(net, X)
    value, error = jaxtp.kernel(net, X, method="monte_carlo", key=key, return_error=True)
    assert (np.abs(value - exact) < 4.5 * error).all()
    assert error.max() < 0.02 * exact.max()
    draw = jax.jit(jax.vmap(lambda k: jaxtp.sample_kernel(k, net, X, width=[2000, 3001])))
    sampled = draw(jax.random.split(key, 100))
    assert (np.abs(sampled.mean(0) - exact) < 4 * sampled.std(0) / 10).all()


def test_networks_of_weights_have_the_kernel_as_covariance_and_obey_neals_identity(key):
    model = jaxtp.Model(jaxtp.MLP(1, "tanh", 9.0, 4.0, readout_bias_var=0.0), jaxtp.Fixed(1, 1))
    weights = jaxtp.sample_weights(key, model, width=200_000, in_size=3)
    h = np.tanh(jaxtp.apply(model.net, weights, X, layer=1))
    k = np.asarray(jaxtp.kernel(model.net, X))
    squares = (h[:, None] - h) ** 2
    miss = (np.diag(k)[:, None] + np.diag(k) - squares.mean(-1)) / 2 - k
    assert (np.abs(miss) <= 4 * squares.std(-1) / 2 / 200_000**0.5).all()
    deep = jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 0.1), jaxtp.Fixed(1, 1))
    wide = jaxtp.sample_weights(key, deep, width=1000, in_size=3, out_size=4000)
    f = jaxtp.apply(deep.net, wide, X)
    assert (
        np.abs(f @ f.T / 4000 - jaxtp.kernel(deep.net, X)).max()
        < 4 * (2 * 1.5**2 / 4000 + 1 / 1000) ** 0.5
    )


@pytest.mark.slow
def test_monte_carlo_error_falls_as_the_root_of_the_samples_and_is_reported(key):
    net, sizes, errors = jaxtp.MLP(2, "erf", 2.0, 0.5), [256, 4096, 65_536], []
    for size in sizes:
        options = {"method": "monte_carlo", "num_samples": size, "return_error": True}
        values, se = jax.vmap(lambda k, o=options: jaxtp.kernel(net, X, key=k, **o))(
            jax.random.split(key, 40)
        )
        errors.append(np.sqrt(np.mean((values - jaxtp.kernel(net, X)) ** 2)))
        assert 1 / 1.3 < np.sqrt(np.mean(se**2)) / errors[-1] < 1.3
        assert np.linalg.eigvalsh(values).min() > -1e-12
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.06)


def test_hidden_layers_and_scales():
    net = jaxtp.MLP(2, "relu", [2.0, 3.0], [0.5, 0.1], input_scale=[1.0, 2.0, 0.0])
    scaled = X * [1, 2, 0]
    np.testing.assert_allclose(jaxtp.kernel(net, X, layer=1), 2 * scaled @ scaled.T / 3 + 0.5)
    below = jaxtp.MLP(1, "relu", 2.0, 0.5, readout_weight_var=3.0, readout_bias_var=0.1)
    np.testing.assert_allclose(jaxtp.kernel(net, X, layer=2), jaxtp.kernel(below, scaled))


def test_known_functions_take_the_fast_path_and_users_can_supply_one():
    for fn, name in [(jax.nn.relu, "relu"), (jnp.tanh, "tanh"), (jax.scipy.special.erf, "erf")]:
        assert jaxtp.MLP(1, fn).activation == jaxtp.MLP(1, name).activation
    for unknown in (jax.nn.gelu, jaxtp.Activation(jnp.square, name="erf")):
        with pytest.raises(jaxtp.JaxtpError, match="no closed form"):
            jaxtp.kernel(jaxtp.MLP(1, unknown), X, method="closed_form")
    square = jaxtp.MLP(2, jaxtp.Activation(jnp.square, kernel=lambda a, b, c: a * b + 2 * c * c))
    closed, integrated = (jaxtp.kernel(square, X, method=m) for m in ("closed_form", "quadrature"))
    np.testing.assert_allclose(closed, integrated, 1e-10)


def test_a_kernel_that_is_not_finite_is_refused():
    with pytest.raises(jaxtp.NumericalError, match="not finite"):
        jaxtp.kernel(jaxtp.MLP(1, jnp.log), X)
