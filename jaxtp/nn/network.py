"""What a network is, the fully connected one, and how either is laid out for the fold."""

import abc
import functools
import itertools
import math
import typing
from collections.abc import Hashable, Iterator, Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_parameter
from jaxtp._core.display import with_numbers
from jaxtp._core.errors import JaxtpError
from jaxtp._core.memory import require_memory
from jaxtp._core.options.limits import MAX_DEPTH
from jaxtp._core.precision import namespace
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, Inputs, Scalar, Shape
from jaxtp.nn.activations import Activation, ActivationLike, as_activation
from jaxtp.nn.architecture import Layers, Plan
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.residual import Fork, Join
from jaxtp.nn.stack import Run, Stack

_BLANK = Dense(1.0, 1.0).with_variances(None, None)
_POOLED_COPIES = 12


class Network(eqx.Module):
    """A network with Gaussian weights, described without a width: an `MLP` or a `Sequential`."""

    depth: eqx.AbstractVar[int]
    activation: eqx.AbstractVar[tuple[Activation, ...]]
    weight_var: eqx.AbstractVar[Float[Array, "*depth"]]
    bias_var: eqx.AbstractVar[Float[Array, "*depth"]]
    readout_weight_var: eqx.AbstractVar[Scalar]
    readout_bias_var: eqx.AbstractVar[Scalar]
    input_scale: eqx.AbstractVar[Float[Array, "*features"]]

    @abc.abstractmethod
    def _planned(self) -> Plan:
        """Its layers."""

    @abc.abstractmethod
    def _check_shapes(self, shape: Shape, widths: Sequence[int] | None) -> None:
        """Refuse a shape of one row, or finite widths, that its layers cannot take."""

    @abc.abstractmethod
    def _up_to(self, depth: int) -> "Network":
        """Its first `depth` hidden layers, with the next as the readout."""


class MLP(Network):
    """A fully connected network with Gaussian weights. The same one serves every width.

    `activation`, `weight_var` and `bias_var` each take one value, or one per hidden layer.

    Args:
        depth: The number of hidden layers. By default the length of those lists, or 1.
        activation: A name, a function, `leaky_relu(slope)` or an `Activation`.
        weight_var: Hidden weights are N(0, weight_var / fan_in).
        bias_var: Hidden biases are N(0, bias_var).
        readout_weight_var: Readout weights are N(0, σ² readout_weight_var / fan_in).
        readout_bias_var: The readout bias is N(0, σ² readout_bias_var).
        input_scale: Multiplies the inputs: one value, or one per feature.

    Example:
        ```python
        jaxtp.MLP(depth=2, activation=["relu", "erf"], weight_var=2.0, bias_var=[0.1, 0.5])
        ```
    """

    depth: int = eqx.field(static=True)
    activation: tuple[Activation, ...] = eqx.field(static=True)
    weight_var: Float[Array, "*depth"]
    bias_var: Float[Array, "*depth"]
    readout_weight_var: Scalar
    readout_bias_var: Scalar
    input_scale: Float[Array, "*features"]

    def __init__(
        self,
        depth: int | None = None,
        activation: ActivationLike | Sequence[ActivationLike] = "erf",
        weight_var: ArrayLike = 1.0,
        bias_var: ArrayLike = 1.0,
        *,
        readout_weight_var: ArrayLike = 1.0,
        readout_bias_var: ArrayLike = 1.0,
        input_scale: ArrayLike = 1.0,
    ) -> None:
        self.weight_var = as_parameter(weight_var, "weight_var", vector=True)
        self.bias_var = as_parameter(bias_var, "bias_var", vector=True)
        self.readout_weight_var = as_parameter(readout_weight_var, "readout_weight_var")
        self.readout_bias_var = as_parameter(readout_bias_var, "readout_bias_var")
        self.input_scale = as_parameter(input_scale, "input_scale", vector=True)

        lengths = {}
        if isinstance(activation, list | tuple | np.ndarray):
            lengths["activation"] = len(activation)
        for name, values in [("weight_var", self.weight_var), ("bias_var", self.bias_var)]:
            if values.ndim:
                lengths[name] = len(values)
        implied = next(iter(lengths.values()), 1)
        self.depth = as_count(implied if depth is None else depth, "depth", most=MAX_DEPTH)
        for name, length in lengths.items():
            if length != self.depth:
                raise JaxtpError(
                    f"{name} has {length} entries, but there are {self.depth} hidden layers. "
                    "Give one value, or one per hidden layer."
                )
        if isinstance(activation, list | tuple | np.ndarray):
            self.activation = tuple(map(as_activation, activation))
        else:
            self.activation = (as_activation(activation),) * self.depth  # type: ignore[arg-type]

    def __repr__(self) -> str:
        alike = len(set(self.activation)) == 1
        return with_numbers(self, activation=self.activation[0] if alike else self.activation)

    def _planned(self) -> Plan:
        return Plan((), tuple(map(_plain_layer, self.activation)))

    def _check_shapes(self, shape: Shape, widths: Sequence[int] | None) -> None:
        if len(shape) > 1:
            raise JaxtpError(
                "An MLP's inputs must have shape (rows,) or (rows, features), but each row has "
                f"shape {shape}. Reshape them, or use a Sequential for sequences and images: "
                "in a settings file, list its layers in [model]."
            )

    def _up_to(self, depth: int) -> "MLP":
        weight_var = np.broadcast_to(self.weight_var, self.depth)
        bias_var = np.broadcast_to(self.bias_var, self.depth)
        return MLP(
            depth,
            self.activation[:depth],
            weight_var[:depth],
            bias_var[:depth],
            readout_weight_var=weight_var[depth],
            readout_bias_var=bias_var[depth],
            input_scale=self.input_scale,
        )


