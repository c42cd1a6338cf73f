"""A network's layers as plain values, for settings files and saved models.

An activation is its name. Any other layer is a table of its arguments, with its class as `layer`.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from jaxtp import layers
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp.layers import AvgPool, Conv, Residual
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.residual import Part, as_parts

LayerValues: TypeAlias = str | Mapping[str, Any] | None


def _json(lengths: int | Sequence[int]) -> int | list[int]:
    return lengths if isinstance(lengths, int) else list(lengths)


def describe_layer(part: Part) -> LayerValues:
    """A layer as JSON values. An activation without a name is `None`."""
    if isinstance(part, Elementwise):
        return part.activation.name
    values: dict[str, Any] = {"layer": type(part).__name__}
    if isinstance(part, Residual):
        values["layers"] = [describe_layer(each) for each in part.layers]
    if isinstance(part, Affine):
        values |= {"weight_var": float(part.weight_var), "bias_var": float(part.bias_var)}
    if isinstance(part, Conv | AvgPool):
        values |= {"window": _json(part.window.size), "strides": _json(part.window.strides)}
    if isinstance(part, Conv):
        values["padding"] = part.window.padding
    return values


def count_affine(described: Sequence[LayerValues]) -> int:
    """How many of the layers that `describe_layer` gave have weights, in blocks or not."""
    tables = [values for values in described if isinstance(values, Mapping)]
    return sum(("weight_var" in each) + count_affine(each.get("layers", ())) for each in tables)


def _build(values: object) -> Part:
    if isinstance(values, str) and values.lower() not in map(str.lower, layers.__all__):
        return as_parts([values])[0]
    if isinstance(values, str):
        values = {"layer": values}
    if not isinstance(values, Mapping) or "layer" not in values:
        raise JaxtpError(
            "it must be a name, or a table such as "
            f'{{layer = "Dense", weight_var = 2, bias_var = 0.1}}, got {values!r}.'
        )
    arguments = dict(values)
    if (name := arguments.pop("layer")) not in layers.__all__:
        raise unknown("layer", name, layers.__all__)
    kind = getattr(layers, name)
    parameters = inspect.signature(kind).parameters
    if extra := [key for key in arguments if key not in parameters]:
        raise JaxtpError(f"{name} has no {extra[0]!r}. It takes {', '.join(parameters) or 'none'}.")
    needed = [key for key, each in parameters.items() if each.default is each.empty]
    if lacking := [key for key in needed if key not in arguments]:
        raise JaxtpError(f"{name} needs {' and '.join(lacking)}.")
    if kind is Residual:
        return Residual(*build_layers(arguments["layers"]))
    return kind(**arguments)


def build_layers(described: object) -> list[Part]:
    """The inverse of `describe_layer`, for a list. A layer without arguments may be its name."""
    if not isinstance(described, list):
        raise JaxtpError(f"layers must be a list, got {described!r}.")
    parts = []
    for number, values in enumerate(described, 1):
        try:
            parts.append(_build(values))
        except JaxtpError as error:
            raise JaxtpError(f"In entry {number} of layers: {error}") from None
    return parts
