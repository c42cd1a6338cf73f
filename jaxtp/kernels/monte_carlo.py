"""The kernel by Monte Carlo, for any activation: the mean over several wide random networks.

Past the first layer the weight matrices are circulant with random signs. Each neuron still has
exactly the right Gaussian law, but a layer costs n log n instead of n². The networks depend on
the key alone, so the estimate is one positive semi-definite kernel on all sets of points.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxtp._runtime.precision import Array, dot
from jaxtp.kernels.blocks import map_rows, tile
from jaxtp.kernels.recursion import scan_layers
from jaxtp.model.activations import Activation
from jaxtp.model.network import MLP, Affine, affine_stack, affines
from jaxtp.model.special import safe_sqrt
from jaxtp.model.weights import pre_activations, split_bias

_MAX_WIDTH, _SIDE = 8192, 256


class MonteCarlo:
    """The estimate, with its standard error, after the first `depth` ≥ 1 activations."""

    def __init__(self, key: Array, net: MLP, depth: int, num_samples: int) -> None:
        # Enough networks to judge the error, each wide enough that its 1/width bias is far less.
        count = max(min(max(num_samples // 128, 4), 32), math.ceil(num_samples / _MAX_WIDTH))
        self._keys = jax.random.split(key, count)
        self._width = math.ceil(num_samples / count)
        self._net, self._depth = net, depth

    def _features(self, key: Array, x: Array) -> Array:
        net, width = self._net, self._width

        def step(activation: Activation, features: Array, layer: Any) -> tuple[Array, None]:
            key, affine = layer
            row, bias, coin = jax.random.normal(key, (3, width), x.dtype)
            spectra = jnp.fft.rfft(jnp.vstack([row, features * jnp.sign(coin)]))
            mixed = jnp.fft.irfft(spectra[0] * spectra[1:], width) * safe_sqrt(
                affine.weight_var / width
            )
            return activation(mixed + safe_sqrt(affine.bias_var) * bias), None

        keys = jax.random.split(key, net.depth + 1)
        first = split_bias(jax.random.normal(keys[0], (x.shape[1] + 1, width), x.dtype))
        features = net.activation[0](pre_activations(affines(net)[0], first, x * net.input_scale))
        later = keys[1:], Affine(*(values[1:] for values in affine_stack(net)))
        return scan_layers(step, net.activation[1 : self._depth], features, later)[0]

    def _average(self, moment: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The mean and standard error over the networks, by Welford's running sums."""
        affine, count = affines(self._net)[self._depth], len(self._keys)

        @jax.checkpoint
        def add(sums: tuple[Array, Array], item: Any) -> tuple[tuple[Array, Array], None]:
            (mean, spread), (key, seen) = sums, item
            change = affine.covariance(moment(key)) - mean
            return (mean + change / seen, spread + change**2 * (1 - 1 / seen)), None

        zeros = jnp.zeros_like(jax.eval_shape(moment, self._keys[0]))
        items = self._keys, jnp.arange(1, count + 1, dtype=zeros.dtype)
        mean, spread = jax.lax.scan(add, (zeros, zeros), items)[0]
        return mean, safe_sqrt(spread / (count * (count - 1)))

    def diagonal(self, x: Array) -> tuple[Array, Array]:
        """The kernel of each row with itself."""

        def rows(x: Array) -> tuple[Array, Array]:
            return self._average(lambda key: jnp.mean(self._features(key, x) ** 2, axis=1))

        return map_rows(rows, x, _SIDE)

    def matrix(self, x1: Array, x2: Array | None) -> tuple[Array, Array]:
        """The kernel between the rows of `x1` and `x2`."""

        def block(a: Array, b: Array) -> tuple[Array, Array]:
            def moment(key: Array) -> Array:
                features = self._features(key, a if a is b else jnp.concatenate([a, b]))
                return dot(features[: len(a)], features[len(features) - len(b) :].T) / self._width

            return self._average(moment)

        return tile(block, x1, x2, _SIDE)
