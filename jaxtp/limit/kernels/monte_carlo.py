"""The kernel by Monte Carlo, for any activation: the mean over several wide random networks.

Each neuron has exactly the right Gaussian law, but a layer's need not be independent, which lets
a dense layer cost n log n instead of n². The networks depend on the key alone, so the estimate is
one positive semi-definite kernel on all sets of points.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Inputs, Key
from jaxtp._numerics.running_mean import RunningMean
from jaxtp._numerics.special import safe_sqrt
from jaxtp.limit.kernels.blocks import block_side, map_rows, tile
from jaxtp.limit.kernels.recursion import Entries
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.network import Sequential, finite_stack, scaled_inputs
from jaxtp.nn.stack import Place

_MAX_WIDTH = 8192
_SIDE = 256


def _side(x: Inputs) -> int:
    return max(block_side(_SIDE) // math.prod(x.shape[1:-1]), 1)


class MonteCarlo:
    """The estimate, with its standard error, after the first `depth` ≥ 1 hidden layers."""

    def __init__(self, key: Key, net: Sequential, depth: int, num_samples: int) -> None:
        # Enough networks to judge the error, each wide enough that its 1/width bias is far less.
        count = max(min(max(num_samples // 128, 4), 32), math.ceil(num_samples / _MAX_WIDTH))
        self._keys = jax.random.split(key, (count, depth))
        self._width = math.ceil(num_samples / count)
        self._net = net
        self._stack = finite_stack(net, (self._width,) * depth)

    def _features(self, keys: Key, x: Inputs) -> Inputs:
        def step(layer: Layer, features: Inputs, place: Place) -> Inputs:
            return layer.apply_random(keys[place.number], features, self._width)

        return self._stack.carry(step, scaled_inputs(self._net, x))

    def _average(self, moment: Callable[[Key], Array]) -> Entries:
        """The mean and standard error over the networks."""

        @jax.checkpoint
        def add(running: RunningMean, keys: Key) -> tuple[RunningMean, None]:
            return running.including(self._stack.readout.covariance(moment(keys))), None

        zeros = jnp.zeros_like(jax.eval_shape(moment, self._keys[0]))
        none = jnp.zeros((), zeros.dtype)
        running, _ = jax.lax.scan(add, RunningMean(zeros, zeros, none, none), self._keys)
        mean, variance = running.result()
        return Entries(mean, safe_sqrt(variance))

    def diagonal(self, x: Inputs) -> Entries:
        """The kernel of each row with itself."""

        def rows(x: Inputs) -> Entries:
            return self._average(lambda keys: jnp.mean(self._features(keys, x) ** 2, axis=1))

        return map_rows(rows, x, _side(x))

    def matrix(self, x1: Inputs, x2: Inputs | None) -> Entries:
        """The kernel between the rows of `x1` and `x2`."""

        def block(rows: Inputs, columns: Inputs) -> Entries:
            both = rows if rows is columns else jnp.concatenate([rows, columns])

            def moment(keys: Key) -> Array:
                features = self._features(keys, both)
                of_rows, of_columns = features[: len(rows)], features[len(both) - len(columns) :]
                return dot(of_rows, of_columns.T) / features.shape[1]

            return self._average(moment)

        return tile(block, x1, x2, _side(x1))
