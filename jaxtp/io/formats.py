"""A file's rows of cells, from text that may be compressed, a workbook or Parquet."""

import csv
import io
import re
import tarfile
import unicodedata
import zipfile
from numbers import Number
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
from pandas.io.common import get_handle, infer_compression

from jaxtp._core.errors import JaxtpError, reason_of
from jaxtp._core.options.limits import check_table
from jaxtp._core.progress import say
from jaxtp.io.numbers import StoredNumber, is_number
from jaxtp.io.text import decode

HEADER_WITHIN = 100
COMMENT_MARKS = ("#", "%", "@", "!", "//")
_PACKAGES = {".xlsx": "jaxtp[excel]", ".parquet": "jaxtp[parquet]", ".zst": "zstandard"}


class Row(NamedTuple):
    """A row that is not blank, without its trailing empty cells. `text` is its line as written."""

    line: int
    cells: list[str]
    text: str = ""


def fold_name(name: str) -> str:
    """A column's name without regard to case, spaces, underscores or a leading `#`."""
    return re.sub(r"^#+(?=.)|[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def count_wanted(cells: list[str], wanted: set[str]) -> int:
    """How many of the `wanted` names are among these cells, numbers aside."""
    return len(wanted & {fold_name(cell) for cell in cells if not is_number(cell)})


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


def _split(path: Path, lines: list[str], separator: str) -> list[Row]:
    """Rows of any length, which `pd.read_csv` neither takes nor numbers by their line."""
    if separator == " ":
        lines = [line.replace("\t", " ") for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            check_table(path, columns=len(cells))
            rows.append(Row(line, [cell.strip() for cell in cells], lines[line - 1]))
            line = reader.line_num + 1
    except csv.Error:  # An open quote has outgrown the limit on a cell.
        rows.append(Row(line, []))
    return rows


def _best_header(rows: list[Row], wanted: set[str]) -> tuple[int, int]:
    """The most `wanted` names in one row, and the cells that this row fills."""
    head = [row.cells for row in rows[:HEADER_WITHIN]]
    return max(((count_wanted(row, wanted), sum(map(bool, row))) for row in head), default=(0, 0))


def _find_separator(path: Path, lines: list[str], wanted: set[str]) -> str:
    """The separator that shows the most `wanted` names in a row, or else the most numbers."""
    plain = [line for line in lines if line.strip() and not line.startswith(COMMENT_MARKS)]

    def score(mark: str) -> tuple[int, int]:
        rows = _split(path, plain[:HEADER_WITHIN], mark)
        hits, width = _best_header(rows, wanted)
        if not hits:
            return 0, sum(is_number(cell) for row in rows for cell in row.cells)
        return hits, 0 if mark == " " else width

    # Commas and spaces come last, and so lose a tie, because numbers hold them too.
    return max("\t;|, ", key=score)


def _unpacked(path: Path, file: IO[bytes]) -> IO[bytes]:
    """A file's own bytes. The hidden files that a Mac adds to an archive do not count."""
    compression = infer_compression(path.name, "infer")
    if compression == "zip":
        zipped = zipfile.ZipFile(file)
        held = {name: zipped.open(name) for name in zipped.namelist() if not name.endswith("/")}
    elif compression == "tar":
        tar = tarfile.open(fileobj=file)  # noqa: SIM115  The caller closes the file.
        held = {each.name: opened for each in tar if (opened := tar.extractfile(each))}
    else:
        return get_handle(file, "rb", compression=compression, is_text=False).handle
    shown = [name for name in held if not Path(name).name.startswith(".")]
    if len(shown) != 1:
        raise JaxtpError(f"{path} must hold one file, but it holds {len(shown)}. Unpack it.")
    return held[shown[0]]


def _text_rows(path: Path, file: IO[bytes], wanted: set[str]) -> tuple[list[Row], str]:
    content, filled = io.BytesIO(), 0
    for line in io.BufferedReader(_unpacked(path, file)):  # type: ignore[type-var]
        content.write(line)
        filled += sum(1 for part in line.splitlines() if part.strip(b"\0\t ,;|"))
        check_table(path, rows=filled - HEADER_WITHIN, size=content.tell())
    text = decode(content.getvalue())
    if "\0" in text:
        raise JaxtpError(f"{path} is not a text table. Save it as UTF-8 CSV, or mend its suffix.")
    # Joined files have a byte-order mark at each seam, and DOS ends a file with Ctrl-Z.
    lines = [*io.StringIO(re.sub("[\ufeff\x1a]", "", text), newline=None), "\n"]
    separator = _find_separator(path, lines, wanted)
    rows = _split(path, lines, separator)
    # An open quote swallows all later lines, even the blank one that was added.
    if rows[-1].line < len(lines):
        raise JaxtpError(f"Row {rows[-1].line} of {path} cannot be read. Is a quote left open?")
    return _trim(rows), separator


def _sheet_rows(path: Path, file: IO[bytes], wanted: set[str]) -> list[Row]:
    """The first sheet with the most of the `wanted` names."""
    parts = zipfile.ZipFile(file)
    for name in parts.namelist():  # To parse a million rows would take a minute.
        check_table(path, rows=parts.read(name).count(b"</row>") - HEADER_WITHIN)
    book = pd.read_excel(
        file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    sheets = {name: _stored_rows(sheet.loc[:, sheet.ne("").any()]) for name, sheet in book.items()}
    wide = [name for name in book if book[name].shape[1] > 1] or list(book)
    best = max(wide, key=lambda name: _best_header(sheets[name], wanted)[0])
    if len(sheets) > 1:
        say(f"Of the {len(sheets)} sheets of {path}, only {best!r} is read.")
    return sheets[best]


def _parquet_rows(path: Path, file: IO[bytes]) -> list[Row]:
    """The names, and then the rows. An index is a column only if it has a name."""
    from pyarrow import parquet

    stored = parquet.read_metadata(file)
    check_table(path, rows=stored.num_rows, columns=stored.num_columns)
    frame = pd.read_parquet(file)
    frame = frame.reset_index([name for name in frame.index.names if name not in (None, *frame)])
    return [Row(0, [str(name).strip() for name in frame]), *_stored_rows(frame)]


def read_rows(path: Path, wanted: set[str]) -> tuple[list[Row], str]:
    """A file's rows and their separator, if any. `wanted` holds folded names."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix == ".xlsx":
                return _sheet_rows(path, file, wanted), ""
            if suffix == ".parquet":
                return _parquet_rows(path, file), ""
            return _text_rows(path, file, wanted)
        except JaxtpError:
            raise
        except ImportError:
            package = _PACKAGES.get(suffix, "pandas[compression]")
            raise JaxtpError(f"{path} needs a reader. Run: pip install '{package}'") from None
        except Exception as error:  # Each format's library has errors of its own.
            raise JaxtpError(
                f"{path} cannot be read as a {suffix} file ({reason_of(error)}). "
                "Save the table again, or give it the extension of its format."
            ) from None
