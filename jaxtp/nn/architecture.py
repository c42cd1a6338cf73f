"""From the layers that a user lists to those of the fold, refusing a network that has no limit."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Shape
from jaxtp.nn.activations import as_activation
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.conv import Pointwise
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.normalisation import LayerNorm
from jaxtp.nn.layers.pools import AvgPool, Flatten, Uncross
from jaxtp.nn.layers.residual import Fork, Join, Part, Residual

Layers = tuple[Layer, ...]


class Plan(NamedTuple):
    """The layers ahead of any weights, and each hidden layer's. Their variances are blank."""

    ahead: Layers
    hidden: tuple[Layers, ...]


class Listed(NamedTuple):
    """A layer with its number from 1, such as `3`, or `3.2` within a residual block."""

    layer: Layer
    number: str

    def refusal(self, reason: object) -> JaxtpError:
        """An error that names it."""
        name = type(self.layer).__name__
        if isinstance(self.layer, Elementwise):
            name = self.layer.activation.name or "an activation"
        elif isinstance(self.layer, Fork | Join):
            name = "Residual"
        return JaxtpError(f"Layer {self.number} ({name}): {reason}")


def listed(parts: Sequence[Part], within: str = "") -> Iterator[Listed]:
    """Every layer in turn, with each residual block spelt out."""
    for index, part in enumerate(parts, 1):
        number = f"{within}{index}"
        if isinstance(part, Residual):
            yield Listed(Fork(), number)
            yield from listed(part.layers, f"{number}.")
            yield Listed(Join(), number)
        else:
            yield Listed(part, number)


@dataclasses.dataclass
class _Neurons:
    """What is known of the neurons that leave a layer, at infinite width.

    They are `fresh` if they are uncorrelated with the input of the branch that they are in.
    """

    wide: bool = False
    gaussian: bool = False
    fresh: bool = False


def _check_laws(layers: Sequence[Listed]) -> None:
    now, skips = _Neurons(), []
    for each in layers:
        layer = each.layer
        if layer.needs_gaussian and not now.gaussian:
            raise each.refusal(
                "its input is not Gaussian in a wide network, and jaxtp needs it to be. Put a "
                "Dense or a Conv before it."
            )
        if isinstance(layer, Affine):
            now = _Neurons(wide=True, gaussian=True, fresh=True)
        elif isinstance(layer, Elementwise | Flatten):
            now = _Neurons(now.wide)
        elif isinstance(layer, Fork):
            if not now.wide:
                raise each.refusal(
                    "its input has the data's features, so it cannot grow wide. Put a Dense or a "
                    "Conv before it."
                )
            skips.append(now)
            now = dataclasses.replace(now, fresh=False)
        elif isinstance(layer, Join):
            if not now.fresh:
                raise each.refusal(
                    "its branch is not Gaussian and uncorrelated with its input. End the branch "
                    "with a Dense or a Conv, and put an activation before that or after the block."
                )
            now = skips.pop()


def _check_ends(parts: Sequence[Part], layers: Sequence[Listed]) -> None:
    if not parts:
        raise JaxtpError("A Sequential needs layers, such as Dense(2, 0.1), 'relu', Dense(1, 1).")
    if not isinstance(parts[-1], Dense):
        raise layers[-1].refusal("the last layer is the readout, and must be a Dense.")
    if sum(isinstance(each.layer, Affine) for each in layers) < 2:
        raise layers[-1].refusal("it is the readout, and no Dense or Conv before it has a width.")


def _count_with_positions(layers: Sequence[Listed]) -> int:
    """How many of the layers take inputs that have positions. They come first."""
    ends = [index for index, each in enumerate(layers) if each.layer.ends_positions]
    count = ends[0] + 1 if ends else 0
    for each in layers[count:]:
        if each.layer.needs_positions and ends:
            raise each.refusal(f"layer {layers[ends[0]].number} has left it no positions.")
        if each.layer.needs_positions:
            raise each.refusal(
                "its outputs have positions, and the readout takes a vector. Put Flatten() or "
                "GlobalAvgPool() before the readout."
            )
    return count


