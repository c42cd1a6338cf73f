"""A network of any layers, described without a width, and how it is laid out for the fold."""

import itertools
import math
import typing
from collections.abc import Hashable, Iterator, Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxtp._core.checks import as_count
from jaxtp._core.display import numbers_of
from jaxtp._core.errors import JaxtpError
from jaxtp._core.memory import require_memory
from jaxtp._core.precision import namespace
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, Inputs, Scalar, Shape
from jaxtp._distributions.uncertain import (
    Setting,
    as_setting,
    described,
    refuse_priors,
    stacked,
    unstacked,
)
from jaxtp.nn.activations import Activation
from jaxtp.nn.architecture import Architecture, Layers, check_shapes, listed
from jaxtp.nn.foreign import converter_hint
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.residual import Fork, Join, Part, PartLike, Residual, as_parts
from jaxtp.nn.stack import Repeated, Stack

_BLANK = Dense(1.0, 1.0).with_variances(None, None)
_POOLED_COPIES = 12
SETTINGS = ("weight_var", "bias_var", "readout_weight_var", "readout_bias_var", "input_scale")


class Sequential(eqx.Module):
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
    _architecture: Architecture = eqx.field(static=True, repr=False, init=False)
    weight_var: Float[Array, "*depth"]
    bias_var: Float[Array, "*depth"]
    readout_weight_var: Scalar
    readout_bias_var: Scalar
    input_scale: Float[Array, "*features"]

    def __init__(self, *layers: PartLike, input_scale: Setting = 1.0) -> None:
        parts = as_parts(layers)
        self._architecture = Architecture(parts)
        *hidden, readout = [layer for layer, _ in listed(parts) if isinstance(layer, Affine)]
        self.depth = len(hidden)
        self.activation = self._architecture.activations
        self.weight_var = stacked([layer.weight_var for layer in hidden])
        self.bias_var = stacked([layer.bias_var for layer in hidden])
        self.readout_weight_var, self.readout_bias_var = readout.weight_var, readout.bias_var
        self.input_scale = as_setting(input_scale, "input_scale", vector=True)

    @property
    def layers(self) -> tuple[Part, ...]:
        """The layers, with their variances."""

        hidden = zip(
            *(unstacked(each, self.depth) for each in (self.weight_var, self.bias_var)), strict=True
        )
        variances = itertools.chain(*hidden, (self.readout_weight_var, self.readout_bias_var))
        structure = jax.tree.structure(self._architecture.parts, is_leaf=lambda leaf: leaf is None)
        return jax.tree.unflatten(structure, variances)

    def __repr__(self) -> str:
        entries = list(map(repr, self.layers))
        if not isinstance(self.input_scale, np.ndarray) or np.any(self.input_scale != 1):
            entries.append(f"input_scale={numbers_of(self.input_scale)}")
        return f"Sequential({', '.join(entries)})"

    def _described(self) -> dict[str, object]:
        """Its arguments, as JSON values."""
        layers = [part.described() for part in self.layers]
        return {"layers": layers, "input_scale": described(self.input_scale)}

    def _check_shapes(self, shape: Shape, widths: Sequence[int] | None) -> None:
        check_shapes(self._architecture, tuple(shape), None if widths is None else tuple(widths))


def _first_parts(parts: Sequence[Part], count: int) -> Iterator[Part]:
    """Those up to the layer that has the `count`th weights. The blocks around it are undone."""
    for part in parts:
        own = sum(layer.has_weights for layer, _ in listed([part]))
        if own >= count:
            yield from _first_parts(part.layers, count) if isinstance(part, Residual) else [part]
            return
        yield part
        count -= own


def _repeats_well(layers: Layers) -> bool:
    """Whether the fold carries the same shapes out of this hidden layer as into it."""
    kinds = [type(layer) for layer in layers]
    return all(layer.keeps_shape for layer in layers) and kinds.count(Fork) == kinds.count(Join)


def _stack(net: Sequential, depth: int, sizes: Sequence[int] | None) -> Stack:
    """The first `depth` hidden layers in runs, and the layer after them."""
    # Stay in NumPy outside transforms, so that asking for shapes or costs compiles nothing.
    xp = namespace(net)
    weight_var = xp.broadcast_to(net.weight_var, (net.depth,))
    bias_var = xp.broadcast_to(net.bias_var, (net.depth,))
    ahead, hidden = net._architecture.ahead, net._architecture.hidden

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

    runs, first = [Repeated(ahead, 0, 1)] if ahead else [], 0
    for _, alike in itertools.groupby(range(depth), kind):
        last = first + len(list(alike))
        layers = filled(first, slice(first, last)), *hidden[first][1:]
        runs.append(Repeated(layers, first, last - first))
        first = last
    if depth < net.depth:
        return Stack(tuple(runs), typing.cast(Dense, filled(depth, depth)))
    return Stack(tuple(runs), _BLANK.with_variances(net.readout_weight_var, net.readout_bias_var))


