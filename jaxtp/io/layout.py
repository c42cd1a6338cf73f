"""Which of a file's rows are the header and the data of its first table."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtp._core.errors import JaxtpError
from jaxtp._core.progress import say
from jaxtp.io.formats import COMMENT_MARKS, HEADER_WITHIN, Row, count_wanted
from jaxtp.io.numbers import is_number

ROW_NAMES = "row.names"
_TOTALS_WITHIN = 12
_MISSING = re.compile(r"|n\.?/?a\.?|<na>|[+-]?(nan|inf)|null|none|missing|[?.–—-]+|#n/a|#\S+[!?]")
_STATISTIC = re.compile(
    r"(?i)\b(?:(?P<sum>(sub)?total[se]?|sums?|summe|gesamt|somme|^all$)|(?P<mean>means?|averages?|avg)"
    r"|(?P<std>std|std?dev|sd|deviation)|(?P<min>min|minimum)|(?P<max>max|maximum)"
    r"|(?P<median>median)|(?P<count>count|^n$)|(?P<var>var|variance)|(?P<sem>se|sem))\b"
)


def is_missing(cell: str) -> bool:
    """Whether a cell says that it has no value."""
    return bool(_MISSING.fullmatch(cell.lower()))


def _is_word(cell: str) -> bool:
    has_letter = any(map(str.isalpha, cell))
    return has_letter and not is_number(cell) and not is_missing(cell)


def _has_number(row: Row) -> bool:
    return any(map(is_number, row.cells))


def _is_pandas_header(row: Row) -> bool:
    """Whether a row is 0, 1, 2 …, perhaps after the name of an index."""
    numbers = row.cells if is_number(row.cells[0]) else row.cells[1:]
    first = 1 if row.cells[:2] == ["", "1"] and len(numbers) > 1 else 0
    return bool(numbers) and numbers == [str(first + i) for i in range(len(numbers))]


def _is_comment(row: Row) -> bool:
    """Whether a row starts with a mark, other than as the label #12 or the error #N/A."""
    first = row.cells[0]
    is_lone_mark = first in COMMENT_MARKS and row.text.startswith(f"{first} ")
    is_remark = first.startswith(COMMENT_MARKS) and _is_word(first) and not _has_number(row)
    return is_lone_mark or is_remark or bool(re.fullmatch(r"(?i)#+|@attribute\b.*", first))


def _cut_before(rows: list[Row], start: int) -> list[Row]:
    """The rows above a second table, without its own header and title."""
    while start > 1 and not _has_number(rows[start - 1]):
        start -= 1
    return rows[:start]


def _without_second_table(body: list[Row], names: list[str]) -> list[Row]:
    """The rows above `describe()`, or above a header that could not be an incomplete row."""
    for index, (row, below) in enumerate(itertools.pairwise(body)):
        is_counts = re.match(r"count( .*)?\n(mean|unique)\b", f"{row.cells[0]}\n{below.cells[0]}")
        stands_out = row.line > body[index - 1].line + 1 or len(row.cells) > len(names)
        heads_others = index > 0 and row.cells != names and len(row.cells) == len(below.cells) > 1
        is_words = not _has_number(row) and all(row.cells[1:]) and any(map(_is_word, row.cells))
        if is_counts or (stands_out and heads_others and is_words):
            has_header = is_counts and index > 0 and _is_pandas_header(body[index - 1])
            return _cut_before(body, index - 1 if has_header else index)
    return body


def _names_in(row: Row, data: Row, wanted: set[str], separator: str) -> list[str]:
    """A row as a header. A comment is one only if it names each cell of `data`, and a `wanted`."""
    names, first = row.cells, row.cells[0]
    if not first.startswith(COMMENT_MARKS):
        return names if count_wanted(names, wanted) or len(names) == len(data.cells) else []
    if not first.startswith("#"):  # As in `% fat,a,y`. Between spaces, any remark would fit.
        names = names if separator != " " or re.match(r"%\w", first) else []
    # Between spaces, a lone # is a column only above whole numbers.
    elif len(names) == len(data.cells) and (separator != " " or data.cells[0].isdigit()):
        bare = re.sub(r"^#+\s*(?=\S)(?!of )", "", first)
        names = names if bare in names else [bare, *names[1:]]
    else:
        names = re.findall(r"[^\s,;|]+", " ".join(names).lstrip("#"))
    is_named = count_wanted(names, wanted) or _has_numbers_for_names(names, wanted)
    return names if len(names) == len(data.cells) and is_named else []


def _first_data(rows: list[Row], start: int) -> int:
    """The first row from `start` that has numbers, and no word above a column of numbers."""
    below = rows[start + 1 :]
    numeric = {i for row in below for i, cell in enumerate(row.cells) if is_number(cell)}
    for index, row in enumerate(rows[start:], start):
        words = {i for i, cell in enumerate(row.cells) if _is_word(cell)}
        is_title = len(row.cells) == 1 < len(numeric)
        if _has_number(row) and not (words & numeric or is_title or _is_comment(row)):
            return index
    return len(rows)


def _has_numbers_for_names(cells: list[str], wanted: set[str]) -> bool:
    """Whether what looks like a row of data is a header, such as land,2019,2020."""
    if not wanted <= set(cells) or wanted <= {str(i + 1) for i in range(len(cells))}:
        return False
    return len(wanted) > 1 or any(map(_is_word, cells))  # One number may match by chance.


