"""The fully connected network, described without a width."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._options.limits import MAX_DEPTH
from jaxtp._runtime.checks import as_count, as_parameter
from jaxtp._runtime.display import with_numbers
from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import namespace
from jaxtp._runtime.types import Array, Inputs, Scalar
from jaxtp.layers.activations import Activation, ActivationLike, as_activation
from jaxtp.layers.dense import Dense
from jaxtp.layers.elementwise import Elementwise
from jaxtp.layers.stack import Run, Stack


class MLP(eqx.Module):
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


def _stack(net: MLP, kinds: Sequence[Hashable]) -> Stack:
    """The first `len(kinds)` hidden layers, in runs of one kind, and the dense layer after them."""
    # Stay in NumPy outside transforms, so that asking for shapes or costs compiles nothing.
    xp = namespace(net)
    weight_var = xp.broadcast_to(net.weight_var, (net.depth,))
    bias_var = xp.broadcast_to(net.bias_var, (net.depth,))
    runs, first = [], 0
    for _, alike in itertools.groupby(kinds):
        last = first + len(list(alike))
        dense = Dense(weight_var[first:last], bias_var[first:last])
        runs.append(Run((dense, Elementwise(net.activation[first])), first, last - first))
        first = last
    if first < net.depth:
        return Stack(tuple(runs), Dense(weight_var[first], bias_var[first]))
    return Stack(tuple(runs), Dense(net.readout_weight_var, net.readout_bias_var))


def limit_stack(net: MLP, depth: int) -> Stack:
    """The first `depth` hidden layers at infinite width."""
    return _stack(net, net.activation[:depth])


def finite_stack(net: MLP, widths: tuple[int, ...] | Array) -> Stack:
    """The first `len(widths)` hidden layers, in runs whose neurons have the same shapes.

    Widths in an array may be traced, so they decide no shape and part no run.
    """
    sizes = widths if isinstance(widths, tuple) else (0,) * len(widths)
    fan_ins = (None, *sizes)  # The first layer is like no other, since it takes the inputs.
    return _stack(net, list(zip(net.activation, fan_ins, sizes, strict=False)))


def hidden_layers(net: MLP) -> Iterator[tuple[Dense, Activation]]:
    """Each hidden layer on its own, for work on the host."""
    weight_var = np.broadcast_to(net.weight_var, (net.depth,))
    bias_var = np.broadcast_to(net.bias_var, (net.depth,))
    for index, activation in enumerate(net.activation):
        yield Dense(weight_var[index], bias_var[index]), activation


def scaled_inputs(net: MLP, x: Inputs) -> Inputs:
    """What the first layer sees."""
    return x * net.input_scale


def check_features(net: MLP, x: Inputs) -> None:
    """Refuse inputs whose features do not match the network's input scales."""
    if np.ndim(net.input_scale) and len(net.input_scale) != x.shape[1]:
        raise JaxtpError(
            f"input_scale has {len(net.input_scale)} entries, but the inputs have shape "
            f"{x.shape}. Give one value, or one per feature."
        )


def count_activations(net: MLP, layer: int | None) -> int:
    """How many activations come before hidden layer `layer` (from 1), or the readout (`None`)."""
    if layer is None:
        return net.depth
    if as_count(layer, "layer") > net.depth:
        raise JaxtpError(f"layer must be from 1 to {net.depth}, or None for the readout: {layer}.")
    return int(layer) - 1
