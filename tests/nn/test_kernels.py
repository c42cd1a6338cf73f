"""The kernels and tangent kernels of composed networks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp import MLP, Sequential
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, GlobalAvgPool, LayerNorm, Residual
from jaxtp.limit.kernels import recursion
from tests.nn.networks import READOUT, REFERENCES, VECTORS, forward, prior_draws, reference

SLOW = pytest.mark.slow
IMAGES = np.random.default_rng(1).normal(size=(3, 4, 5, 2))
# Orders of layers that the references lack.
OTHERS = {
    "a pool before the activation": Sequential(
        *(Conv((2, 3), 2, 0.1, strides=(1, 2), padding="circular"), AvgPool(2, 1), "relu"),
        *(Dense(2, 0.1), "erf", Flatten(), READOUT),
    ),
    "a normalised block, pooled": Sequential(
        *(AvgPool((1, 2)), Conv(2, 1, 0.1), Residual(LayerNorm(), "relu", Conv(3, 1, 0))),
        *(GlobalAvgPool(), "gelu", READOUT),
    ),
    "blocks in blocks, and no activation": Sequential(
        *(Flatten(), Dense(1, 0.1), "relu"),
        Residual(Dense(2, 0.1), Residual("erf", Dense(1, 0.2))),
        *(Dense(1, 0), READOUT),
    ),
    "a run of blocks": Sequential(
        Conv(2, 1, 0.1), *[Residual("relu", Conv(2, 0.5, 0.05))] * 5, Flatten(), READOUT
    ),
}


def network(name):
    return (OTHERS[name], IMAGES) if name in OTHERS else reference(name)


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("name", REFERENCES)
def test_the_references(name, kind):
    net, x = reference(name)
    np.testing.assert_allclose(jaxtp.kernel(net, x, kind=kind), REFERENCES[name][kind], rtol=1e-9)


@pytest.mark.parametrize("name", ["conv_pool", pytest.param("conv_flatten", marks=SLOW)])
def test_blocks_two_sets_and_the_diagonal(name, monkeypatch):
    monkeypatch.setattr(recursion.Recursion, "_side", lambda *_: 2)
    (net, x), rows = reference(name), np.array([0, 1, 2, 1, 0])
    expected = np.array(REFERENCES[name]["ntk"])[rows][:, rows]
    np.testing.assert_allclose(jaxtp.kernel(net, x[rows], kind="ntk"), expected, rtol=1e-9)
    np.testing.assert_allclose(jaxtp.kernel(net, x[rows], x[:2], kind="ntk"), expected[:, :2], 1e-9)
    np.testing.assert_allclose(
        jaxtp.kernel_diag(net, x[rows], kind="ntk"), expected.diagonal(), 1e-9
    )


def miss(samples, exact):
    """The largest miss of a mean, in standard errors."""
    se = np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))
    return np.max(np.abs(np.mean(samples, axis=0) - exact) / se)


@SLOW
@pytest.mark.parametrize("name", [*REFERENCES, *OTHERS])
def test_wide_networks_have_the_kernel_and_the_tangent_kernel(key, name):
    (net, x), random = network(name), np.random.default_rng(0)
    outputs = [prior_draws(net, x, 256, 1, random, outputs=256)[0] for _ in range(60)]
    products, exact = [g @ g.T / 256 for g in outputs], jaxtp.kernel(net, x)
    assert miss(products, exact) < 4 < miss(products, 1.15 * exact)

    @jax.jit
    def tangent_kernel(key):
        model = jaxtp.Model(net, jaxtp.Fixed(1.0, 1.0))
        weights = jaxtp.sample_weights(key, model, width=256, in_size=x.shape[1:])
        slopes = jax.jacrev(lambda own: jaxtp.apply(net, weights._replace(layers=own), x))
        flat = [leaf.reshape(len(x), -1) for leaf in jax.tree.leaves(slopes(weights.layers))]
        return sum(each @ each.T for each in flat)

    products = [tangent_kernel(each) for each in jax.random.split(key, 40)]
    exact = jaxtp.kernel(net, x, kind="ntk")
    assert miss(products, exact) < 4 < miss(products, 1.2 * exact)


@pytest.mark.parametrize("name", [*OTHERS, "conv_1d_strided"])
def test_apply_is_the_plain_forward_pass(name):
    (net, x), random, layers = network(name), np.random.default_rng(0), []
    shapes = jax.eval_shape(
        lambda key: jaxtp.sample_weights(
            key, jaxtp.Model(net, jaxtp.Fixed(1, 1)), width=3, in_size=x.shape[1:], out_size=2
        ),
        jax.random.key(0),
    )
    layers = jax.tree.map(lambda leaf: random.normal(size=(4, *leaf.shape)), shapes.layers)
    remaining = iter(layers)

    def weights_of(fan_in):
        w, b = next(remaining)
        return w.reshape(4, fan_in, -1), b

    found = jaxtp.apply(net, jaxtp.Weights(layers, np.zeros(4)), x)
    np.testing.assert_allclose(found, forward(net, x, weights_of), rtol=1e-10)


@SLOW
@pytest.mark.parametrize("name", ["conv_pool", "residual", "a pool before the activation"])
def test_monte_carlo_and_sampled_kernels(key, name):
    net, x = network(name)
    exact = jaxtp.kernel(net, x)
    value, se = jaxtp.kernel(net, x, method="monte_carlo", key=key, return_error=True)
    assert np.all(np.abs(value - exact) < 4 * se) and np.all(se < 0.03 * exact)
    sampled = [jaxtp.sample_kernel(each, net, x, width=256) for each in jax.random.split(key, 50)]
    assert miss(sampled, exact) < 4 < miss(sampled, 1.15 * exact)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("conv_pool", "nngp"),
        *(pytest.param(n, "ntk", marks=SLOW) for n in ("conv_pool", "layer_norm")),
    ],
)
def test_gradients_match_differences(name, kind):
    arguments, random = reference(name), np.random.default_rng(0)
    direction = jax.tree.map(lambda leaf: leaf * random.normal(size=leaf.shape), arguments)

    @jax.jit
    @jax.value_and_grad
    def along(step):
        net, x = jax.tree.map(lambda leaf, change: leaf + step * change, arguments, direction)
        return jnp.sum(jaxtp.kernel(net, x, kind=kind) ** 2)

    np.testing.assert_allclose(along(0.0)[1], (along(1e-5)[0] - along(-1e-5)[0]) / 2e-5, rtol=1e-6)


def test_an_mlp_and_the_same_sequential_are_one_program():
    plain = MLP(4, "relu", [1.0, 2.0, 2.0, 3.0], [0.1] * 4, readout_bias_var=0.2)
    hidden = [part for var in (1, 2, 2, 3) for part in (Dense(var, 0.1), jax.nn.relu)]

    def program(net):
        def everything(net, x):
            sampled = jaxtp.sample_kernel(jax.random.key(0), net, x, width=8)
            return jaxtp.kernel(net, x), jaxtp.kernel(net, x, kind="ntk", layer=3), sampled

        return str(jax.make_jaxpr(everything)(net, VECTORS))

    assert program(plain) == program(Sequential(*hidden, READOUT))


@pytest.mark.slow
def test_the_tangent_kernel_by_quadrature_and_in_a_chaotic_network():
    net, x = reference("dense")
    found = jaxtp.kernel(net, x, kind="ntk", method="quadrature")
    np.testing.assert_allclose(found, REFERENCES["dense"]["ntk"], rtol=1e-6)
    deep, twice = MLP(150, "erf", 9.0, 0.0), VECTORS[[0, 0]]
    own = jaxtp.kernel_diag(deep, twice, kind="ntk")
    np.testing.assert_allclose(jaxtp.kernel(deep, twice, twice, kind="ntk"), own[0], rtol=1e-9)


def test_deep_residual_networks_compile_as_shallow_ones():
    def length(blocks):
        net = Sequential(Dense(1, 0), *[Residual("relu", Dense(0.1, 0))] * blocks, READOUT)
        return len(str(jax.make_jaxpr(jaxtp.kernel)(net, VECTORS)).splitlines())

    assert length(200) < 1.1 * length(10)