@functools.lru_cache(maxsize=256)  # Like layers are then one object, and quick to compare.
def _plain_layer(activation: Activation) -> Layers:
    return _BLANK, Elementwise(activation)


def _repeats_well(layers: Layers) -> bool:
    """Whether the fold carries the same shapes out of this hidden layer as into it."""
    kinds = [type(layer) for layer in layers]
    return all(layer.keeps_shape for layer in layers) and kinds.count(Fork) == kinds.count(Join)


def _stack(net: Network, depth: int, sizes: Sequence[int] | None) -> Stack:
    """The first `depth` hidden layers in runs, and the layer after them."""
    # Stay in NumPy outside transforms, so that asking for shapes or costs compiles nothing.
    xp = namespace(net)
    weight_var = xp.broadcast_to(net.weight_var, (net.depth,))
    bias_var = xp.broadcast_to(net.bias_var, (net.depth,))
    ahead, hidden = net._planned()

    def kind(number: int) -> Hashable:
        if not _repeats_well(hidden[number]):
            return number
        if sizes is None:
            return hidden[number]
        # The first layer is like no other, since it takes the inputs. Nor is one after `Flatten`.
        if number == 0 or not all(layer.keeps_shape for layer in hidden[number - 1]):
            return number
        return hidden[number], sizes[number - 1], sizes[number]

    def filled(number: int, chosen: int | slice) -> Affine:
        blank = hidden[number][0]
        assert isinstance(blank, Affine)
        return blank.with_variances(weight_var[chosen], bias_var[chosen])

    runs, first = [Run(ahead, 0, 1)] if ahead else [], 0
    for _, alike in itertools.groupby(range(depth), kind):
        last = first + len(list(alike))
        layers = filled(first, slice(first, last)), *hidden[first][1:]
        runs.append(Run(layers, first, last - first))
        first = last
    if depth < net.depth:
        return Stack(tuple(runs), typing.cast(Dense, filled(depth, depth)))
    return Stack(tuple(runs), _BLANK.with_variances(net.readout_weight_var, net.readout_bias_var))


def limit_stack(net: Network, depth: int) -> Stack:
    """The first `depth` hidden layers at infinite width."""
    return _stack(net, depth, None)


def finite_stack(net: Network, widths: tuple[int, ...] | Array) -> Stack:
    """The first `len(widths)` hidden layers, in runs whose neurons have the same shapes.

    Widths in an array may be traced, so they decide no shape and part no run.
    """
    return _stack(net, len(widths), widths if isinstance(widths, tuple) else (0,) * len(widths))


def single_layers(net: Network) -> Iterator[Layer]:
    """Each layer but the readout on its own, for work on the host."""
    for run in limit_stack(net, net.depth).runs:
        for index in range(run.repeats):
            yield from take_rows(run.layers, index)


def up_to_layer(net: Network, layer: int) -> Network:
    """The network whose readout is this hidden layer, counting from 1."""
    return net._up_to(count_activations(net, layer))


def scaled_inputs(net: Network, x: Inputs) -> Inputs:
    """What the first layer sees."""
    return x * net.input_scale


def check_shape(net: Network, shape: Shape, widths: Sequence[int] | None = None) -> None:
    """Refuse inputs whose rows have a shape, or finite `widths`, that do not suit the network."""
    if not 1 <= len(shape) <= 3:
        raise JaxtpError(
            "One row must have shape (features,), (length, channels) or (height, width, channels), "
            f"got {shape}."
        )
    net._check_shapes(shape, widths)
    if np.ndim(net.input_scale) and len(net.input_scale) != shape[-1]:
        raise JaxtpError(
            f"input_scale has {len(net.input_scale)} entries, but the inputs have {shape[-1]} on "
            "their last axis. Give one value, or one per feature."
        )


def check_features(net: Network, x: Inputs) -> None:
    """Refuse inputs that do not suit the network, or whose limit does not fit in memory."""
    check_shape(net, x.shape[1:])
    if x.ndim > 2 and limit_stack(net, net.depth).is_crossed:
        positions = math.prod(x.shape[1:-1])
        require_memory(
            _POOLED_COPIES * positions**2 * x.dtype.itemsize,
            f"Pooling over {positions:,} positions, which takes the covariance of every two,",
            "Use smaller inputs, or Flatten() with strides in place of the pools.",
        )


def check_net(net: object) -> None:
    """Refuse anything but an `MLP` or a `Sequential`."""
    if not isinstance(net, Network):
        hint = " Pass model.net." if isinstance(getattr(net, "net", None), Network) else ""
        raise JaxtpError(
            f"net must be a jaxtp.MLP or a jaxtp.Sequential, got {type(net).__name__}.{hint}"
        )


def count_activations(net: Network, layer: int | None, vectors_only: bool = True) -> int:
    """How many hidden layers come before number `layer` (from 1), or the readout (`None`)."""
    if layer is None:
        return net.depth
    if as_count(layer, "layer") > net.depth:
        raise JaxtpError(f"layer must be from 1 to {net.depth}, or None for the readout: {layer}.")
    if vectors_only and net._planned().hidden[layer - 1][0].needs_positions:
        raise JaxtpError(
            f"Hidden layer {layer} has positions, so it has no one covariance between two rows. "
            "Choose a layer after Flatten or GlobalAvgPool, or end a network with those."
        )
    return int(layer) - 1
