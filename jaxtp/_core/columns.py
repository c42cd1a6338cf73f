"""The columns of users' tables: what they may hold, and how those of two tables are matched."""

import datetime
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np

from jaxtp._core.errors import JaxtpError

Names: TypeAlias = tuple[str | int, ...] | None
_TIMES = (datetime.timedelta, np.datetime64, np.timedelta64)


def names_of(table: object) -> Names:
    """The labels of a DataFrame's columns. An array has none."""
    labels = getattr(table, "columns", None)
    if labels is None:
        return None
    return tuple(label if isinstance(label, int) else str(label) for label in labels)


def _are_positions(names: tuple[str | int, ...]) -> bool:
    return names == tuple(range(len(names)))


def by_name(table: Any, names: Names, name: str) -> Any:
    """The columns of `table` that have these names, in their order, where both sides have names."""
    own = names_of(table)
    if own is None or names is None or own == names:
        return table
    if set(own).isdisjoint(names) and (_are_positions(own) or _are_positions(names)):
        return table
    counts, labels = Counter(own), dict(zip(own, table.columns, strict=True))
    if missing := [each for each in names if each not in counts]:
        raise JaxtpError(f"{name} lacks the columns {missing}; it has {list(own)}.")
    if repeated := [each for each, count in Counter(names).items() if count * counts[each] > 1]:
        raise JaxtpError(
            f"The columns of {name} cannot be matched, since two are named {repeated[0]!r}."
        )
    return table[[labels[each] for each in names]]


def _doubtful_columns(value: Any) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Each column whose type is not plainly a number's, with its label."""
    if hasattr(value, "columns") and hasattr(value, "dtypes"):
        for label, dtype in zip(value.columns, value.dtypes, strict=True):
            if getattr(dtype, "kind", "O") not in "biuf":
                yield label, np.asarray(value[label])
        return
    array = np.asarray(value)
    if array.dtype.kind in "OMmSU" and array.ndim == 2:
        yield from enumerate(array.T)
    elif array.dtype.kind in "OMmSU" and array.ndim:
        yield getattr(value, "name", None) or 0, array


def _is_time(entry: object) -> bool:
    return isinstance(entry, _TIMES) or hasattr(entry, "strftime")


def _is_text(entry: object) -> bool:
    if not isinstance(entry, str | bytes):
        return False
    try:
        float(entry)
    except ValueError:
        return True
    return False


def check_columns(value: object, name: str) -> None:
    """Refuse times and text. NumPy would turn a time into a count of whatever unit it has."""
    for label, column in _doubtful_columns(value):
        kind = column.dtype.kind
        entries = column.ravel().tolist() if kind in "OSU" else []
        if kind in "Mm" or any(map(_is_time, entries)):
            raise JaxtpError(
                f"{name} must hold real numbers, but its column {label!r} holds dates or times. "
                "Convert it to a number, such as the days since a fixed date."
            )
        if texts := [entry for entry in entries if _is_text(entry)]:
            raise JaxtpError(
                f"{name} must hold real numbers, but its column {label!r} holds text, such as "
                f"{texts[0]!r}. Drop it, or encode it as numbers."
            )
    if getattr(getattr(value, "dtype", None), "kind", None) in ("S", "U"):
        raise JaxtpError(f"{name} must hold real numbers, but it holds text. Use .astype(float).")