def _where_to_uncross(layers: Sequence[Listed]) -> int | None:
    """The index of the layer after which no pool is to come, and no residual block is open."""
    pools = [index for index, each in enumerate(layers) if each.layer.crosses]
    if not pools or not isinstance(layers[pools[-1]].layer, AvgPool):
        return None
    outermost = layers[pools[-1]].number.partition(".")[0]
    return max(index for index, each in enumerate(layers) if each.number == outermost)


def plan_of(parts: Sequence[Part]) -> Plan:
    """The checked layers of the fold. The readout is not among them."""
    layers = list(listed(parts))
    _check_ends(parts, layers)
    _check_laws(layers)
    with_positions, uncross = _count_with_positions(layers), _where_to_uncross(layers)
    groups: list[list[Layer]] = [[]]
    for index, (layer, _) in enumerate(layers):
        is_activated = len(groups) == 1 or any(each.averages for each in groups[-1])
        if isinstance(layer, Affine | Flatten) and not is_activated:
            # A mean over neurons makes the next covariance random, with or without an activation.
            groups[-1].append(Elementwise(as_activation("identity")))
        if isinstance(layer, Affine):
            own = Pointwise() if isinstance(layer, Dense) and index < with_positions else layer
            groups.append([own.with_variances(None, None)])
        else:
            groups[-1].append(layer)
        if index == uncross:
            groups[-1].append(Uncross())
    ahead, *hidden, _ = map(tuple, groups)
    # Like layers become one object, which makes them quick to compare.
    alike: dict[Layers, Layers] = {}
    return Plan(ahead, tuple(alike.setdefault(each, each) for each in hidden))


@functools.lru_cache  # It takes as long as a small kernel.
def check_shapes(parts: tuple[Part, ...], shape: Shape, widths: tuple[int, ...] | None) -> None:
    """Refuse inputs of a shape, or finite `widths`, that do not suit these layers."""
    *layers, readout = listed(parts)
    given, skips = ("rows", *shape), []
    if len(shape) > 1 and not any(each.layer.ends_positions for each in layers):
        raise readout.refusal(
            f"the readout takes a vector, but the inputs have shape {_text(given)}. Put Flatten() "
            "or GlobalAvgPool() before it."
        )
    remaining = iter(widths or ())
    for each in layers:
        layer = each.layer
        if layer.needs_positions and len(shape) == 1:
            raise each.refusal(
                "it takes inputs of shape (rows, length, channels) or (rows, height, width, "
                f"channels), and they have shape {_text(given)}. For one channel, use x[..., None]."
            )
        try:
            width = next(remaining, 1) if isinstance(layer, Affine) else shape[-1]
            shape = layer.shape_after(shape, width)
        except JaxtpError as error:
            raise each.refusal(error) from None
        if isinstance(layer, LayerNorm) and widths and shape[-1] == 1:
            raise each.refusal("one channel alone is always made zero. Use a width of 2 or more.")
        if isinstance(layer, Fork):
            skips.append(shape)
        elif isinstance(layer, Join):
            _check_join(each, skips.pop(), shape, is_finite=bool(widths))


def _text(shape: Sequence[object]) -> str:
    return f"({', '.join(map(str, shape))})"


def _check_join(join: Listed, skip: Shape, branch: Shape, is_finite: bool) -> None:
    if skip[:-1] != branch[:-1]:
        raise join.refusal(
            f"its input has positions {skip[:-1]} and its branch gives {branch[:-1]}, so they "
            "cannot be added. Keep pools, strides and valid padding outside the block."
        )
    if is_finite and skip[-1] != branch[-1]:
        raise join.refusal(
            f"its input has width {skip[-1]} and its branch ends with width {branch[-1]}, so they "
            "cannot be added. Give the branch's last layer the width of the input."
        )
