"""`jaxtp report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxtp._options.sweeps import SweepOptions
from jaxtp._runtime.errors import JaxtpError
from jaxtp.cli.flags import shared_flag

if TYPE_CHECKING:
    from jaxtp.sweeps.study import Study


def show(study: "Study", folder: Path, tolerance: float) -> None:
    """Print a sweep's report, and how wide is wide enough."""
    from jaxtp.sweeps.report import describe

    print(describe(study))
    for setting in study.rates:
        try:
            answer = f"{study.width_for(tolerance, setting=setting)}."
        except JaxtpError as error:
            answer = f"unknown. {error}"
        where = "" if setting == "default" else f" ({setting})"
        print(f"Marginals within {tolerance:g} of the limit{where}: {answer}")
    print(f"Results are in {folder}")


def report(
    folder: Annotated[Path, typer.Argument(help="A sweep's folder.")],
    tolerance: Annotated[float, shared_flag(SweepOptions, "tolerance")] = SweepOptions.tolerance,
) -> None:
    """Rebuild a sweep's table and plots from whatever has finished."""
    from jaxtp.sweeps.folder import Folder
    from jaxtp.sweeps.report import write_report

    checked = SweepOptions(tolerance=tolerance)
    show(write_report(Folder(folder)), folder, checked.tolerance)
