"""A table's target as labels."""

import re
from pathlib import Path

import pandas as pd

from jaxtp._core.errors import JaxtpError, check_limit
from jaxtp._core.options.limits import MAX_CLASSES
from jaxtp.io.formats import fold_name
from jaxtp.io.layout import is_missing
from jaxtp.io.numbers import is_number

_MOST_WITH_DIGITS = 20  # More values such as `12 kg` are measurements.
_FEW_ROWS = 12


def has_label(cells: pd.Series) -> list[bool]:
    """Unlike a measurement, a label may well be `none`, or one of `+` and `-`."""
    kept = {"none", "-"} if cells.eq("+").any() else {"none"}
    return [cell.lower() in kept or not is_missing(cell) for cell in cells]


def are_labels(cells: pd.Series) -> bool:
    """Whether a column is mostly text, and names classes. Other text is a fault in its numbers."""
    present = cells[has_label(cells)]
    words = present[[not is_number(cell) and not is_missing(cell) for cell in present]]
    if 2 * len(words) <= len(present) - present.map(is_missing).sum():
        return False
    distinct = words.unique()
    if len(distinct) > _MOST_WITH_DIGITS and all(re.search(r"\d", cell) for cell in distinct):
        return False
    return len(present) < _FEW_ROWS or 2 * len(distinct) <= len(present)


def classes_of(path: Path, name: str, cells: pd.Series) -> tuple[str, ...]:
    """A column's labels, in alphabetical order. So `yes`, `true` and `positive` are label 1."""
    by_spelling: dict[str, tuple[str, object]] = {}
    for line, cell in cells.drop_duplicates().items():
        first, first_line = by_spelling.setdefault(fold_name(cell), (cell, line))
        if first != cell:
            raise JaxtpError(
                f"{path}, column {name!r}: row {first_line} has {first!r} and row {line} has "
                f"{cell!r}. If they are one class, spell them alike. If not, rename one."
            )
    check_limit(len(by_spelling), MAX_CLASSES, f"The number of labels in column {name!r}")
    return tuple(by_spelling[folded][0] for folded in sorted(by_spelling))