def limit_stack(net: Sequential, depth: int) -> Stack:
    """The first `depth` hidden layers at infinite width."""
    return _stack(net, depth, None)


def finite_stack(net: Sequential, widths: tuple[int, ...] | Array) -> Stack:
    """The first `len(widths)` hidden layers, in runs whose neurons have the same shapes.

    Widths in an array may be traced, so they decide no shape and part no run.
    """
    return _stack(net, len(widths), widths if isinstance(widths, tuple) else (0,) * len(widths))


def single_layers(net: Sequential) -> Iterator[Layer]:
    """Each layer but the readout on its own, for work on the host."""
    for run in limit_stack(net, net.depth).runs:
        for index in range(run.repeats):
            yield from take_rows(run.layers, index)


def up_to_layer(net: Sequential, layer: int) -> Sequential:
    """The network whose readout is this hidden layer, counting from 1."""
    parts = _first_parts(net.layers, count_activations(net, layer) + 1)
    return Sequential(*parts, input_scale=net.input_scale)


def scaled_inputs(net: Sequential, x: Inputs) -> Inputs:
    """What the first layer sees."""
    return x * net.input_scale


def check_shape(net: Sequential, shape: Shape, widths: Sequence[int] | None = None) -> None:
    """Refuse inputs whose rows have a shape, or finite `widths`, that do not suit the network."""
    if not 1 <= len(shape) <= 3:
        raise JaxtpError(
            "One row must have shape (features,), (length, channels) or (height, width, channels), "
            f"got {shape}."
        )
    net._check_shapes(shape, widths)
    if net.input_scale.ndim and len(net.input_scale) != shape[-1]:
        raise JaxtpError(
            f"input_scale has {len(net.input_scale)} entries, but the inputs have {shape[-1]} on "
            "their last axis. Give one value, or one per feature."
        )


def check_features(net: Sequential, x: Inputs) -> None:
    """Refuse inputs that do not suit the network, or whose limit does not fit in memory."""
    check_shape(net, x.shape[1:])
    if x.ndim > 2 and any(each.crosses for each, _ in listed(net._architecture.parts)):
        positions = math.prod(x.shape[1:-1])
        require_memory(
            _POOLED_COPIES * positions**2 * x.dtype.itemsize,
            f"Pooling over {positions:,} positions, which takes the covariance of every two,",
            "Use smaller inputs, or Flatten() with strides in place of the pools.",
        )


def is_tied(net: Sequential) -> bool:
    """Whether a finite one's neurons are tied to earlier ones, or to each other."""
    return any(layer.ties for layer, _ in listed(net._architecture.parts))


def first_tied_layers(net: Sequential) -> tuple[int, ...]:
    """For each hidden layer, the first that residual blocks add its neurons to, or itself."""
    firsts: list[int] = []
    streams = [0]  # Those of the blocks that are open, and then the present one.
    for layer, _ in listed(net._architecture.parts):
        if layer.has_weights:
            streams[-1] = len(firsts)
            firsts.append(len(firsts))
        elif isinstance(layer, Fork):
            streams.append(streams[-1])
        elif isinstance(layer, Join):
            branch = streams.pop()
            firsts = [streams[-1] if first == branch else first for first in firsts]
    return tuple(firsts[: net.depth])


def check_net(net: object, numbers_for: str | None = None) -> None:
    """Refuse anything but an `MLP` or a `Sequential`. A function that is named takes no priors."""
    if not isinstance(net, Sequential):
        is_model = isinstance(getattr(net, "net", None), Sequential)
        hint = " Pass model.net." if is_model else converter_hint(net)
        raise JaxtpError(
            f"net must be a jaxtp.MLP or a jaxtp.Sequential, got {type(net).__name__}.{hint}"
        )
    if numbers_for is not None:
        refuse_priors(net, numbers_for)


def count_activations(net: Sequential, layer: int | None, vectors_only: bool = True) -> int:
    """How many hidden layers come before number `layer` (from 1), or the readout (`None`)."""
    if layer is None:
        return net.depth
    if as_count(layer, "layer") > net.depth:
        raise JaxtpError(f"layer must be from 1 to {net.depth}, or None for the readout: {layer}.")
    if vectors_only and net._architecture.hidden[layer - 1][0].needs_positions:
        raise JaxtpError(
            f"Hidden layer {layer} has positions, so it has no one covariance between two rows. "
            "Choose a layer after Flatten or GlobalAvgPool, or end a network with those."
        )
    return int(layer) - 1