def _find_header(rows: list[Row], wanted: set[str], separator: str) -> tuple[list[str], int]:
    """The names, or none, and the number of rows above the data."""
    # The search starts at the first row that names the most columns, and ends at the data.
    hits = [count_wanted(row.cells, wanted) for row in rows]
    start = hits.index(max(hits))
    end = _first_data(rows, start + 1 if max(hits) else 0)
    data = rows[min(end, len(rows) - 1)]
    is_header = _is_pandas_header(data) or _has_numbers_for_names(data.cells, wanted)
    if end < len(rows) and not max(hits) and is_header:
        return data.cells, end + 1
    # In a tie the first plain row wins, or else the last comment.
    order = sorted(range(start, end), key=lambda i: end - i if _is_comment(rows[i]) else 0)
    headers = {i: _names_in(rows[i], data, wanted, separator) for i in order}
    scores = {i: (count_wanted(n, wanted), sum(map(bool, n))) for i, n in headers.items() if n}
    best = max(scores, key=scores.__getitem__, default=None)
    return ([], end) if best is None else (headers[best], best + 1)


def first_table(
    path: Path, rows: list[Row], wanted: set[str], separator: str, from_header: bool
) -> tuple[list[str], list[Row]]:
    """The names, if there is a header, and the rows. What is left unread is reported."""
    if not rows:
        raise JaxtpError(f"{path} is empty.")
    if path.suffix.lower() == ".parquet" and len(rows) > 1:  # Its names are never in doubt.
        return rows[0].cells, rows[1:]
    names, start = _find_header(rows[:HEADER_WITHIN], wanted, separator)
    if from_header and not names and start < len(rows):
        names, start = rows[start].cells, start + 1
    body = [row for row in rows[start:] if not _is_comment(row)]
    # Among numbers, a cell such as `# 9` starts a row that has been commented out.
    if 2 * sum(is_number(row.cells[0]) for row in body) > len(body):
        body = [row for row in body if not re.match(r"#\s*[-+.\d]", row.cells[0])]
    first = body and _without_second_table(body, names or body[0].cells)
    if not first:
        raise JaxtpError(f"{path} has no rows of data below row {rows[start - 1].line}.")
    if not names:
        say(f"{path} has no header above row {body[0].line}, so its columns go by number.")
    elif start > 1 or any(map(is_number, names)):
        say(f"The header of {path} is in row {rows[start - 1].line}; the data start below it.")
    if len(body) < len(rows) - start:
        say(f"Skipped the comments of {path} ({len(rows) - start - len(body)} in all).")
    if len(first) < len(body):
        say(f"The first table of {path} ends in row {first[-1].line}; the rest is not read.")
    # R writes no name above its rows' names. Without quotes, a decimal comma would look the same.
    is_like_r = re.match(r'"|[^\s.,;|]+\s' if separator in " \t" else '"', first[0].text)
    is_one_short = names and all(len(row.cells) == len(names) + 1 for row in first)
    if is_like_r and is_one_short and not re.search(r'[\t,;|]("")?$', rows[start - 1].text):
        return [ROW_NAMES, *names], first
    return names, first


def _sums_up(row: Row, data: list[Row], values: pd.DataFrame) -> bool:
    """Whether a row's numbers are a statistic of the `data`, beyond what chance would give."""
    own, above = values.loc[row.line], values.iloc[: len(data)]
    is_telling = own.notna() & (above.std() > 0)
    own, above = own[is_telling], above.loc[:, is_telling]
    # A label that the data have too, such as Average, is a category.
    labels = [found for found in map(_STATISTIC.search, row.cells) if found]
    named = [str(m.lastgroup) for m in labels if not any(m.string in r.cells for r in data)]
    is_apart = row.line - data[-1].line > values.index.diff().min() and len(data) > 2
    for statistic in [*named, "sum", "mean", "count"]:
        exact = getattr(above, statistic)()
        # The rows may show fewer digits than went into their sum.
        agrees = (own - exact).abs() <= (above.std() + (exact - above.mean()).abs()) / 100
        if statistic in (*named, "sum"):
            agrees |= np.any([own == exact.round(digits) for digits in range(9)], axis=0)
        is_stale = np.isclose(own, exact, rtol=0.2) & bool(named)  # Its range misses some rows.
        towers = (agrees | is_stale) & (own.abs() > 2.5 * above.abs().max())
        most = (agrees & (above.eq(own).mean() <= 0.2)).mean() > 0.5  # A common value is no sign.
        is_new, is_marked = agrees.all() and not above.eq(own).any().all(), named or is_apart
        is_strong = len(own) > 1 and ((most and towers.any()) or (is_marked and is_new))
        if is_strong or (statistic in named and most) or (is_marked and towers.mean() >= 0.2):
            return True
    return False


def without_totals(path: Path, body: list[Row], values: pd.DataFrame) -> list[Row]:
    """The rows above the last ones that sum them up. `values` holds their numbers, by line."""
    subtotals = [i for i, row in enumerate(body) if i > 1 and "total" in str(row.cells).lower()]
    for start in sorted({*subtotals[:1], *range(2, len(body))[-_TOTALS_WITHIN:]}):
        data = _cut_before(body, start)
        if _sums_up(body[start], data, values):
            totals = f"Row {body[start].line} of {path} sums up the rows above it"
            is_described = values.iloc[start].eq(len(data)).all()  # `describe()` counts first.
            for row in [] if is_described else filter(_has_number, body[start + 1 :]):
                if not any(map(_STATISTIC.search, row.cells)) and not _sums_up(row, data, values):
                    raise JaxtpError(f"{totals}, but row {row.line} does not. Remove all totals.")
            say(f"{totals}, so the table ends before these totals.")
            return data
    return body
