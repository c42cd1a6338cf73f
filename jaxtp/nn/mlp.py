"""The fully connected network: a `Sequential` whose layers may share their variances."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxtp._core.checks import as_count
from jaxtp._core.display import with_numbers
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.limits import MAX_DEPTH
from jaxtp._core.types import Shape
from jaxtp._distributions.uncertain import Setting, as_setting, described
from jaxtp.nn.activations import Activation, ActivationLike, as_activation
from jaxtp.nn.architecture import Architecture
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.network import Sequential


@functools.lru_cache(maxsize=256)
def _dense_layers(activations: tuple[Activation, ...]) -> Architecture:
    dense = Dense(1.0, 1.0)
    hidden = [layer for activation in activations for layer in (dense, Elementwise(activation))]
    return Architecture((*hidden, dense))


class MLP(Sequential):
    """A fully connected network with Gaussian weights. The same one serves every width.

    `activation`, `weight_var` and `bias_var` each take one value, or one per hidden layer. A
    NumPyro distribution in place of a number is a prior on it.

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

    def __init__(
        self,
        depth: int | None = None,
        activation: ActivationLike | Sequence[ActivationLike] = "erf",
        weight_var: Setting = 1.0,
        bias_var: Setting = 1.0,
        *,
        readout_weight_var: Setting = 1.0,
        readout_bias_var: Setting = 1.0,
        input_scale: Setting = 1.0,
    ) -> None:
        self.weight_var = as_setting(weight_var, "weight_var", vector=True)
        self.bias_var = as_setting(bias_var, "bias_var", vector=True)
        self.readout_weight_var = as_setting(readout_weight_var, "readout_weight_var")
        self.readout_bias_var = as_setting(readout_bias_var, "readout_bias_var")
        self.input_scale = as_setting(input_scale, "input_scale", vector=True)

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
        self._architecture = _dense_layers(self.activation)

    def __repr__(self) -> str:
        alike = len(set(self.activation)) == 1
        return with_numbers(self, activation=self.activation[0] if alike else self.activation)

    def _described(self) -> dict[str, object]:
        names = [activation.name for activation in self.activation]
        fields = [each.name for each in dataclasses.fields(self) if not each.metadata.get("static")]
        numbers = {name: described(getattr(self, name)) for name in fields}
        return {"depth": self.depth, "activation": names, **numbers}

    def _check_shapes(self, shape: Shape, widths: Sequence[int] | None) -> None:
        if len(shape) > 1:
            raise JaxtpError(
                "An MLP's inputs must have shape (rows,) or (rows, features), but each row has "
                f"shape {shape}. Reshape them, or use a Sequential for sequences and images: "
                "in a settings file, list its layers in [model]."
            )
