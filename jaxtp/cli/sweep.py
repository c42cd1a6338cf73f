"""`jaxtp sweep`: its flags."""

import re
import reprlib
from pathlib import Path
from typing import Annotated

import typer

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import LAYERS
from jaxtp._core.options.option import Value
from jaxtp._core.options.sweeps import file_options
from jaxtp.cli.flags import TableFlag, declare, flag, given_tables
from jaxtp.cli.report import Details


def _table_flags() -> list[TableFlag]:
    return [
        TableFlag(table, option)
        for table, options in file_options().items()
        if table not in ("grid", "slurm")
        for option in options
        if option is not LAYERS
    ]


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (parts := re.fullmatch(r"(\d{1,100})/(\d{1,100})", text)):
        raise JaxtpError(f"--shard must be I/N, such as 0/4, got {reprlib.repr(text)}.")
    return int(parts[1]), int(parts[2])


def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A TOML settings file; flags override it.")
    ] = None,
    *,
    shard: Annotated[
        str | None, flag("Run one part of the cells: 0/4 is the first of four parts, 3/4 the last.")
    ] = None,
    dry_run: Annotated[
        bool, flag("List the cells with their method, memory and time.", "--dry-run")
    ] = False,
    details: Details = False,
    **values: Value,
) -> None:
    """Measure the distance to the limit at each width.

    It samples the finite network's posterior, fits the rate of convergence, and writes a table and
    plots to a folder. The unit of work is a cell: one setting, width and seed. Without --data it
    runs the built-in sine problem, and --num-samples is then 8000 by default. For example:

    \b
    jaxtp sweep --data table.csv --target y --activation relu --widths 16,64,256
    """
    flags = given_tables(_table_flags(), values)
    part = _parse_shard(shard)

    from jaxtp.sweeps.plan.settings import overridden, read_settings

    tables = overridden(read_settings(file), flags)

    from jaxtp.cli.launch import launch

    launch(tables, part, dry_run, details)


def declare_flags() -> None:
    """Give it a flag for each option of the priors now registered."""
    declare(sweep, _table_flags())


declare_flags()
