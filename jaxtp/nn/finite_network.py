"""A finite network's weights as the fold takes them, with like layers stacked."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtp._core.types import Inputs, Key, Shape, Targets
from jaxtp.nn.layers.base import Parameters, Size
from jaxtp.nn.network import Sequential, finite_stack, scaled_inputs
from jaxtp.nn.stack import PerLayer, count_entries, sample_parameters


class StackedWeights(NamedTuple):
    """The whitened weights of the hidden layers, and of the readout."""

    hidden: PerLayer[Parameters]
    readout: Parameters


class FiniteNetwork(NamedTuple):
    """A network with its sizes. With fewer widths than its depth, it ends at a hidden layer."""

    net: Sequential
    in_shape: Shape
    widths: tuple[int, ...]
    out_size: int

    def _shapes(self) -> PerLayer[list[Shape]]:
        stack = finite_stack(self.net, self.widths)
        last = stack.shape_after(self.in_shape, self.widths)
        readout = stack.readout.weight_shapes(Size(last, (self.out_size,)))
        return [*stack.weight_shapes(self.in_shape, self.widths), readout]

    def layer_shapes(self) -> list[list[Shape]]:
        """The shapes of the weights and the biases of each layer that has them, in turn."""
        *hidden, readout = self._shapes()
        each = [[[shape[1:] for shape in own]] * own[0][0] for own in hidden if own]
        return [*itertools.chain.from_iterable(each), readout]

    def count_weights(self) -> int:
        """The number of weights and biases."""
        return count_entries(self._shapes())

    def sample(self, key: Key, dtype: np.dtype) -> StackedWeights:
        """A draw from the prior."""
        *hidden, readout = sample_parameters(key, self._shapes(), dtype)
        return StackedWeights(hidden, readout)

    def stack(self, layers: tuple[Parameters, ...]) -> StackedWeights:
        """From the parameters of each layer that has them, in turn."""
        hidden: PerLayer[Parameters] = []
        for run in finite_stack(self.net, self.widths).runs:
            alike = layers[run.first : run.first + run.repeats]
            stacked = tuple(jnp.stack(parts) for parts in zip(*alike, strict=True))
            hidden += [stacked if layer.has_weights else () for layer in run.layers]
        return StackedWeights(hidden, layers[len(self.widths)])

    def forward(self, weights: StackedWeights, x: Inputs) -> Targets:
        """The readout g."""
        stack = finite_stack(self.net, self.widths)
        features = stack.features(weights.hidden, scaled_inputs(self.net, x))
        return stack.readout.apply(weights.readout, features)


def unstack(weights: StackedWeights) -> tuple[Parameters, ...]:
    """The parameters of each layer that has them, in turn."""
    hidden = [layer for stacked in weights.hidden for layer in zip(*stacked, strict=True)]
    return (*hidden, weights.readout)
