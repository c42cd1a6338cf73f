"""Numbers as people write them, with a decimal point or a decimal comma."""

import math
import re

import numpy as np
import pandas as pd

from jaxtp._core.errors import JaxtpError

_GROUPING = " \u00a0\u202f\u2009'’"


class StoredNumber(str):
    """The text of a cell that its file holds as a number, so that no decimal mark applies."""


def _pattern(decimal: str, other: str) -> str:
    groups = "|".join(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in (other, _GROUPING))
    return rf"[+−-]?(?:(?:\d+|{groups})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+−-]?\d+)?"


_OTHER = {".": ",", ",": "."}
_NUMBER = {mark: re.compile(_pattern(mark, _OTHER[mark])) for mark in _OTHER}
_PLAIN = {mark: str.maketrans(f"−{mark}", "-.", _OTHER[mark] + _GROUPING) for mark in _OTHER}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either convention."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def to_number(cell: str, decimal: str = ".") -> float:
    """A cell under one convention, or NaN if it is no finite number."""
    mark = "." if isinstance(cell, StoredNumber) else decimal
    value = float(cell.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(cell) else math.nan
    return value if math.isfinite(value) else math.nan


def parse_numbers(
    cells: pd.DataFrame, wanted: dict[int, str], decimal: str | None, separator: str
) -> pd.DataFrame:
    """All cells as numbers, and NaN where they are none. Doubt in a `wanted` column is refused.

    Unless `decimal` is given, cells that fit only one convention decide it: first those of the
    same column, then those of all numeric columns, so that every command reads a file alike.
    """
    if decimal not in (None, *_OTHER):
        raise JaxtpError(f"The decimal mark must be '.' or ',', got {decimal!r}.")
    if decimal:
        return cells.map(to_number, decimal=decimal)
    point, comma = (cells.map(to_number, decimal=mark) for mark in ".,")
    only_point, only_comma = point.notna() & comma.isna(), comma.notna() & point.isna()
    has_point, has_comma = only_point.any(), only_comma.any()
    numeric = (point.notna() | comma.notna()).mean() > 0.5
    says_point, says_comma = (has_point & numeric).any(), (has_comma & numeric).any()
    # Between commas, a decimal comma elsewhere is too odd to overrule a column's points.
    is_settled = says_point != says_comma and (says_point or separator != ",")
    # Three fixed decimals would give 950.000 beside 1.200. Grouped thousands give 950.
    looks_grouped = ((point == comma) & (point.abs() < 1000)).any() & (separator != ",")
    may_group = (separator == ";") | ((says_comma | looks_grouped) & ~says_point)
    unsure = (point.abs() > comma.abs()) | ((point.abs() < comma.abs()) & may_group.to_numpy())
    is_doubtful = unsure.any() & ~(has_point | has_comma | is_settled)
    for column, name in wanted.items():
        if has_point[column] and has_comma[column]:
            first, second = only_point[column].idxmax(), only_comma[column].idxmax()
            raise JaxtpError(f"Column {name!r} mixes decimal marks, in rows {first} and {second}.")
        if is_doubtful[column]:
            row = unsure[column].idxmax()
            raise JaxtpError(
                f"Row {row}, column {name!r}: {cells[column][row]!r} could be "
                f"{point[column][row]:g} or {comma[column][row]:g}. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
    uses_comma = has_comma | (~has_point & is_settled & says_comma)
    return pd.DataFrame(np.where(uses_comma, comma, point), cells.index)
