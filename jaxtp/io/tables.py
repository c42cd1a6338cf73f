"""The one reader and writer of users' tables. Rows are named by their line in the file."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtp._core.errors import JaxtpError, check_limit, unknown
from jaxtp._core.options.limits import MAX_TABLE_ROWS
from jaxtp._core.progress import say
from jaxtp.io.dataset import Dataset
from jaxtp.io.formats import Row, fold_name, read_rows
from jaxtp.io.labels import are_labels, classes_of, has_label
from jaxtp.io.layout import ROW_NAMES, first_table, without_totals
from jaxtp.io.numbers import is_number, parse_numbers, to_number

_CHOOSE = ", or choose the columns with --features"


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's cells as text. Columns are numbered, since their `names` need not be distinct."""

    path: Path
    names: pd.Index
    body: list[Row]
    cells: pd.DataFrame
    separator: str
    is_numbered: bool  # For want of a header.

    def find(self, name: str) -> int:
        """The column with this name, or else with this name in another case or spacing."""
        if name in self.names and isinstance(column := self.names.get_loc(name), int):
            return column
        matches = [i for i, own in enumerate(self.names) if fold_name(own) == fold_name(name)]
        if not matches:
            raise JaxtpError(f"{self.path}: {unknown('column', name, filter(None, self.names))}")
        if len(matches) > 1:
            raise JaxtpError(f"{self.path} has {len(matches)} columns named {name!r}. Rename them.")
        return matches[0]

    def numbers(
        self,
        names: Sequence[str],
        decimal: str | None,
        drop_incomplete: bool,
        way_out: str = "",
        labels: str | None = None,
    ) -> pd.DataFrame:
        """These columns as numbers. `way_out` says how else to avoid a column that has none.

        The column named `labels` holds text, and a row must have some there too.
        """
        columns = {self.find(name): name for name in names}
        if len(columns) < len(names):
            raise JaxtpError(f"{self.path} lacks a column of its own for each of {list(names)}.")
        parsed = parse_numbers(self.cells, columns, decimal, self.separator)
        body = without_totals(self.path, self.body, parsed[list(columns)])
        values = parsed.iloc[: len(body), list(columns)].set_axis(list(names), axis=1)
        if labels is not None:
            values[labels] = np.where(
                has_label(self.cells[self.find(labels)][: len(body)]), 0, np.nan
            )
        widths, width = pd.Series({row.line: len(row.cells) for row in body}), len(self.names)
        # Between spaces an empty cell leaves no trace, so a short row would shift silently.
        is_ragged = widths != width if self.separator == " " else widths > width
        bad = is_ragged | values.isna().any(axis=1)
        if bad.any() and (not drop_incomplete or bad.all()):
            line = bad.idxmax()
            rows = "this row" if bad.sum() == 1 else f"the {bad.sum()} such rows"
            advice = "" if bad.all() else f", or drop {rows} with --drop-incomplete"
            if is_ragged[line]:
                fault = f"row {line} has {widths[line]} cells, but the table has {width}"
                raise JaxtpError(f"{self.path}, {fault}. Correct the row{advice}.")
            name = values.loc[line].isna().idxmax()
            cell = self.cells[self.find(name)][line]
            wanted = "a label" if name == labels else "a number"
            what = f"{cell[:60]!r} is not {wanted}" if cell else "the cell is empty"
            where = f"{self.path}, row {line}, column {name!r}"
            raise JaxtpError(f"{where}: {what}. Correct it{advice}{way_out}.")
        if bad.any():
            rows = ", ".join(map(str, bad.index[bad][:10])) + (", …" if bad.sum() > 10 else "")
            say(f"Dropped {bad.sum()} incomplete rows of {self.path}: {rows}.")
        return values[~bad]

    def beside(self, numbers: pd.DataFrame, results: dict[str, np.ndarray]) -> pd.DataFrame:
        """The rows that `numbers` came from, followed by new columns, which keep their names."""
        copied = self.cells.loc[numbers.index].copy()
        for name in numbers:
            copied[self.find(name)] = numbers[name]
        copied.columns = [f"input_{name}" if name in results else name for name in self.names]
        return pd.concat([copied, pd.DataFrame(results, numbers.index)], axis=1)


