"""Finding the separator and the header of a table saved as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtp._runtime.errors import JaxtpError
from jaxtp.io.text import read_text

_SEPARATORS = (",", ";", "\t", "|")
_HEADER_WITHIN = 100
Row = tuple[int, list[str]]


class Layout(NamedTuple):
    """A table's rows of text with their line numbers, without the blank ones."""

    separator: str
    above: list[Row]
    header: Row
    body: list[Row]


def fold_name(name: str) -> str:
    """A column's name without regard to case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


class _Guess(NamedTuple):
    """A row that might be the header, under one separator."""

    wanted_columns: int
    columns: int
    separator: str
    row: int


def _table_text(path: Path) -> str:
    text = read_text(path)
    if "\0" in text:
        raise JaxtpError(f"{path} is not a text table. Save it as CSV, in UTF-8.")
    # Joined files have a byte-order mark at each seam, and DOS ends a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def _split(text: str, separator: str, most: int | None = None) -> list[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:
                cells.pop()
            # A quote that never closes would swallow all later rows into one cell.
            at_end = not most and line < reader.line_num == len(lines)
            if at_end and "".join(lines[line - 1 :]).count('"') % 2:
                raise csv.Error("unexpected end of the file")
            if cells and not (line == 1 and re.fullmatch("sep=.?", "".join(cells))):
                rows.append((line, cells))
            line = reader.line_num + 1
            if len(rows) == most:
                break
    except csv.Error as error:
        if not most:
            raise JaxtpError(
                f"Row {line} cannot be read ({error}). Is a quote left open?"
            ) from None
    return rows


def find_layout(path: Path, wanted: Sequence[str]) -> Layout:
    """The layout whose header has the most of the `wanted` columns, and then the most columns."""
    text = _table_text(path)
    names = {fold_name(name) for name in wanted}

    def best(separators: Sequence[str]) -> _Guess:
        guesses = [
            _Guess(len(names & set(map(fold_name, cells))), sum(map(bool, cells)), separator, row)
            for separator in separators
            for row, (_, cells) in enumerate(_split(text, separator, _HEADER_WITHIN))
        ]
        if not guesses:
            raise JaxtpError(f"{path} is empty.")
        return max(guesses, key=lambda guess: (guess.wanted_columns, guess.columns))

    guess = best(_SEPARATORS)
    if guess.wanted_columns < len(names):
        guess = max([guess, best([" "])], key=lambda each: each.wanted_columns)
    # With one column, a comma in a row is part of the number.
    lone_column = guess.columns == 1 and guess.separator == ","
    rows = _split(text, ";" if lone_column else guess.separator)
    header = min(guess.row, len(rows) - 1)
    return Layout(guess.separator, rows[:header], rows[header], rows[header + 1 :])
