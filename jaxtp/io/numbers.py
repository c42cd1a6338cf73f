"""Numbers as people write them, with a decimal point or a decimal comma."""

import math
import re

import pandas as pd

from jaxtp._runtime.errors import JaxtpError

_SPACES = " \u00a0\u202f\u2009"


class StoredNumber(str):
    """The text of a cell that its file holds as a number, so that no decimal mark applies."""


def _pattern(decimal: str, other: str) -> str:
    groups = "|".join(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in (other, _SPACES, "'’"))
    return rf"[+−-]?(?:(?:\d+|{groups})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+−-]?\d+)?"


_NUMBER = {".": re.compile(_pattern(".", ",")), ",": re.compile(_pattern(",", "."))}
_GROUPING = {".": re.compile(f"[,{_SPACES}'’]"), ",": re.compile(f"[.{_SPACES}'’]")}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either convention."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def to_number(cell: str, decimal: str = ".") -> float:
    """A cell under one convention, or NaN if it is no finite number."""
    if isinstance(cell, StoredNumber):
        decimal = "."
    if not _NUMBER[decimal].fullmatch(cell):
        return math.nan
    if decimal == "," or not cell.lstrip("-").replace(".", "").isdigit():
        cell = _GROUPING[decimal].sub("", cell).replace(",", ".").replace("−", "-")
    value = float(cell)
    return value if math.isfinite(value) else math.nan


def parse_numbers(
    cells: pd.DataFrame, wanted: dict[str, int], decimal: str | None, separator: str
) -> pd.DataFrame:
    """The `wanted` columns as numbers, and NaN where they are none. The index holds line numbers.

    Unless `decimal` is given, cells that fit only one convention decide it: first those of the
    same column, then those of all numeric columns, so that every command reads a file alike.
    """
    if decimal not in (None, ".", ","):
        raise JaxtpError(f"The decimal mark must be '.' or ',', got {decimal!r}.")
    point, comma = (cells.map(to_number, decimal=mark) for mark in ".,")
    only_point, only_comma = point.notna() & comma.isna(), comma.notna() & point.isna()
    numeric = (point.notna() | comma.notna()).mean() > 0.5
    elsewhere = [(only.any() & numeric).any() for only in (only_point, only_comma)]

    def mark(name: str, column: int) -> str:
        text, own = cells[column], [only_point[column].any(), only_comma[column].any()]
        if all(own):
            first, second = only_point[column].idxmax(), only_comma[column].idxmax()
            raise JaxtpError(
                f"Column {name!r} mixes decimal marks: {text[first]!r} in row {first} and "
                f"{text[second]!r} in row {second}. Make them the same."
            )
        says_point, says_comma = own if any(own) else elsewhere
        # Between commas, a decimal comma elsewhere is too odd to overrule a column's points.
        if any(own) or (says_point != says_comma and (says_point or separator != ",")):
            return "." if says_point else ","
        unsure = text[(point[column] - comma[column]).abs() > 0]
        # Three fixed decimals would give 950.000 beside 1.200. Grouped thousands give 950.
        looks_grouped = separator != "," and text.str.fullmatch(r"[+−-]?\d{1,3}").any()
        if separator != ";" and (says_point or not (says_comma or looks_grouped)):
            unsure = unsure[unsure.str.contains(",")]
        if len(unsure):
            row = unsure.index[0]
            raise JaxtpError(
                f"Row {row}, column {name!r}: {unsure[row]!r} could be {point[column][row]:g} or "
                f"{comma[column][row]:g}. Name the decimal mark with --decimal . or --decimal ,"
            )
        return "."

    readings = {".": point, ",": comma}
    return pd.DataFrame({n: readings[decimal or mark(n, c)][c] for n, c in wanted.items()})
