"""Which of a file's rows are the header and the data of its first table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.progress import say
from jaxtp.io.formats import HEADER_WITHIN, NAMES_LINE, Row, fold_name, read_rows
from jaxtp.io.numbers import is_number

_SUMMARY_ROWS = 8
_MISSING = re.compile(r"|n\.?/?a\.?|<na>|[+-]?(nan|inf)|null|none|missing|[?.–—-]+|#n/a|#\S+[!?]")


class Layout(NamedTuple):
    """A table's names and rows. If it `is_numbered`, it has no header."""

    separator: str
    names: list[str]
    body: list[Row]
    is_numbered: bool = False


def _is_word(cell: str) -> bool:
    return (
        any(map(str.isalpha, cell)) and not is_number(cell) and not _MISSING.fullmatch(cell.lower())
    )


def _has_number(row: Row) -> bool:
    return any(map(is_number, row.cells))


def _is_pandas_header(row: Row) -> bool:
    """Whether a row is 0, 1, 2 …, perhaps after the name of an index."""
    numbers = row.cells if is_number(row.cells[0]) else row.cells[1:]
    first = 1 if row.cells[:2] == ["", "1"] and len(numbers) > 1 else 0
    return bool(numbers) and numbers == [str(first + i) for i in range(len(numbers))]


def _is_comment(row: Row) -> bool:
    """Whether a row starts with `#`, other than as a label such as #12 or an error such as #N/A."""
    first = row.cells[0]
    return set(first) == {"#"} or (
        first.startswith("#") and _is_word(first) and not _has_number(row)
    )


def _cut_before(rows: list[Row], start: int) -> list[Row]:
    """The rows above a second table, without its own header and title."""
    while start > 1 and (not _has_number(rows[start - 1]) or _is_pandas_header(rows[start - 1])):
        start -= 1
    return rows[:start]


def _without_summary(path: Path, rows: list[Row]) -> list[Row]:
    """The rows above the output of `describe()`, which its labels give away, or its counts."""
    labels = [row.cells[0].partition(" ")[0] for row in rows]
    for index in range(1, len(rows) - 1):
        if labels[index] == "count" and labels[index + 1] in ("mean", "unique"):
            if index == 1:
                raise JaxtpError(f"{path} starts with a summary, not with its data. Remove that.")
            return _cut_before(rows, index)
    counts = len(rows) - _SUMMARY_ROWS
    if counts > 2 and rows[counts - 1].cells == rows[0].cells and len(set(rows[counts].cells)) == 1:
        return _cut_before(rows, counts)
    return rows


def _without_second_table(body: list[Row], names: list[str]) -> list[Row]:
    """The rows above another header. One that could be an incomplete row is taken for that."""
    for index in range(1, len(body) - 1):
        above, row, below = body[index - 1 : index + 2]
        stands_out = row.line > above.line + 1 or len(row.cells) > len(names)
        heads_others = row.cells != names and len(row.cells) == len(below.cells) > 1
        is_words = all(row.cells[1:]) and any(map(_is_word, row.cells)) and not _has_number(row)
        if stands_out and heads_others and is_words:
            return _cut_before(body, index)
    return body


def _names_in(row: Row, data: Row, separator: str) -> list[str]:
    """A row as a header. A comment is one only if it has a name for each cell of `data`."""
    if not row.cells[0].startswith("#"):
        return row.cells
    # Between spaces, a lone # is a column only above whole numbers.
    if len(row.cells) == len(data.cells) and (separator != " " or data.cells[0].isdigit()):
        bare = re.sub(r"^#+\s*(?=\S)(?!of )", "", row.cells[0])
        return row.cells if bare in row.cells else [bare, *row.cells[1:]]
    names = re.findall(r"[^\s,;|]+", " ".join(row.cells).lstrip("#"))
    return names if len(names) == len(data.cells) else []


def _first_data(rows: list[Row], start: int) -> int:
    """The first row from `start` that has numbers, and no word above a column of numbers."""
    numeric = {
        i for row in rows[start + 1 :] for i, cell in enumerate(row.cells) if is_number(cell)
    }
    for index, row in enumerate(rows[start:], start):
        words = {i for i, cell in enumerate(row.cells) if _is_word(cell)}
        is_title = len(row.cells) == 1 < len(numeric)
        if _has_number(row) and not (words & numeric or is_title or _is_comment(row)):
            return index
    return len(rows)


