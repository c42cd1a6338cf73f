"""`jaxtp fit`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from jaxtp._core.errors import JaxtpError, check_limit
from jaxtp._core.options.limits import MAX_DEPTH, MAX_TABLE_ROWS
from jaxtp._core.options.sweeps import DataOptions
from jaxtp.cli.flags import flag, parse_list, parse_per_layer, shared_flag
from jaxtp.cli.outputs import FIGURE, MODEL, Overwrite, check_output, check_replaceable


def fit(
    data: Annotated[Path, typer.Argument(help="The table to fit.")],
    target: Annotated[str, shared_flag(DataOptions, "target")],
    out: Annotated[Path, flag("Where to save the model.")],
    features: Annotated[str | None, shared_flag(DataOptions, "features")] = None,
    decimal: Annotated[str | None, shared_flag(DataOptions, "decimal")] = None,
    drop_incomplete: Annotated[bool, shared_flag(DataOptions, "drop_incomplete")] = False,
    activation: Annotated[
        str, flag("The activation: one, or one per layer. Default: the best by the evidence.")
    ] = "auto",
    depth: Annotated[
        int | None, flag("The number of hidden layers. Default: the best by the evidence.")
    ] = None,
    num_restarts: Annotated[int, typer.Option(help="Further fits from random starts.", min=0)] = 0,
    seed: Annotated[
        int, typer.Option(help="The seed of the restarts and the subsets.", min=0, max=2**31 - 1)
    ] = 0,
    plot: Annotated[Path | None, flag("Plot the report in this PNG, PDF or SVG file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a Student-t process to a table.

    It saves the model, and reports how well it predicts. For example:

    \b
    jaxtp fit table.csv --target y --out model.npz
    """
    check_output(out, data)
    check_output(plot, data, out)
    check_replaceable(out, MODEL, overwrite)
    check_replaceable(plot, FIGURE, overwrite)
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise JaxtpError(f"--plot must end in .png, .pdf or .svg, got {plot}.")
    check_limit(depth or 0, MAX_DEPTH, "depth")

    import jax

    from jaxtp.io.saved import save
    from jaxtp.io.tables import read_dataset
    from jaxtp.regression.selection import MAX_ROWS, fit_regressor
    from jaxtp.regression.summary import describe_fit

    columns = None if features is None else parse_list(features, str, "--features")
    most_rows = MAX_TABLE_ROWS if drop_incomplete else MAX_ROWS
    table = read_dataset(data, target, columns, decimal, drop_incomplete, most_rows=most_rows)
    fitted = fit_regressor(
        table.x,
        table.y,
        activation=parse_per_layer(activation, str, "--activation"),
        depth="auto" if depth is None else depth,
        key=jax.random.key(seed),
        num_restarts=num_restarts,
        progress=True,
    )
    fitted = dataclasses.replace(
        fitted, features=table.features, target=table.target, numbered=table.is_numbered
    )
    save(out, fitted)
    loo = fitted.summarise()
    print(describe_fit(fitted, loo))
    if plot is not None:
        from jaxtp.plot.canvas import save_figure
        from jaxtp.plot.regression import fit_panels

        save_figure(fit_panels(table.y, loo, fitted.relevance, table.features, table.target), plot)
    print(f"\nSaved to {out}")
