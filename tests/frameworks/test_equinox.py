import functools
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from equinox import nn

import jaxtp
from tests.frameworks.checks import NETWORKS, VARIANCES, Checks, draw

KEY = jax.random.key(0)
RELU, RAVEL = nn.Lambda(jax.nn.relu), nn.Lambda(jnp.ravel)
linear = functools.partial(nn.Linear, key=KEY)
conv = functools.partial(nn.Conv2d, 2, 2, key=KEY)


class Own(eqx.Module):
    inner: nn.Linear

    def __call__(self, x, key=None):
        return x + self.inner(x)


class Doubled(nn.Linear):
    def __call__(self, x, key=None):
        return 2 * super().__call__(x)


OTHER_LAYERS = [
    (lambda: nn.Dropout(0.1), "no such layer"),
    (lambda: nn.Dropout(0.1, inference=True), "no such layer"),
    (lambda: nn.BatchNorm(2, "batch", mode="batch"), "no such layer"),
    (lambda: nn.PReLU(), "no such layer"),
    (lambda: nn.LayerNorm(2), "use_weight=False"),
    (lambda: nn.MaxPool2d(2, 2), "no such layer"),
    (lambda: nn.AvgPool2d(2, 2, use_ceil=True), "no such layer"),
    (lambda: nn.AvgPool2d(3, 1, padding=1), "no such layer"),
    (lambda: nn.AdaptiveAvgPool2d(2), "no such layer"),
    (lambda: conv(3, dilation=2), "dilation"),
    (lambda: conv(3, groups=2), "groups"),
    (lambda: conv(3, padding=1, padding_mode="REFLECT"), "padding_mode"),
    (lambda: conv(3, stride=2, padding=1), "padding"),
    (lambda: linear(2, 2), "takes a vector"),
    (lambda: Own(linear(2, 2)), "cannot see"),
    (lambda: Doubled(2, 2, key=KEY), "cannot see"),
]


class TestEquinox(Checks):
    name, width_axis = "equinox", 0

    def call(self, module, x):
        return jax.vmap(module)(jnp.moveaxis(x, -1, 1))

    def dense(self):
        return nn.MLP(3, 1, 4, 1, jnp.tanh, use_bias=False, key=KEY)

    def convolutional(self):
        pool = nn.AvgPool2d((2, 3), 1)
        return nn.Sequential([conv((3, 1), padding=(1, 0)), RELU, pool, RAVEL, linear(8, 1)])

    def around(self, layer):
        return nn.Sequential([conv(1), layer, RAVEL, linear(8, 1)])

    @pytest.mark.parametrize(("make", "reason"), OTHER_LAYERS)
    def test_another_layer(self, make, reason):
        self.assert_is_refused_by_name_and_position(make(), reason)


@pytest.mark.parametrize("options", [{}, {"scan": True}])
def test_an_mlp(options):
    if options and "scan" not in nn.MLP.__annotations__:
        pytest.skip("This Equinox has no scan.")
    module = nn.MLP("scalar", "scalar", 7, 3, use_final_bias=False, key=KEY, **options)
    net, width = jaxtp.from_equinox(module, weight_var=[1, 2, 3, 4], bias_var="gamma(2, 2)")
    expected = jaxtp.MLP(
        3, "relu", [1, 2, 3], 3 * ["gamma(2, 2)"], readout_weight_var=4, readout_bias_var=0
    )
    assert (repr(net), width) == (repr(expected), 7)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: nn.MLP(1, 3, 4, 1, final_activation=jax.nn.sigmoid, key=KEY), "final_act.*likel"),
        (lambda: [linear(1, 2), nn.Sequential([RELU, RELU]), linear(2, 1)], r"2\.2 .*not Gaussian"),
        (lambda: [conv(1), RELU, RAVEL, linear(7, 1)], "takes 7 inputs"),
        (lambda: [lambda x: x / 255, linear(1, 2), linear(2, 1)], "Apply it to the data"),
        (lambda: [conv(1), RELU, conv(1)], "it is the readout"),
        (lambda: nn.MLP(1, 1, 4, 0, key=KEY), "no hidden layer"),
        (lambda: Own(linear(2, 2)), "Own is not .* list"),
    ],
)
def test_a_module_that_is_no_network_is_refused(make, reason):
    with pytest.raises(jaxtp.JaxtpError, match=reason):
        jaxtp.from_equinox(make(), **VARIANCES)


def test_a_written_module_has_a_gradient():
    net, weights, x = draw("mlp")
    module = jaxtp.to_equinox(net, weights)
    gradient = eqx.filter_jit(eqx.filter_grad(lambda own: own(x[0]).sum()))(module)
    np.testing.assert_allclose(gradient.layers[-1].bias, 1)
    assert module.layers[2].bias is None


def test_many_draws_are_refused_unless_they_are_mapped():
    net, weights, x = draw("mlp")
    many = jax.tree.map(lambda each: np.stack([each, each / 2]), weights)
    with pytest.raises(jaxtp.JaxtpError, match="holds 2 draws"):
        jaxtp.to_equinox(net, many)
    mapped = jax.jit(jax.vmap(lambda own: jax.vmap(jaxtp.to_equinox(net, own))(x)))(many)
    np.testing.assert_allclose(mapped, jaxtp.apply(net, many, x), rtol=1e-11)


def test_other_weights_are_refused():
    net, weights, _ = draw("mlp")
    with pytest.raises(jaxtp.JaxtpError, match="keep_weights=True"):
        jaxtp.to_equinox(net, None)
    with pytest.raises(jaxtp.JaxtpError, match="weights has 3 layers"):
        jaxtp.to_equinox(jaxtp.MLP(1), weights)
    with pytest.raises(jaxtp.JaxtpError, match="another network"):
        jaxtp.to_equinox(NETWORKS["strided circle"][0], weights)


def test_without_flax(monkeypatch):
    monkeypatch.delitem(sys.modules, "jaxtp.frameworks.flax_modules", raising=False)
    monkeypatch.setitem(sys.modules, "flax", None)
    with pytest.raises(jaxtp.JaxtpError, match=r"\[flax\]"):
        jaxtp.from_flax([], **VARIANCES)
