"""`jaxtp report`."""

import errno
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxtp._core.options.sweeps import SweepOptions
from jaxtp._core.progress import say
from jaxtp.cli.flags import shared_flag

if TYPE_CHECKING:
    from jaxtp.sweeps.study import Study


def show(study: "Study", folder: Path, tolerance: float) -> None:
    """Print a sweep's report, and how wide is wide enough."""
    from jaxtp.sweeps.report.text import describe, describe_widths

    print(describe(study))
    print(describe_widths(study, tolerance))
    if not study.table.resolved.all():
        print("To top up, add --out with the folder below, and --widths if only some need it.")
    print(f"Results are in {folder}")


def report(
    folder: Annotated[Path, typer.Argument(help="A sweep's folder.")],
    tolerance: Annotated[float, shared_flag(SweepOptions, "tolerance")] = SweepOptions.tolerance,
) -> None:
    """Rebuild a sweep's table and plots.

    It uses the cells that have finished, so it also works while the sweep runs.
    """
    from jaxtp.sweeps.report.files import write_report
    from jaxtp.sweeps.store.folder import Folder

    checked = SweepOptions(tolerance=tolerance)
    try:
        study = write_report(Folder(folder))
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
            raise
        study = Folder(folder).study()
        say(f"{folder} cannot be written to, so its table and plots are not rebuilt.")
    show(study, folder, checked.tolerance)
