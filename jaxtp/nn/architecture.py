"""From the layers that a user lists to those of the fold, refusing a network that has no limit."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from jaxtp._core.errors import JaxtpError, check_limit
from jaxtp._core.options.limits import MAX_DEPTH
from jaxtp._core.trees import Tree
from jaxtp._core.types import Shape
from jaxtp._distributions.uncertain import is_uncertain
from jaxtp.nn.activations import as_activation
from jaxtp.nn.layers.base import Layer, WideLaw
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.pools import Uncross
from jaxtp.nn.layers.residual import Fork, Join, Part, Residual

Layers = tuple[Layer, ...]


class Listed(NamedTuple):
    """A layer with its number from 1, such as `3`, or `3.2` within a residual block."""

    layer: Layer
    number: str

    def refusal(self, reason: object) -> JaxtpError:
        """An error that names it."""
        return JaxtpError(f"Layer {self.number} ({self.layer.label}): {reason}")

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Turn a refusal within into one that names it."""
        try:
            yield
        except JaxtpError as error:
            raise self.refusal(error) from None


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


def _check_limit_exists(parts: Sequence[Part], layers: Sequence[Listed]) -> None:
    if not parts:
        raise JaxtpError("A Sequential needs layers, such as Dense(2, 0.1), 'relu', Dense(1, 1).")
    if not isinstance(parts[-1], Dense):
        raise layers[-1].refusal("the last layer is the readout, and must be a Dense.")
    depth = sum(each.layer.has_weights for each in layers) - 1
    if not depth:
        raise layers[-1].refusal("it is the readout, and no Dense or Conv before it has a width.")
    check_limit(depth, MAX_DEPTH, "The number of hidden layers")
    law = WideLaw()
    for each in layers:
        with each.named_in_errors():
            law = each.layer.law_after(law)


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
    pools = [each for each in layers if each.layer.crosses]
    if not pools or pools[-1].layer.ends_positions:
        return None
    outermost = pools[-1].number.partition(".")[0]
    return max(index for index, each in enumerate(layers) if each.number == outermost)


def _grouped(layers: Sequence[Listed]) -> list[Layers]:
    """Those ahead of any weights, then each hidden layer's, and last the readout."""
    with_positions, uncross = _count_with_positions(layers), _where_to_uncross(layers)
    groups: list[list[Layer]] = [[]]
    for index, (layer, _) in enumerate(layers):
        has_averaged = len(groups) == 1 or any(each.averages for each in groups[-1])
        if layer.needs_average and not has_averaged:
            # A mean over neurons makes the next covariance random, with or without an activation.
            groups[-1].append(Elementwise(as_activation("identity")))
        if layer.has_weights:
            groups.append([])
        groups[-1].append(_blank(layer.on_positions()) if index < with_positions else layer)
        if index == uncross:
            groups[-1].append(Uncross())
    return list(map(tuple, groups))


def _blank(layers: Tree) -> Tree:
    return jax.tree.map(lambda _: None, layers, is_leaf=is_uncertain)


class Architecture:
    """A network's layers, checked and with their variances blank. It is quick to compare.

    Attributes:
        parts: As the user listed them.
        ahead: The fold's layers ahead of any weights.
        hidden: The fold's layers of each hidden layer. The readout is not among them.
        activations: That of each hidden layer.
    """

    def __init__(self, parts: tuple[Part, ...]) -> None:
        self.parts = _blank(parts)
        self._listed = list(listed(self.parts))
        _check_limit_exists(parts, self._listed)
        self.ahead, *hidden, _ = _grouped(self._listed)
        # Like layers become one object, which makes them quick to compare.
        alike: dict[Layers, Layers] = {}
        self.hidden = tuple(alike.setdefault(each, each) for each in hidden)
        self.activations = tuple(
            layer.activation for each in hidden for layer in each if isinstance(layer, Elementwise)
        )
        self._structure: object = jax.tree.structure(self.parts)
        self._hash = hash((len(self._listed), self.activations))

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Architecture) and self._structure == other._structure

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type["Architecture"], tuple[tuple[Part, ...]]]:
        return Architecture, (self.parts,)


@functools.lru_cache  # It takes as long as a small kernel.
def check_shapes(architecture: Architecture, shape: Shape, widths: tuple[int, ...] | None) -> None:
    """Refuse inputs of a shape, or finite `widths`, that do not suit these layers."""
    *layers, readout = architecture._listed
    given, skips = f"(rows, {', '.join(map(str, shape))})", []
    if len(shape) > 1 and not any(each.layer.ends_positions for each in layers):
        raise readout.refusal(
            f"the readout takes a vector, but the inputs have shape {given}. Put Flatten() "
            "or GlobalAvgPool() before it."
        )
    remaining = iter(widths or ())
    for each in layers:
        layer = each.layer
        if layer.needs_positions and len(shape) == 1:
            raise each.refusal(
                "it takes inputs of shape (rows, length, channels) or (rows, height, width, "
                f"channels), and they have shape {given}. For one channel, use x[..., None]."
            )
        with each.named_in_errors():
            shape = layer.shape_after(shape, next(remaining, 1) if layer.has_weights else shape[-1])
            if widths:
                layer.check_width(shape[-1])
            if isinstance(layer, Fork):
                skips.append(shape)
            elif isinstance(layer, Join):
                _check_join(skips.pop(), shape)


def _check_join(skip: Shape, branch: Shape) -> None:
    if skip[:-1] != branch[:-1]:
        raise JaxtpError(
            f"its input has positions {skip[:-1]} and its branch gives {branch[:-1]}, so they "
            "cannot be added. Keep pools, strides and valid padding outside the block."
        )
    if skip[-1] != branch[-1]:
        raise JaxtpError(
            f"its input has width {skip[-1]} and its branch ends with width {branch[-1]}, so they "
            "cannot be added. Give the branch's last layer the width of the input."
        )
