"""The fully connected network, described without a width."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import Array
from jaxtp.model.activations import Activation, as_activation
from jaxtp.model.checks import as_count, as_parameter


class Affine(NamedTuple):
    """The prior of one layer: weights N(0, weight_var / fan_in) and biases N(0, bias_var)."""

    weight_var: Array
    bias_var: Array

    def covariance(self, moment: Array) -> Array:
        """The covariance of the layer's outputs, from the second moment of its inputs."""
        return self.weight_var * moment + self.bias_var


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
    weight_var: Array
    bias_var: Array
    readout_weight_var: Array
    readout_bias_var: Array
    input_scale: Array

    def __init__(
        self,
        depth: int | None = None,
        activation: Any = "erf",
        weight_var: Any = 1.0,
        bias_var: Any = 1.0,
        *,
        readout_weight_var: Any = 1.0,
        readout_bias_var: Any = 1.0,
        input_scale: Any = 1.0,
    ) -> None:
        self.weight_var = as_parameter(weight_var, "weight_var", vector=True)
        self.bias_var = as_parameter(bias_var, "bias_var", vector=True)
        self.readout_weight_var = as_parameter(readout_weight_var, "readout_weight_var")
        self.readout_bias_var = as_parameter(readout_bias_var, "readout_bias_var")
        self.input_scale = as_parameter(input_scale, "input_scale", vector=True)

        listed = isinstance(activation, list | tuple | np.ndarray)
        lengths = {"activation": len(activation)} if listed else {}
        lengths |= {n: len(v) for n in ("weight_var", "bias_var") if (v := getattr(self, n)).ndim}
        self.depth = as_count(next(iter(lengths.values()), 1) if depth is None else depth, "depth")
        for name, length in lengths.items():
            if length != self.depth:
                raise JaxtpError(
                    f"{name} has {length} entries, but there are {self.depth} hidden layers. "
                    "Give one value, or one per hidden layer."
                )
        self.activation = tuple(
            as_activation(each) for each in (activation if listed else [activation] * self.depth)
        )


def affine_stack(net: MLP) -> Affine:
    """The priors of the hidden layers and then the readout, as arrays of length depth + 1."""
    return Affine(
        jnp.append(jnp.broadcast_to(net.weight_var, net.depth), net.readout_weight_var),
        jnp.append(jnp.broadcast_to(net.bias_var, net.depth), net.readout_bias_var),
    )


def affines(net: MLP) -> list[Affine]:
    """The same, one layer at a time."""
    return [Affine(*pair) for pair in zip(*affine_stack(net), strict=True)]


def check_features(net: MLP, x: Array) -> None:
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
