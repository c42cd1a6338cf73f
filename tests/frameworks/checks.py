"""What must hold for every library. A subclass names one, and says how its users call it."""

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxtp
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, GlobalAvgPool, LayerNorm, Residual
from jaxtp.nn.finite_network import FiniteNetwork

VARIANCES = {"weight_var": 2.0, "bias_var": 0.3}
READOUT = Dense(1.5, 0.3)
# Each with the shape of a row, and its widths.
NETWORKS = {
    "mlp": (jaxtp.MLP(2, ["erf", "relu"], [2, 3], [0.5, 0], input_scale=[1, 3]), (2,), (5, 4)),
    "residual": (
        jaxtp.Sequential(Dense(2, 1), Residual(LayerNorm(), "gelu", Dense(1, 0)), "tanh", READOUT),
        (3,),
        4,
    ),
    "images": (
        jaxtp.Sequential(
            *(Conv((2, 3), 2, 0.1, strides=(1, 2)), LayerNorm(), "relu", AvgPool(2, 1)),
            *(Conv(3, 1, 0, padding="circular"), "erf", Dense(1, 1), Flatten(), READOUT),
            input_scale=[2, 0.5],
        ),
        (5, 6, 2),
        (3, 4, 2),
    ),
    "strided circle": (
        jaxtp.Sequential(
            *(Conv(3, 2, 1, strides=2, padding="circular"), "relu"),
            *(Conv(2, 2, 1, padding="valid"), "sin", GlobalAvgPool(), READOUT),
        ),
        (8, 1),
        3,
    ),
    "no convolution": (jaxtp.Sequential(Dense(2, 1), "relu", GlobalAvgPool(), READOUT), (4, 2), 3),
    "flat images": (
        jaxtp.Sequential(Flatten(), Dense(2, 1), "relu", READOUT, input_scale=[1, 4]),
        (3, 2, 2),
        3,
    ),
}


def draw(name):
    """(net, weights, x), with two outputs."""
    net, shape, width = NETWORKS[name]
    random = np.random.default_rng(0)
    widths = tuple(np.broadcast_to(width, net.depth).tolist())
    shapes = FiniteNetwork(net, shape, widths, 2).layer_shapes()
    layers = tuple((random.normal(size=w), random.normal(size=b)) for w, b in shapes)
    return net, jaxtp.Weights(layers, np.array(1.3)), random.normal(size=(3, *shape))


class Checks:
    """`dense` and `convolutional` have one hidden layer, so the kernel holds at any width."""

    def read(self, module, **variances):
        return getattr(jaxtp, f"from_{self.name}")(module, **VARIANCES | variances)

    def write(self, net, weights):
        return getattr(jaxtp, f"to_{self.name}")(net, weights)

    @pytest.mark.parametrize("name", NETWORKS)
    def test_a_draw_gives_the_outputs_of_apply(self, name):
        net, weights, x = draw(name)
        module = self.write(net, weights)
        found = jax.jit(lambda x: self.call(module, x))(x)
        np.testing.assert_allclose(found, jaxtp.apply(net, weights, x), rtol=1e-11, atol=1e-12)

    @pytest.mark.parametrize("name", ["mlp", "residual", "no convolution"])
    def test_a_written_module_is_read_back(self, name):
        net, weights, _ = draw(name)
        found, width = self.read(
            self.write(net, weights),
            weight_var=[*net.weight_var, net.readout_weight_var],
            bias_var=[*net.bias_var, net.readout_bias_var],
        )
        assert repr(found.layers) == repr(net.layers)
        assert type(found) is type(net) and width == NETWORKS[name][2]

    def outputs_under_the_prior(self, module, x, count):
        """The module's own, with its arrays replaced by draws."""
        arrays, others = eqx.partition(module, eqx.is_array)
        random = np.random.default_rng(1)

        def drawn(path, array):
            variance = VARIANCES["weight_var"] * array.shape[self.width_axis] / array.size
            if "bias" in jax.tree_util.keystr(path):
                variance = VARIANCES["bias_var"]
            return random.normal(0, variance**0.5, (count, *array.shape))

        def outputs(arrays):
            return jax.lax.map(lambda own: self.call(eqx.combine(own, others), x), arrays)

        return np.asarray(jax.jit(outputs)(jax.tree.map_with_path(drawn, arrays)))[..., 0]

    @pytest.mark.parametrize("shape", [(3,), (3, 4, 2)])
    def test_the_kernel_is_the_covariance_of_the_modules_own_outputs(self, shape):
        module = self.dense() if len(shape) == 1 else self.convolutional()
        x = np.random.default_rng(0).normal(size=(3, *shape))
        f = self.outputs_under_the_prior(module, x, 100_000)
        products = f[:, :, None] * f[:, None]

        def misfit(**variances):
            net, _ = self.read(module, **variances)
            errors = products.std(axis=0) / len(f) ** 0.5
            return np.abs((products.mean(axis=0) - jaxtp.kernel(net, x)) / errors).max()

        assert misfit() < 4 < misfit(weight_var=2.1)

    def assert_is_refused_by_name_and_position(self, layer, reason):
        with pytest.raises(jaxtp.JaxtpError, match=reason) as caught:
            self.read(self.around(layer))
        name = getattr(layer, "__name__", type(layer).__name__)
        assert str(caught.value).startswith(f"Layer 2 ({name}), at module.layers[1]: ")

    def test_a_module_in_place_of_a_network_names_its_converter(self, key):
        module = self.dense()
        for call in (
            lambda: jaxtp.Model(module, jaxtp.Fixed(1.0, 0.1)),
            lambda: jaxtp.kernel(module, np.ones((2, 3))),
            lambda: jaxtp.Sequential(module),
            lambda: jaxtp.sample_posterior(key, module, None, None, [0.0], width=4),
            lambda: jaxtp.sweep(key, module, None, None, [0.0], widths=[4]),
        ):
            with pytest.raises(jaxtp.JaxtpError, match=f"jaxtp.from_{self.name}"):
                call()