def read_table(path: Path, wanted: Sequence[str], from_header: bool = False) -> Table:
    """The first table that should have the `wanted` columns.

    `from_header` says that they are from an earlier table's header, even if they are numbers.
    """
    folded = set(map(fold_name, wanted))
    rows, separator = read_rows(path, folded)
    header, body = first_table(path, rows, folded, separator, from_header)
    names = header or [str(i + 1) for i in range(max(len(row.cells) for row in body[:2]))]
    padded = [(row.cells + [""] * len(names))[: len(names)] for row in body]
    cells = pd.DataFrame(padded, [row.line for row in body], dtype=object)
    for row in body if separator else ():
        if any(cell.count(separator) >= len(names) - 1 for cell in row.cells if "\n" in cell):
            say(f"Row {row.line} of {path} has a quoted cell that may have swallowed other rows.")
    return Table(path, pd.Index(names, object), body, cells, separator, is_numbered=not header)


def _names_rows(name: str, cells: pd.Series) -> bool:
    """Whether a column has the name and the values of an index, even a filtered or shuffled one."""
    is_made_up = re.fullmatch(r"|unnamed:0(\.\d+)*|(index)?level\d+", fold_name(name))
    if not is_made_up and not re.fullmatch(r"index(\.\d+)?|unnamed:\d+", fold_name(name)):
        return name == ROW_NAMES
    values = cells.map(to_number).dropna()
    if 2 * len(values) <= len(cells) or (values % 1 != 0).any() or values.min() < 0:
        return not name and values.empty and cells.any()
    # A measurement that starts this low and spans this little would repeat some of its values.
    reach = max(len(values), 10)
    is_dense = values.min() < reach and values.max() < reach * len(values)
    steps_by_one = (values.diff().dropna() == 1).mean() >= 0.8
    return bool(steps_by_one or (values.is_unique and (is_made_up or is_dense)))


def read_dataset(
    path: Path,
    target: str,
    features: Sequence[str] | None = None,
    decimal: str | None = None,
    drop_incomplete: bool = False,
    keep_counters: bool = False,  # Those that have a name.
    from_header: bool = False,
    most_rows: int = MAX_TABLE_ROWS,
) -> Dataset:
    """Read a target and its features: by default the other columns, but for the rows' names."""
    table = read_table(path, [target, *(features or ())], from_header)
    check_limit(len(table.body), most_rows, f"The number of rows of {path}", "Use fewer.")
    target = table.names[table.find(target)]
    left_out = []
    for index, name in enumerate(table.names if features is None else ()):
        # A nameless counter comes first. A named one may be wanted.
        may_go = (name != target and not keep_counters) if name else not any(table.names[:index])
        if may_go and _names_rows(name, table.cells[index]):
            left_out.append(name)
            say(f"Column {index + 1} of {path} names or counts the rows, and is not a feature.")
        elif not name and table.cells[index].any():
            raise JaxtpError(
                f"{path}: column {index + 1} has values but no name. Name it{_CHOOSE}."
            )
    features = features or [name for name in table.names if name not in ("", target, *left_out)]
    names = [table.names[table.find(name)] for name in features]
    if not names:
        raise JaxtpError(f"{path} has no features, apart from the target {target!r}.")
    cells, classes = table.cells[table.find(target)], None
    if target not in names and are_labels(cells):
        values = table.numbers(names, decimal, drop_incomplete, _CHOOSE, labels=target)
        classes = classes_of(path, target, cells[values.index])
        values[target] = cells[values.index].map(classes.index)
    else:
        values = table.numbers([*names, target], decimal, drop_incomplete, _CHOOSE)
    x, y = values[names].to_numpy(), values[target].to_numpy(np.float64)
    lines = values.index.to_numpy()
    return Dataset(x, y, tuple(names), target, tuple(left_out), table.is_numbered, classes, lines)


def _as_text(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not is_number(cell)
    return f"'{cell}" if is_formula else cell


def to_csv(frame: pd.DataFrame) -> str:
    """A table as CSV in which users' text stays text."""
    return frame.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The same as a file. Spreadsheets need a byte-order mark to read non-ASCII text as UTF-8."""
    text = to_csv(frame)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")
