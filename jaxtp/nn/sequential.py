"""A network of any layers, described without a width."""

from collections.abc import Iterator, Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_parameter
from jaxtp._core.display import numbers_of
from jaxtp._core.errors import check_limit
from jaxtp._core.options.limits import MAX_DEPTH
from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Scalar, Shape
from jaxtp.nn.activations import Activation
from jaxtp.nn.architecture import Plan, check_shapes, listed, plan_of
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.residual import Part, PartLike, Residual, as_parts
from jaxtp.nn.network import Network


class Sequential(Network):
    """A network of these layers in turn. It goes wherever an `MLP` does.

    The last layer is a `Dense`, the readout, whose variances are multiplied by σ². Each other
    `Dense` or `Conv` is a hidden layer, and has a width.

    Args:
        *layers: Those of `jaxtp.layers`, and activations as `MLP` takes them.
        input_scale: Multiplies the inputs: one value, or one per feature or channel.

    Attributes:
        depth: The number of hidden layers.
        activation: That of each hidden layer: `identity` where it has none.
        weight_var: That of each hidden layer. With `bias_var`, `readout_weight_var`,
            `readout_bias_var` and `input_scale`, it is what `grad` and `fit` see, as in an `MLP`.

    Example:
        ```python
        from jaxtp.layers import Conv, Dense, GlobalAvgPool

        convolutional = jaxtp.Sequential(Conv(3, 2.0, 0.1), "relu", GlobalAvgPool(), Dense(1, 1))
        jaxtp.kernel(convolutional, np.ones((5, 8, 8, 1)))
        ```
    """

    depth: int = eqx.field(static=True)
    activation: tuple[Activation, ...] = eqx.field(static=True)
    _parts: tuple[Part, ...] = eqx.field(static=True)  # Their variances are blank.
    _plan: Plan = eqx.field(static=True)
    weight_var: Float[Array, " depth"]
    bias_var: Float[Array, " depth"]
    readout_weight_var: Scalar
    readout_bias_var: Scalar
    input_scale: Float[Array, "*features"]

    def __init__(self, *layers: PartLike, input_scale: ArrayLike = 1.0) -> None:
        parts = as_parts(layers)
        affine = [layer for layer, _ in listed(parts) if isinstance(layer, Affine)]
        check_limit(len(affine) - 1, MAX_DEPTH, "The number of hidden layers")
        self._plan = plan_of(parts)
        self._parts = jax.tree.map(lambda _: None, parts)
        *hidden, readout = affine
        self.depth = len(hidden)
        planned = [layer for layers in self._plan.hidden for layer in layers]
        self.activation = tuple(
            each.activation for each in planned if isinstance(each, Elementwise)
        )
        xp = namespace(hidden)
        self.weight_var = xp.stack([layer.weight_var for layer in hidden])
        self.bias_var = xp.stack([layer.bias_var for layer in hidden])
        self.readout_weight_var, self.readout_bias_var = readout.weight_var, readout.bias_var
        self.input_scale = as_parameter(input_scale, "input_scale", vector=True)

    @property
    def layers(self) -> tuple[Part, ...]:
        """The layers, with their variances."""

        def variances() -> Iterator[Scalar]:
            xp = namespace(self)
            hidden = [
                xp.broadcast_to(each, (self.depth,)) for each in (self.weight_var, self.bias_var)
            ]
            for number in range(self.depth):
                yield from (each[number, ...] for each in hidden)
            yield from (self.readout_weight_var, self.readout_bias_var)

        structure = jax.tree.structure(self._parts, is_leaf=lambda leaf: leaf is None)
        return jax.tree.unflatten(structure, variances())

    def __repr__(self) -> str:
        entries = list(map(repr, self.layers))
        if not isinstance(self.input_scale, np.ndarray) or np.any(self.input_scale != 1):
            entries.append(f"input_scale={numbers_of(self.input_scale)}")
        return f"Sequential({', '.join(entries)})"

    def _planned(self) -> Plan:
        return self._plan

    def _check_shapes(self, shape: Shape, widths: Sequence[int] | None) -> None:
        check_shapes(self._parts, tuple(shape), None if widths is None else tuple(widths))

    def _up_to(self, depth: int) -> "Sequential":
        return Sequential(*_first_parts(self.layers, depth + 1), input_scale=self.input_scale)


def _first_parts(parts: Sequence[Part], count: int) -> Iterator[Part]:
    """Those up to the layer that has the `count`th weights. The blocks around it are undone."""
    for part in parts:
        own = sum(isinstance(layer, Affine) for layer, _ in listed([part]))
        if own >= count:
            yield from _first_parts(part.layers, count) if isinstance(part, Residual) else [part]
            return
        yield part
        count -= own
