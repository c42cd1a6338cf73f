"""`jaxtp expand`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.expansion import ExpansionOptions
from jaxtp._core.options.option import Value
from jaxtp._core.options.sweeps import ROWS, TOP, RunOptions, SweepOptions, Tables, file_options
from jaxtp._core.progress import say
from jaxtp.cli.flags import TableFlag, declare, given_tables, shared_flag

if TYPE_CHECKING:
    import numpy as np

    from jaxtp.model.model import Model

_OWN_HELP = {
    "rows": "Training rows. Default: all but the test rows.",
    "widths": "Also print the distances at these widths, such as 512,256x1024.",
}
_OTHER_KEYS = {TOP: ("tolerance", "widths", "fit"), "run": ("device", "dtype")}


def _table_flags() -> list[TableFlag]:
    return [
        TableFlag(table, dataclasses.replace(each, help=_OWN_HELP.get(each.name, each.help)))
        for table, options in file_options().items()
        for each in options
        if table in ("data", "model") or each.name in _OTHER_KEYS.get(table, ())
        if each.name not in ("held_out", "layers", "readout_scaling")
    ]


def expand(
    file: Annotated[
        Path | None, typer.Argument(help="A sweep's settings file; flags override it.")
    ] = None,
    *,
    rtol: Annotated[float, shared_flag(ExpansionOptions, "rtol")] = ExpansionOptions.rtol,
    budget: Annotated[float, shared_flag(ExpansionOptions, "budget")] = ExpansionOptions.budget,
    seed: Annotated[
        int, typer.Option(help="The seed of the random neurons.", min=0, max=2**31 - 1)
    ] = 0,
    **values: Value,
) -> None:
    """Say how wide is wide enough, without sampling.

    At a large width n, the distance to the limit is about c / n. This computes c. Without --data it
    runs the built-in sine problem. For example:

    \b
    jaxtp expand --data table.csv --target y --activation relu --tolerance 0.01
    """
    flags = given_tables(_table_flags(), values)

    from jaxtp.sweeps.plan.settings import overridden, read_settings

    tables = overridden(read_settings(file), flags)
    _print_expansions(tables, ExpansionOptions(rtol=rtol, budget=budget, keep_kernels=False), seed)


def _rows_within_reach(model: "Model", x_test: "np.ndarray", rows: int) -> int:
    """All the rows, if they fit. A part of the images that fills the memory would take hours."""
    from jaxtp.expansion.expand import most_rows

    most = most_rows(model, x_test, rows)
    return most if most == rows or x_test.ndim == 2 else min(most, ROWS)


def _print_expansions(tables: Tables, options: ExpansionOptions, seed: int) -> None:
    import jax

    from jaxtp._core.checks import as_widths
    from jaxtp._core.devices import use_platform
    from jaxtp._core.precision import driver_precision
    from jaxtp._core.progress import show_progress
    from jaxtp.expansion.expand import expansion_of, problem_of
    from jaxtp.expansion.text import describe_expansion, rows_heading
    from jaxtp.model.expression import expression_of
    from jaxtp.sweeps.plan.experiment import build_experiment
    from jaxtp.sweeps.plan.fitted import with_fitted_models

    top, run = SweepOptions.of(tables[TOP]), RunOptions.of(tables["run"])
    tables["data"].pop("held_out", None)  # A sweep's file serves too, but nothing is scored.
    with use_platform(run.device), driver_precision(run.dtype) as dtype:
        experiment = build_experiment(tables, _rows_within_reach, usual_held_out=0)
        if set(experiment.scalings.values()) != {"standard"}:
            raise JaxtpError(
                "The 1/n term is for one model at every width. Take readout_scaling out of the "
                "settings, or use jaxtp sweep."
            )
        for model in experiment.models.values():
            for width in top.widths or ():
                as_widths(width, model.net.depth, drawn=False)
        is_part = bool(experiment.whole)
        if top.fit:
            experiment = with_fitted_models(experiment, {})
        say(experiment.about)
        if is_part:
            say("The 1/n term of the whole table does not fit in memory, so it has no advice.")
        for name, model in experiment.models.items():
            split = experiment.data[name]
            problem = problem_of(model, split.x, split.y, split.x_test, dtype, options)
            with show_progress("Expanding") as report:
                expansion = expansion_of(jax.random.key(seed), problem, options, report)
            if name != "default":
                print(f"\n[{name}]")
            rows = experiment.table_rows
            heading = None if rows is None else rows_heading(len(problem.x), rows)
            text = describe_expansion(expansion, top.tolerance, top.widths or (), heading)
            print(f"{text}\nModel: {expression_of(model)}", flush=True)


def declare_flags() -> None:
    """Give it a flag for each option of the priors now registered."""
    declare(expand, _table_flags())


declare_flags()
