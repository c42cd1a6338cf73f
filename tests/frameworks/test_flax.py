import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from tests.frameworks.checks import VARIANCES, Checks, draw

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
RNGS = nnx.Rngs(0)
linear = functools.partial(nnx.Linear, kernel_init=nnx.initializers.zeros, rngs=RNGS)
conv = functools.partial(nnx.Conv, 2, 2, kernel_init=nnx.initializers.zeros, rngs=RNGS)


def flat(x):
    return x.reshape(len(x), -1)


OTHER_LAYERS = [
    (lambda: nnx.Dropout(0.1), "no such layer"),
    (lambda: nnx.BatchNorm(2, rngs=RNGS), "no such layer"),
    (lambda: nnx.LayerNorm(2, rngs=RNGS), "use_scale=False"),
    (lambda: nnx.RMSNorm(2, use_scale=False, rngs=RNGS), "no such layer"),
    (lambda: lambda x: x[:, :48], "no such layer"),
    (lambda: lambda x: x[:, -100:].mean((1, 2)), "no such layer"),
    (lambda: nnx.softmax, "no such layer"),
    (lambda: lambda x: x - x.mean(0), "no such layer"),
    (lambda: lambda x: x.reshape(-1, 1000), "to flatten"),
    (lambda: conv((3, 3), kernel_dilation=2), "kernel_dilation"),
    (lambda: conv((3, 3), strides=2, padding="CIRCULAR"), "padding"),
    (lambda: conv((3, 3), padding="REFLECT"), "padding"),
    (lambda: linear(5, 2), "takes 5 inputs"),
    (lambda: eqx.nn.Identity(), "from_equinox"),
]


class TestFlax(Checks):
    name, width_axis = "flax", -1

    def call(self, module, x):
        return module(x)

    def dense(self):
        return nnx.Sequential(linear(3, 4), nnx.gelu, linear(4, 1, use_bias=False))

    def convolutional(self):
        first = conv((2, 3), strides=(1, 2))
        return nnx.Sequential(first, nnx.relu, lambda x: x.mean((1, 2)), linear(2, 1))

    def around(self, layer):
        return nnx.Sequential(conv((1, 1)), layer, flat, linear(8, 1))

    @pytest.mark.parametrize(("make", "reason"), OTHER_LAYERS)
    def test_another_layer(self, make, reason):
        self.assert_is_refused_by_name_and_position(make(), reason)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: jnp.maximum(x, 0), "'relu'"),
        (functools.partial(nnx.leaky_relu, negative_slope=0.2), "'leaky_relu(0.2)'"),
        (lambda x: jnp.clip(x, 0, 1000), "Activation("),
        (lambda x: jnp.clip(x, -1000, 1000), "Activation("),
        (nnx.gelu, "Activation("),
        (lambda x: nnx.avg_pool(x, (2, 3), (2, 1)), "AvgPool((2, 3), strides=(2, 1))"),
        (lambda x: nnx.avg_pool(x, (28, 14), (28, 14)), "AvgPool((28, 14), strides=(28, 14))"),
        (nnx.LayerNorm(2, use_scale=False, use_bias=False, rngs=RNGS), "LayerNorm()"),
    ],
)
def test_a_function_is_known_by_what_it_does(function, expected):
    net, _ = jaxtp.from_flax([conv((3, 3)), function, flat, linear(8, 1)], **VARIANCES)
    assert repr(net.layers[1]).startswith(expected)


def test_dense_layers_on_positions_and_unequal_widths():
    layers = [linear(1, 3), nnx.tanh, flat, nnx.Sequential(linear(12, 5), nnx.relu)]
    net, width = jaxtp.from_flax([*layers, linear(5, 1), jnp.squeeze], **VARIANCES)
    labels = [each.label for each in net.layers]
    assert (labels, width) == (["Dense", "tanh", "Flatten", "Dense", "relu", "Dense"], (3, 5))


def test_a_written_module_has_a_gradient():
    net, weights, x = draw("mlp")
    gradient = nnx.jit(nnx.grad(lambda own: own(x).sum()))(jaxtp.to_flax(net, weights))
    np.testing.assert_allclose(gradient["layers"][4]["bias"][...], 3)


def test_the_other_converter_names_this_one():
    with pytest.raises(jaxtp.JaxtpError, match="Use from_flax"):
        jaxtp.from_equinox(nnx.Sequential(), **VARIANCES)


def test_shared_weights_are_refused():
    shared = linear(4, 4)
    layers = [linear(1, 4), nnx.relu, shared, nnx.relu, shared, nnx.relu, linear(4, 1)]
    with pytest.raises(jaxtp.JaxtpError, match=r"Layer 5 .* shares its weights"):
        jaxtp.from_flax(layers, **VARIANCES)
