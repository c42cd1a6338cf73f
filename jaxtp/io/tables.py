"""The one reader and writer of users' tables. Rows are named by their line in the file."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.progress import say
from jaxtp.io.layout import find_layout, fold_name
from jaxtp.io.numbers import parse_numbers


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's cells as text. Columns are numbered, since their `names` need not be distinct."""

    path: Path
    names: list[str]
    cells: pd.DataFrame
    separator: str

    def find(self, name: str) -> int:
        """The column with this name, or else with this name in another case or spacing."""
        matches = [i for i, own in enumerate(self.names) if own == name.strip()] or [
            i for i, own in enumerate(self.names) if fold_name(own) == fold_name(name)
        ]
        if not matches:
            error = unknown("column", name, filter(None, self.names))
            raise JaxtpError(f"{self.path}: {error} (The table needs a header row.)")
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
        values = parse_numbers(
            self.cells, dict(zip(names, columns, strict=True)), decimal, self.separator
        )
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
            drop = (
                "" if bad.all() else f", or drop the {bad.sum()} such rows with --drop-incomplete"
            )
            raise JaxtpError(
                f"{self.path}, row {row}, column {name!r}: {what}. Mend it{drop}{way_out}."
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


def read_table(path: Path, wanted: Sequence[str]) -> Table:
    """Read a table whose header should have the `wanted` columns."""
    separator, above, (line, names), body = find_layout(path, wanted)
    if not body:
        raise JaxtpError(f"{path} has no rows below its header, which is in row {line}.")
    padded = [(row + [""] * len(names))[: len(names)] for _, row in body]
    cells = pd.DataFrame(padded, [number for number, _ in body], dtype=object)
    table = Table(path, names, cells, separator)
    for name in wanted:
        table.find(name)
    for number, row in body:
        # Between spaces an empty cell leaves no trace, so a short row would shift silently.
        if len(row) > len(names) or (separator == " " and len(row) < len(names)):
            raise JaxtpError(
                f"{path}, row {number} has {len(row)} cells, but the header has {len(names)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        if any("\n" in cell and cell.count(separator) >= len(names) - 1 > 0 for cell in row):
            say(f"Row {number} of {path} has a quoted cell that may have swallowed other rows.")
    if above:
        say(f"The header of {path} is in row {line}; the rows above it are not read.")
    return table


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The numbers to learn from, with their names as the file spells them."""

    x: np.ndarray
    y: np.ndarray
    features: tuple[str, ...]
    target: str


def read_dataset(
    path: Path,
    target: str,
    features: Sequence[str] | None = None,
    decimal: str | None = None,
    drop_incomplete: bool = False,
) -> Dataset:
    """Read a target and its features: by default all the other columns."""
    table = read_table(path, [target, *(features or ())])
    target = table.names[table.find(target)]
    if features is None:
        for index, name in enumerate(table.names):
            if not name and table.cells[index].any():
                raise JaxtpError(
                    f"{path}: column {index + 1} has values but no name; it may number the rows. "
                    "Name it, or choose the columns with --features."
                )
        features = [name for name in table.names if name and name != target]
    names = [table.names[table.find(name)] for name in features]
    if not names or len({*names, target}) <= len(names):
        raise JaxtpError(
            f"{path}: there must be features, each once, apart from the target {target!r}."
        )
    way_out = ", or choose the columns with --features"
    values = table.numbers([*names, target], decimal, drop_incomplete, way_out).to_numpy()
    return Dataset(values[:, :-1], values[:, -1], tuple(names), target)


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
