"""`jaxtp sweep`: its flags."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from jaxtp._options.option import Value
from jaxtp._options.sweeps import Tables, file_options
from jaxtp._runtime.errors import JaxtpError
from jaxtp.cli.flags import TableFlag, flag


def _table_flags() -> list[TableFlag]:
    return [
        TableFlag(table, option)
        for table, options in file_options().items()
        if table not in ("grid", "slurm")
        for option in options
    ]


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise JaxtpError(f"--shard must be I/N, such as 0/4, got {text!r}.")
    return int(index), int(count)


def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A TOML settings file; flags override it.")
    ] = None,
    *,
    shard: Annotated[str | None, flag("I/N: every N-th cell, from the I-th (from 0).")] = None,
    dry_run: Annotated[bool, flag("List the cells and their memory.", "--dry-run")] = False,
    **values: Value,
) -> None:
    """Measure the distance to the infinite-width limit over a range of widths.

    Without a table it runs the built-in sine problem, with twice the default number of draws.
    """
    flags: Tables = {}
    for each in _table_flags():
        if (given := values[each.argument]) is not None:
            flags.setdefault(each.table, {})[each.option.name] = each.parse(given)
    part = _parse_shard(shard)

    from jaxtp.sweeps.schema import overridden, read_settings

    tables = overridden(read_settings(file), flags)

    from jaxtp.cli.launch import launch

    launch(tables, part, dry_run)


_WRITTEN = inspect.signature(sweep)


def declare_flags() -> None:
    """Replace `**values`, for typer, by a flag for each option of the priors now registered."""
    file, *own, _ = _WRITTEN.parameters.values()
    parameters = [file, *(each.parameter() for each in _table_flags()), *own]
    sweep.__signature__ = _WRITTEN.replace(parameters=parameters)  # type: ignore[attr-defined]


declare_flags()
