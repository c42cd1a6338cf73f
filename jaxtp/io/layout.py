"""Finding the encoding, the separator and the header of a table saved as text."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtp._runtime.errors import JaxtpError

_SEPARATORS, _HEADER_WITHIN = (",", ";", "\t", "|"), 100
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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


def _decode(path: Path) -> str:
    content = path.read_bytes()
    marked = [encoding for mark, encoding in _MARKS.items() if content.startswith(mark)]
    if not marked and content[:200].count(0) > len(content[:200]) / 3:
        marked = ["utf-16-le" if content[0] else "utf-16-be"]
    for encoding in marked[:1] or ("utf-8-sig", "cp1252"):
        try:
            text = content.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.replace("\ufeff", "").rstrip("\x1a")
    raise JaxtpError(f"{path} is not a text table. Save it as CSV, in UTF-8.")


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
    text, names = _decode(path), {fold_name(name) for name in wanted}

    def best(separators: Sequence[str]) -> tuple[int, int, str, int]:
        options = [
            (len(names & {fold_name(cell) for cell in cells}), sum(map(bool, cells)), separator, i)
            for separator in separators
            for i, (_, cells) in enumerate(_split(text, separator, _HEADER_WITHIN))
        ]
        if not options:
            raise JaxtpError(f"{path} is empty.")
        return max(options, key=lambda option: option[:2])

    found, columns, separator, index = best(_SEPARATORS)
    if found < len(names) and (spaced := best([" "]))[0] > found:
        _, columns, separator, index = spaced
    # With one column, a comma in a row is part of the number.
    rows = _split(text, ";" if columns == 1 and separator == "," else separator)
    index = min(index, len(rows) - 1)
    return Layout(separator, rows[:index], rows[index], rows[index + 1 :])
