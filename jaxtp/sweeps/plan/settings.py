"""A command's settings: those of its file, if it has one, and its flags over them."""

import math
from collections.abc import Iterator
from pathlib import Path

from jaxtp._core.errors import check_limit
from jaxtp._core.options.limits import (
    check_cells,
    check_magnitude,
)
from jaxtp._core.options.option import Value
from jaxtp._core.options.sweeps import TOP, WIDTHS, Tables, file_options


def read_settings(path: Path | None) -> Tables:
    """Those of a settings file, or none."""
    if path is None:
        return {table: {} for table in file_options()}
    from jaxtp.sweeps.plan.settings_file import read_file

    return read_file(path)


def _count(value: Value, default: int = 1) -> int:
    return len(value) if isinstance(value, list) else default


def _entries(value: Value) -> Iterator[Value]:
    if isinstance(value, list):
        for entry in value:
            yield from _entries(entry)
    else:
        yield value


def _check_limits(tables: Tables) -> None:
    """Refuse a job that is too large before JAX loads, or the grid is crossed."""
    for table, options in file_options().items():
        for each in options:
            for value in _entries(tables[table].get(each.name)):
                if each.most is not None and isinstance(value, int):
                    check_limit(value, each.most, each.name)
                elif table in ("model", "grid") and isinstance(value, float):
                    check_magnitude(value, each.name)
    check_cells(
        settings=math.prod(map(_count, tables["grid"].values())),
        widths=_count(tables[TOP].get("widths"), len(WIDTHS)),
        seeds=_count(tables[TOP].get("seeds")),
    )


def overridden(tables: Tables, flags: Tables) -> Tables:
    """The settings with each flag that was given. A flag also replaces its grid axis."""
    merged = {table: values | flags.get(table, {}) for table, values in tables.items()}
    of_data = ["data_seed" if name == "seed" else name for name in flags.get("data", {})]
    for name in [*flags.get("model", {}), *of_data]:
        merged["grid"].pop(name, None)
    _check_limits(merged)
    return merged
