"""The one reader and writer of users' tables. Rows are named by their line in the file."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.progress import say
from jaxtp.io.formats import fold_name
from jaxtp.io.layout import find_layout
from jaxtp.io.numbers import parse_numbers, to_number


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's cells as text. Columns are numbered, since their `names` need not be distinct."""

    path: Path
    names: list[str]
    cells: pd.DataFrame
    separator: str
    is_numbered: bool  # For want of a header.

    def find(self, name: str) -> int:
        """The column with this name, or else with this name in another case or spacing."""
        matches = [i for i, own in enumerate(self.names) if own == name.strip()] or [
            i for i, own in enumerate(self.names) if fold_name(own) == fold_name(name)
        ]
        if not matches:
            error = unknown("column", name, filter(None, self.names))
            hint = (
                " With no header row, columns are named by their number from 1. If the first row "
                "is a header of numbers, name the features too, with --features."
            )
            raise JaxtpError(f"{self.path}: {error}{hint if self.is_numbered else ''}")
        if len(matches) > 1:
            raise JaxtpError(f"{self.path} has {len(matches)} columns named {name!r}. Rename them.")
        return matches[0]

    def numbers(
        self, names: Sequence[str], decimal: str | None, drop_incomplete: bool, way_out: str = ""
    ) -> pd.DataFrame:
        """These columns as numbers. `way_out` says how else to avoid a column that has none."""
        columns = [self.find(name) for name in names]
        if len(set(columns)) < len(columns):
            raise JaxtpError(f"{self.path} lacks a column of its own for each of {list(names)}.")
        chosen = dict(zip(names, columns, strict=True))
        values = parse_numbers(self.cells, chosen, decimal, self.separator)
        cells = self.cells[columns].set_axis(list(names), axis=1)
        bad = values.isna().any(axis=1)
        if bad.any() and (not drop_incomplete or bad.all()):
            wordy = values.isna().all()
            name = wordy.idxmax() if wordy.any() else values.loc[bad.idxmax()].isna().idxmax()
            row = values[name].isna().idxmax()
            what = (
                f"{cells[name][row][:60]!r} is not a number"
                if cells[name][row]
                else "the cell is empty"
            )
            rows = "this row" if bad.sum() == 1 else f"the {bad.sum()} such rows"
            drop = "" if bad.all() else f", or drop {rows} with --drop-incomplete"
            raise JaxtpError(
                f"{self.path}, row {row}, column {name!r}: {what}. Correct it{drop}{way_out}."
            )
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
    """Read a table that should have the `wanted` columns. `from_header` is as in `find_layout`."""
    separator, names, body, is_numbered = find_layout(path, wanted, from_header)
    padded = [(row + [""] * len(names))[: len(names)] for _, row in body]
    cells = pd.DataFrame(padded, [number for number, _ in body], dtype=object)
    table = Table(path, names, cells, separator, is_numbered)
    for name in wanted:
        table.find(name)
    for number, row in body:
        # Between spaces an empty cell leaves no trace, so a short row would shift silently.
        if len(row) > len(names) or (separator == " " and len(row) < len(names)):
            raise JaxtpError(
                f"{path}, row {number} has {len(row)} cells, but the table has {len(names)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        wrapped = [cell for cell in row if separator and "\n" in cell]
        if wrapped and any(cell.count(separator) >= len(names) - 1 > 0 for cell in wrapped):
            say(f"Row {number} of {path} has a quoted cell that may have swallowed other rows.")
    return table


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The numbers to learn from, with their names as the file spells them."""

    x: np.ndarray
    y: np.ndarray
    features: tuple[str, ...]
    target: str
    left_out: tuple[str, ...] = ()
    is_numbered: bool = False


def _counts_rows(name: str, cells: pd.Series) -> bool:
    """Whether a column has the name and the values of an index, even a filtered or shuffled one."""
    is_made_up = re.fullmatch(r"|unnamed:0(\.\d+)*|(index)?level\d+", fold_name(name))
    if not is_made_up and not re.fullmatch(r"index(\.\d+)?|unnamed:\d+", fold_name(name)):
        return False
    values = cells.map(to_number).dropna()
    if 2 * len(values) <= len(cells) or (values % 1 != 0).any() or values.min() < 0:
        return False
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
    keep_counters: bool = False,
    from_header: bool = False,
) -> Dataset:
    """Read a target and its features: by default the other columns, but for row counters.

    `keep_counters` keeps the counters that have a name.
    """
    table = read_table(path, [target, *(features or ())], from_header)
    target = table.names[table.find(target)]
    left_out = []
    if features is None:
        for index, name in enumerate(table.names):
            # A nameless counter comes first. A named one may be wanted.
            may_go = (
                (name != target and not keep_counters) if name else not any(table.names[:index])
            )
            if may_go and _counts_rows(name, table.cells[index]):
                left_out.append(name)
                how = f" To use it, name {name!r} in --features." if name else ""
                say(f"Column {index + 1} of {path} counts the rows, and is left out.{how}")
            elif not name and table.cells[index].any():
                raise JaxtpError(
                    f"{path}: column {index + 1} has values but no name. "
                    "Name it, or choose the columns with --features."
                )
        features = [name for name in table.names if name not in ("", target, *left_out)]
    names = [table.names[table.find(name)] for name in features]
    if not names or len({*names, target}) <= len(names):
        raise JaxtpError(
            f"{path}: there must be features, each once, apart from the target {target!r}."
        )
    way_out = ", or choose the columns with --features"
    # Counters are read too, since a label such as "Total" among them marks a row that is no data.
    values = table.numbers([*names, target, *left_out], decimal, drop_incomplete, way_out)
    x, y = values[names].to_numpy(), values[target].to_numpy()
    return Dataset(x, y, tuple(names), target, tuple(left_out), table.is_numbered)


def _as_text(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    is_number = re.fullmatch(r"[+-](\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?", cell)
    return cell if is_number else "'" + cell


def to_csv(frame: pd.DataFrame) -> str:
    """A table as CSV in which users' text stays text."""
    return frame.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The same as a file. Spreadsheets need a byte-order mark to read non-ASCII text as UTF-8."""
    text = to_csv(frame)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")
