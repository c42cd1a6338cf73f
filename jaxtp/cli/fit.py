"""`jaxtp fit`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtp._core.errors import JaxtpError, check_limit, unknown
from jaxtp._core.options.limits import MAX_DEPTH, MAX_TABLE_ROWS
from jaxtp._core.options.sweeps import DataOptions
from jaxtp.cli.flags import flag, parse_list, parse_per_layer, shared_flag
from jaxtp.cli.outputs import FIGURE, MODEL, Overwrite, check_output, check_replaceable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxtp.io.dataset import Dataset

_LIKELIHOODS = ("gaussian", "bernoulli", "categorical")


def _report_regressor(
    table: "Dataset", out: Path, has_plot: bool, **options: Any
) -> "Figure | None":
    from jaxtp.io.saved import save
    from jaxtp.regression.selection import fit_regressor
    from jaxtp.regression.summary import describe_fit

    fitted = fit_regressor(table.x, table.y, progress=True, **options)
    fitted = dataclasses.replace(
        fitted, features=table.features, target=table.target, numbered=table.is_numbered
    )
    save(out, fitted)
    loo = fitted.summarise()
    print(describe_fit(fitted, loo))
    if not has_plot:
        return None
    from jaxtp.plot.fits import regression_panels

    return regression_panels(table.y, loo, fitted.relevance, table.features, table.target)


def _report_classifier(
    table: "Dataset", out: Path, has_plot: bool, num_restarts: int, **options: Any
) -> "Figure | None":
    from jaxtp.classification.fitting import fit_classifier
    from jaxtp.classification.summary import describe_classifier
    from jaxtp.io.saved import save

    assert table.classes is not None
    if num_restarts:
        raise JaxtpError("--num-restarts is for regression, and the target holds labels.")
    fitted = fit_classifier(table.x, table.y, table.classes, progress=True, **options)
    fitted = dataclasses.replace(
        fitted, features=table.features, target=table.target, numbered=table.is_numbered
    )
    save(out, fitted)
    left_out = fitted.left_out()
    print(describe_classifier(fitted, left_out))
    if not has_plot:
        return None
    from jaxtp.plot.fits import classification_panels

    return classification_panels(table.y, left_out, fitted.relevance, table.features)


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
    likelihood: Annotated[
        str | None,
        flag("bernoulli or categorical takes a target of numbers as labels. Text always is."),
    ] = None,
    num_restarts: Annotated[
        int, typer.Option(help="Further fits of a regressor, from random starts.", min=0)
    ] = 0,
    average: Annotated[
        bool | None,
        flag(
            "Average predictions over the hyperparameters. Default: on small tables of numbers.",
            "--average/--no-average",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(help="The seed of the restarts and the subsets.", min=0, max=2**31 - 1)
    ] = 0,
    plot: Annotated[Path | None, flag("Plot the report in this PNG, PDF or SVG file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit the limit to a table: a Student-t process, or for labels a classifier.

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

    if likelihood not in (None, *_LIKELIHOODS):
        raise unknown("likelihood for fit,", likelihood, _LIKELIHOODS)
    import jax

    from jaxtp.io.tables import read_dataset
    from jaxtp.io.targets import as_labels, check_target
    from jaxtp.model.likelihoods.description import BUILT_IN
    from jaxtp.regression.selection import MAX_ROWS

    columns = None if features is None else parse_list(features, str, "--features")
    most_rows = MAX_TABLE_ROWS if drop_incomplete else MAX_ROWS
    table = read_dataset(data, target, columns, decimal, drop_incomplete, most_rows=most_rows)
    table = as_labels(table, likelihood)
    if likelihood in ("gaussian", "bernoulli"):
        check_target(table, BUILT_IN[likelihood]())
    figure = (_report_regressor if table.classes is None else _report_classifier)(
        table,
        out,
        has_plot=plot is not None,
        activation=parse_per_layer(activation, str, "--activation"),
        depth="auto" if depth is None else depth,
        key=jax.random.key(seed),
        num_restarts=num_restarts,
        average="auto" if average is None else average,
    )
    if plot is not None and figure is not None:
        from jaxtp.plot.canvas import save_figure

        save_figure(figure, plot)
    print(f"\nSaved to {out}")