def _count_wanted(cells: list[str], wanted: set[str]) -> int:
    return len(wanted & {fold_name(cell) for cell in cells if not is_number(cell)})


def _are_column_numbers(wanted: set[str], row: Row) -> bool:
    return wanted <= {str(i + 1) for i in range(len(row.cells))}


def _has_numbers_for_names(row: Row, wanted: set[str]) -> bool:
    """Whether what looks like the first row of data is a header, such as land,2019,2020."""
    if _is_pandas_header(row):
        return True
    if not wanted <= set(row.cells) or _are_column_numbers(wanted, row):
        return False
    return len(wanted) > 1 or any(map(_is_word, row.cells))  # One number may match by chance.


def _find_header(rows: list[Row], wanted: set[str], separator: str) -> tuple[list[str], int]:
    """The names, or none, and the number of rows above the data."""
    # The search starts at the first row that names the most columns, and ends at the data.
    hits = [_count_wanted(row.cells, wanted) for row in rows]
    start = hits.index(max(hits))
    end = _first_data(rows, start + 1 if max(hits) else 0)
    data = rows[min(end, len(rows) - 1)]
    if end < len(rows) and not max(hits) and _has_numbers_for_names(data, wanted):
        return data.cells, end + 1

    scores = {}
    for index in range(start, end):
        names, is_comment = _names_in(rows[index], data, separator), _is_comment(rows[index])
        # A remark may have a word for each column, so asking for columns by number overrules it.
        if is_comment and _are_column_numbers(wanted, data):
            continue
        if _count_wanted(names, wanted) or len(names) == len(data.cells):
            # In a tie the first plain row wins, or else the last comment.
            order = index - len(rows) if is_comment else len(rows) - index
            scores[index] = _count_wanted(names, wanted), sum(map(bool, names)), order
    if not scores:
        return [], end
    best = max(scores, key=scores.__getitem__)
    return _names_in(rows[best], data, separator), best + 1


def _without_comments(rows: list[Row]) -> list[Row]:
    """Among numbers, a cell such as `# 9` starts a row that has been commented out."""
    is_numeric = 2 * sum(is_number(row.cells[0]) for row in rows) > len(rows)
    return [
        row
        for row in rows
        if not (_is_comment(row) or (is_numeric and re.match(r"#\s*[-+.\d]", row.cells[0])))
    ]


def find_layout(path: Path, wanted: Sequence[str], from_header: bool) -> Layout:
    """The first table with the `wanted` columns. What is left unread is reported.

    `from_header` says that they are from an earlier table's header, even if they are numbers.
    """
    folded = set(map(fold_name, wanted))
    everything, separator = read_rows(path, folded)
    if not everything:
        raise JaxtpError(f"{path} is empty.")
    if everything[0].line == NAMES_LINE and len(everything) > 1:  # Parquet keeps its names apart.
        return Layout(separator, everything[0].cells, everything[1:])
    rows = _without_summary(path, everything)
    names, start = _find_header(rows[:HEADER_WITHIN], folded, separator)
    if from_header and not names and start < len(rows):
        names, start = rows[start].cells, start + 1
    body = _without_comments(rows[start:])
    if not body:
        raise JaxtpError(f"{path} has no rows of numbers below row {rows[start - 1].line}.")
    if comments := len(rows) - start - len(body):
        say(f"Skipped the rows of {path} that start with # ({comments} in all).")
    is_numbered = not names
    if is_numbered:
        names = [str(i + 1) for i in range(max(len(row.cells) for row in body[:2]))]
        say(f"{path} has no header above row {body[0].line}, so its columns go by number.")
    elif start > 1 or any(map(is_number, names)):
        say(f"The header of {path} is in row {rows[start - 1].line}; the data start below it.")
    first = _without_second_table(body, names)
    if len(first) < len(body) or len(rows) < len(everything):
        say(f"The first table of {path} ends in row {first[-1].line}; the rest is not read.")
    return Layout(separator, names, first, is_numbered)
