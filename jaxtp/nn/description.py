"""Layers from plain values, as settings files and saved models hold them."""

import inspect
from collections.abc import Mapping, Sequence

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp.nn.layers.base import LayerValues
from jaxtp.nn.layers.conv import Conv
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.normalisation import LayerNorm
from jaxtp.nn.layers.pools import AvgPool, Flatten, GlobalAvgPool
from jaxtp.nn.layers.residual import Part, Residual, as_parts

_KINDS = {
    kind.__name__: kind
    for kind in (AvgPool, Conv, Dense, Flatten, GlobalAvgPool, LayerNorm, Residual)
}


def count_affine(described: Sequence[LayerValues]) -> int:
    """How many of these layers have weights, in blocks or not."""
    tables = [values for values in described if isinstance(values, Mapping)]
    return sum(("weight_var" in each) + count_affine(each.get("layers", ())) for each in tables)


def _build(values: object) -> Part:
    if isinstance(values, str) and values.lower() not in map(str.lower, _KINDS):
        return as_parts([values])[0]
    if isinstance(values, str):
        values = {"layer": values}
    if not isinstance(values, Mapping) or "layer" not in values:
        raise JaxtpError(
            "it must be a name, or a table such as "
            f'{{layer = "Dense", weight_var = 2, bias_var = 0.1}}, got {values!r}.'
        )
    arguments = dict(values)
    if (name := arguments.pop("layer")) not in _KINDS:
        raise unknown("layer", name, _KINDS)
    kind = _KINDS[name]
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
    """The inverse of `Layer.described`, for a list. A layer without arguments may be its name."""
    if not isinstance(described, list):
        raise JaxtpError(f"layers must be a list, got {described!r}.")
    parts = []
    for number, values in enumerate(described, 1):
        try:
            parts.append(_build(values))
        except JaxtpError as error:
            raise JaxtpError(f"In entry {number} of layers: {error}") from None
    return parts
