"""Which of a file's rows are the header and the data of its first table."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.progress import say
from jaxtp.io.formats import HEADER_WITHIN, Row, fold_name, read_rows
from jaxtp.io.numbers import is_number

_MISSING = re.compile(r"|n\.?/?a\.?|<na>|[+-]?(nan|inf)|null|none|missing|[?.–—-]+|#n/a|#\S+[!?]")


class Layout(NamedTuple):
    """A table's names and rows. `seam` is the line of a header that interrupts the rows."""

    separator: str
    names: list[str]
    body: list[Row]
    seam: int | None = None


def _is_word(cell: str) -> bool:
    return not is_number(cell) and not _MISSING.fullmatch(cell.lower())


def _is_pandas_header(cells: list[str]) -> bool:
    """Whether a row is 0, 1, 2 …, perhaps after the name of an index."""
    numbers = cells if is_number(cells[0]) else cells[1:]
    return bool(numbers) and numbers == [str(i) for i in range(len(numbers))]


def _starts_summary(rows: list[Row], i: int) -> bool:
    """Whether row `i` and the next are labelled as `describe()` labels its first two."""
    labels = [row.cells[0].partition(" ")[0] for row in rows[i : i + 2]]
    return labels in (["count", "mean"], ["count", "unique"])


def _comment_names(comment: list[str], data: list[Row], separator: str) -> list[str]:
    """The names in a row that starts with `#`, or none if they do not fit the `data`."""
    widths = {len(row.cells) for row in data} or {len(comment)}
    names = re.findall(r"[^\s,;|]+", " ".join(comment).lstrip("#"))
    # Between spaces, a lone # is a column only above row numbers.
    if len(comment) in widths and (separator != " " or not data or data[0].cells[0] in ("0", "1")):
        bare = re.sub(r"^#+\s*(?=\S)(?!of )", "", comment[0])
        names = comment if bare in comment else [bare, *comment[1:]]
    return names if len(names) in widths and any(map(_is_word, names)) else []


def _data_rows(rows: list[Row], wanted: set[str], by_number: bool) -> list[int]:
    """Which rows are data: those with no word in a column of numbers."""
    numeric = {i for row in rows for i, cell in enumerate(row.cells) if is_number(cell)}

    def is_data(cells: list[str]) -> bool:
        words = {i for i, cell in enumerate(cells) if _is_word(cell)}
        return not words or (not words & numeric and any(map(is_number, cells)))

    def is_header(cells: list[str]) -> bool:
        # Only the names that are asked for tell land,2019,2020 from a label and its numbers.
        is_asked_for = any(map(_is_word, cells)) and wanted <= set(map(fold_name, cells))
        is_ordered = cells[1:] == [str(i) for i in range(1, len(cells))]
        return _is_pandas_header(cells) or (is_asked_for and (is_ordered or not by_number))

    data = [i for i, row in enumerate(rows) if is_data(row.cells)]
    return data[1:] if data and is_header(rows[data[0]].cells) else data


def _find_header(rows: list[Row], wanted: set[str], separator: str) -> tuple[list[str], int]:
    """The names, or none, and the number of rows above the data."""
    by_number = wanted <= {str(i + 1) for i in range(max(len(row.cells) for row in rows))}
    data = _data_rows(rows, wanted, by_number)
    first = min(data, default=len(rows))
    sample = [rows[i] for i in data[:5]]

    def names_in(i: int) -> list[str]:
        cells = rows[i].cells
        if i > first and _starts_summary(rows, i + 1):
            return []
        if cells[0].startswith("#"):
            # A remark can have as many words as there are columns, so numbers overrule it.
            is_remark = by_number and (separator == " " or not wanted <= set(cells))
            cells = [] if is_remark else _comment_names(cells, sample, separator)
        fits = not sample or any(len(cells) == len(row.cells) for row in sample)
        words = {fold_name(cell) for cell in cells if not is_number(cell)}
        return cells if (i < first and fits) or wanted & words else []

    names = [names_in(i) for i in range(len(rows))]
    hits = [len(wanted & set(map(fold_name, cells))) for cells in names]
    # A title may repeat a name, and so may a later table: look as far as the first rows of data.
    start = hits.index(max(hits))
    below = (i for i in data if i > start and sum(map(is_number, rows[i].cells)) > 1)

    def score(i: int) -> tuple[int, int, float]:
        last_comment = i if rows[i].cells[0].startswith("#") else math.inf
        return hits[i], sum(map(bool, names[i])), last_comment

    best = max(range(start, next(below, len(rows))), key=score)
    return (names[best], best + 1) if names[best] else ([], first)


