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


def parse_numbers(cells: pd.DataFrame, decimal: str | None, point_is_usual: bool) -> pd.DataFrame:
    """The cells as numbers, and NaN where they are none. The index holds line numbers.

    Unless `decimal` is given, cells that fit only one convention decide it: first those of the
    same column, then those of the whole table. 1,234 with no such help is refused, and so is
    1.234 unless `point_is_usual`.
    """
    if decimal not in (None, ".", ","):
        raise JaxtpError(f"The decimal mark must be '.' or ',', got {decimal!r}.")
    spelling = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})
    cells = cells.apply(lambda column: column.str.translate(spelling))
    point, comma = (cells.apply(_read, decimal=mark) for mark in ".,")
    if decimal is not None:
        return point if decimal == "." else comma
    only_point, only_comma = point.notna() & comma.isna(), comma.notna() & point.isna()
    doubtful = point.notna() & comma.notna() & (point != comma)
    for name in cells:
        says_point, says_comma = only_point[name].any(), only_comma[name].any()
        if says_point and says_comma:
            first, second = only_point[name].idxmax(), only_comma[name].idxmax()
            raise JaxtpError(
                f"Column {name!r} mixes decimal marks: {cells[name][first]!r} in row {first} and "
                f"{cells[name][second]!r} in row {second}. Make them the same."
            )
        if not (says_point or says_comma):
            says_point, says_comma = only_point.any(axis=None), only_comma.any(axis=None)
        unsure = cells[name][doubtful[name]]
        unsure = unsure[unsure.str.contains(",")] if point_is_usual else unsure
        if says_point == says_comma and len(unsure):
            row = unsure.index[0]
            raise JaxtpError(
                f"Row {row}, column {name!r}: {unsure[row]!r} could be {point[name][row]:g} or "
                f"{comma[name][row]:g}. Name the decimal mark with --decimal . or --decimal ,"
            )
        if says_comma and not says_point:
            point[name] = comma[name]
    return point
