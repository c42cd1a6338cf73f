"""`jaxtp report`."""

import errno
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxtp._core.options.sweeps import SweepOptions
from jaxtp._core.progress import say
from jaxtp.cli.flags import flag, shared_flag

if TYPE_CHECKING:
    from jaxtp.sweeps.study import Study


Details = Annotated[
    bool, flag("Also print the other distances and scores, every slope and reason.", "--details")
]


def show(study: "Study", folder: Path, tolerance: float, details: bool) -> None:
    """Print a sweep's report."""
    from jaxtp.sweeps.report.answer import describe_answer
    from jaxtp.sweeps.report.details import describe_details

    print(describe_answer(study, tolerance))
    if details:
        print(f"\n{describe_details(study, tolerance)}")
    print(f"\nResults are in {folder}")
    if not study.table.resolved.all():
        print("To top up, add --out with that folder, and --widths if only some need it.")
    if not details:
        print("For the other figures and reasons, give that folder to jaxtp report --details.")


def report(
    folder: Annotated[Path, typer.Argument(help="A sweep's folder.")],
    tolerance: Annotated[float, shared_flag(SweepOptions, "tolerance")] = SweepOptions.tolerance,
    details: Details = False,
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
    show(study, folder, checked.tolerance, details)
