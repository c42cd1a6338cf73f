"""Printing a model or a law with its numbers."""

import dataclasses

import numpy as np

from jaxtp._core.precision import is_traced
from jaxtp._core.types import Array

_MOST_ENTRIES = 12  # Of a longer array, only the ends are shown.


def numbers_of(value: object) -> str:
    """An array's values on one line. Anything else is shown as usual."""
    if not isinstance(value, Array | np.generic) or is_traced(value):
        return repr(value)
    text = np.array2string(
        np.asarray(value),
        separator=", ",
        threshold=_MOST_ENTRIES,
        formatter={"float_kind": "{:.6g}".format},
    )
    return " ".join(text.split())


def with_numbers(module: object, **replaced: object) -> str:
    """The `repr` of an Equinox module, with its arrays' values in place of their types."""
    assert dataclasses.is_dataclass(module)
    fields = [field for field in dataclasses.fields(module) if field.repr]
    shown = [field.name for field in fields if not field.kw_only]
    shown += [f.name for f in fields if f.kw_only and getattr(module, f.name) != f.default]
    values = {name: getattr(module, name) for name in shown}
    entries = (f"{name}={numbers_of(value)}" for name, value in (values | replaced).items())
    return f"{type(module).__name__}({', '.join(entries)})"
