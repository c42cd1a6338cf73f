"""Numbers as people write them, with a decimal point or a decimal comma."""

import numpy as np
import pandas as pd

from jaxtp._runtime.errors import JaxtpError


def _read(cells: pd.Series, decimal: str) -> pd.Series:
    """The cells as numbers under one convention, and NaN where they are none."""
    other = "," if decimal == "." else "."
    groups = "|".join(rf"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+" for mark in (other, " ", "'’"))
    pattern = (
        rf"[+-]?(?:(?:{groups}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )
    valid = cells[cells.str.fullmatch(pattern)]
    plain = valid.str.replace(f"[{other} '’]", "", regex=True).str.replace(decimal, ".")
    values = pd.Series([float(text) for text in plain], valid.index, dtype=float)
    return values[np.isfinite(values)].reindex(cells.index)


def parse_numbers(
    cells: pd.DataFrame, wanted: dict[str, int], decimal: str | None, separator: str
) -> pd.DataFrame:
    """The `wanted` columns as numbers, and NaN where they are none. The index holds line numbers.

    Unless `decimal` is given, cells that fit only one convention decide it: first those of the
    same column, then those of all numeric columns, wanted or not, so that every command reads a
    file alike. 1,234 with no such help is refused, and so is 1.234 between semicolons.
    """
    if decimal not in (None, ".", ","):
        raise JaxtpError(f"The decimal mark must be '.' or ',', got {decimal!r}.")
    spelling = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
    cells = cells.apply(lambda column: column.str.translate(spelling))
    point, comma = (cells.apply(_read, decimal=mark) for mark in ".,")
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
        if separator != ";" and (says_point or not says_comma):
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
