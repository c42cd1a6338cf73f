"""A file's rows of cells, from text that may be compressed, a workbook or Parquet."""

import csv
import io
import re
import unicodedata
from numbers import Number
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pandas.io.common import get_handle, infer_compression

from jaxtp._runtime.errors import JaxtpError, reason_of
from jaxtp._runtime.progress import say
from jaxtp.io.numbers import StoredNumber, is_number
from jaxtp.io.text import decode

HEADER_WITHIN = 100
NAMES_LINE = 0  # The line of names that a format keeps apart from its rows.
_PACKAGES = {".xlsx": "jaxtp[excel]", ".parquet": "jaxtp[parquet]", ".zst": "zstandard"}


class Row(NamedTuple):
    """A row that is not blank, without its trailing empty cells."""

    line: int
    cells: list[str]


def fold_name(name: str) -> str:
    """A column's name without regard to case, spaces, underscores or a leading `#`."""
    return re.sub(r"^#+(?=.)|[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _trim(rows: list[Row]) -> list[Row]:
    for row in rows:
        while row.cells and not row.cells[-1]:
            row.cells.pop()
    return [row for row in rows if row.cells]


def _stored_rows(frame: pd.DataFrame) -> list[Row]:
    def text(cell: object) -> str:
        return StoredNumber(cell) if isinstance(cell, Number) else str(cell).strip()

    table = frame.astype(object).where(frame.notna(), "").to_numpy()
    return _trim([Row(line, list(map(text, cells))) for line, cells in enumerate(table, 1)])


def _split(lines: list[str], separator: str) -> list[Row]:
    """Rows of any length, which `pd.read_csv` neither takes nor numbers by their line."""
    if separator == " ":
        lines = [line.replace("\t", " ") for line in lines]
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error:  # An open quote has outgrown the limit on a cell.
        rows.append(Row(line, []))
    return rows


def _best_header(rows: list[Row], wanted: set[str]) -> tuple[int, int]:
    """The most `wanted` names in one row, numbers aside, and the cells that this row fills."""
    names = {name for name in wanted if not is_number(name)}
    head = [row.cells for row in rows[:HEADER_WITHIN]]
    found = ((len(names & set(map(fold_name, row))), sum(map(bool, row))) for row in head)
    return max(found, default=(0, 0))


def _find_separator(lines: list[str], wanted: set[str]) -> str:
    """The separator that shows the most `wanted` names in a row, or else the most numbers."""
    head = [line for line in lines if line.strip()][:HEADER_WITHIN]
    plain = [line for line in head if not line.startswith("#")]

    def score(mark: str) -> tuple[int, int]:
        # A comment may part its names with another mark than the rows do.
        comments_count = mark != " " and all(mark in line for line in plain[-1:])
        rows = _split(head if comments_count else plain, mark)
        hits, width = _best_header(rows, wanted)
        if not hits:
            return 0, sum(is_number(cell) for row in rows for cell in row.cells)
        return hits, 0 if mark == " " else width

    # Commas and spaces come last, and so lose a tie, because numbers hold them too.
    return max("\t;|, ", key=score)


def _text_rows(path: Path, text: str, wanted: set[str]) -> tuple[list[Row], str]:
    if "\0" in text:
        raise JaxtpError(f"{path} is not a text table. Save it as CSV, or correct its extension.")
    # Joined files have a byte-order mark at each seam, and DOS ends a file with Ctrl-Z.
    text = re.sub(r"\Asep=.?(?=[\r\n])", "", text.replace("\ufeff", "").rstrip("\x1a"))
    lines = io.StringIO(text, newline=None).readlines()
    separator = _find_separator(lines, wanted)
    rows = _split(lines, separator)
    # An open quote swallows all later lines, even the blank one that `_split` adds.
    if rows[-1].line <= len(lines):
        raise JaxtpError(f"Row {rows[-1].line} of {path} cannot be read. Is a quote left open?")
    return _trim(rows), separator


def _sheet_rows(path: Path, content: io.BytesIO, wanted: set[str]) -> list[Row]:
    """The first sheet with the most of the `wanted` names."""
    book = pd.read_excel(
        content, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    sheets = {name: _stored_rows(sheet.loc[:, sheet.ne("").any()]) for name, sheet in book.items()}

    def score(sheet: str) -> tuple[int, bool]:
        hits, width = _best_header(sheets[sheet], wanted)
        return hits, width > 1

    best = max(sheets, key=score)
    if len(sheets) > 1:
        say(f"Of the {len(sheets)} sheets of {path}, only {best!r} is read.")
    return sheets[best]


def _parquet_rows(content: io.BytesIO) -> list[Row]:
    """The names, and then the rows. An index is a column only if it has a name."""
    frame = pd.read_parquet(content)
    frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame)])
    return [Row(NAMES_LINE, [str(name).strip() for name in frame]), *_stored_rows(frame)]


def read_rows(path: Path, wanted: set[str]) -> tuple[list[Row], str]:
    """A file's rows and their separator, if any. `wanted` holds folded names."""
    content, suffix = io.BytesIO(path.read_bytes()), path.suffix.lower()
    if suffix in (".npz", ".npy"):
        raise JaxtpError(f"{path} holds arrays, not a table. Only sweep and expand read those.")
    try:
        if suffix == ".xlsx":
            return _sheet_rows(path, content, wanted), ""
        if suffix == ".parquet":
            return _parquet_rows(content), ""
        compression = infer_compression(path.name, "infer")
        with get_handle(content, "rb", compression=compression, is_text=False) as opened:
            text = decode(opened.handle.read())
    except ImportError:
        package = _PACKAGES.get(suffix, "pandas[compression]")
        raise JaxtpError(f"{path} needs a reader. Run: pip install '{package}'") from None
    except Exception as error:  # Each format's library has errors of its own.
        raise JaxtpError(
            f"{path} cannot be read as a {suffix} file ({reason_of(error)}). "
            "Save the table again, or give it the extension of its format."
        ) from None
    return _text_rows(path, text, wanted)