def _is_heading(cells: list[str], names: list[str]) -> bool:
    """Whether a row below the header repeats it, or holds nothing but other names."""
    filled = list(filter(None, cells))
    if filled == list(filter(None, names)):
        return any(map(_is_word, filled))
    return all(map(_is_word, filled)) and all(cells[1:]) and len(set(filled)) == len(filled) > 1


def _is_comment(cells: list[str]) -> bool:
    """Whether a row starts with `#`, other than as a label such as #12 or an error such as #N/A."""
    if not cells[0].startswith("#") or not _is_word(cells[0]):
        return False
    return cells[0] == "#" or not any(map(is_number, cells))


def _find_end(body: list[Row], names: list[str]) -> tuple[int, int | None]:
    """How many rows belong to the first table, and the line of a seam among them."""
    numbered = [i for i, row in enumerate(body) if any(map(is_number, row.cells))]
    end, seam = len(body), None
    for i in range(min(numbered, default=end) + 1, end):
        above, row = body[i - 1], body[i]
        if _starts_summary(body, i):
            is_named = _is_pandas_header(above.cells) or _is_heading(above.cells, names)
            end = i - 1 if is_named or i - 1 not in numbered else i
            break
        if _is_heading(row.cells, names):
            adjoins = row.line == above.line + 1 + "".join(above.cells).count("\n")
            same_shape = list(map(bool, row.cells)) == list(map(bool, names))
            if same_shape and adjoins:
                seam = seam or row.line
            # Two cells in the midst of the rows are more likely a remark than a header.
            elif not adjoins or not row.cells[0] or len(row.cells) > 2:
                end = i
                break
    # Lines of text at the end are notes, or the next table's title.
    last_numbered = max((i for i in numbered if i < end), default=end)
    while end - 1 > last_numbered and len(names) != 1 and len(body[end - 1].cells) == 1:
        end -= 1
    return end, seam if seam and seam <= body[end - 1].line else None


def find_layout(path: Path, wanted: Sequence[str]) -> Layout:
    """The first table with the `wanted` columns. What is left unread is reported."""
    folded = set(map(fold_name, wanted))
    rows, separator = read_rows(path, folded)
    if not rows:
        raise JaxtpError(f"{path} is empty.")
    if rows[0].line == 0 and len(rows) > 1:  # Parquet keeps its names apart from its rows.
        return Layout(separator, rows[0].cells, rows[1:])
    names, start = _find_header(rows[:HEADER_WITHIN], folded, separator)
    body = [row for row in rows[start:] if not _is_comment(row.cells)]
    if not body:
        line = rows[start - 1].line
        raise JaxtpError(f"{path} has no rows below its header, which is in row {line}.")
    if names and (start > 1 or any(map(is_number, names))):
        above = "; the rows above it are not read" if start > 1 else ", though it holds numbers"
        say(f"The header of {path} is in row {rows[start - 1].line}{above}.")
    if comments := len(rows) - start - len(body):
        say(f"Skipped {comments} rows of {path} that start with #.")
    end, seam = _find_end(body, names)
    if end < len(body):
        say(f"The first table of {path} ends in row {body[end - 1].line}; the rest is not read.")
    if not names:
        names = [str(i + 1) for i in range(max(len(row.cells) for row in body[:end][:5]))]
        say(
            f"{path} has no header: its data start in row {body[0].line}, and columns go by number."
        )
    return Layout(separator, names, body[:end], seam)
