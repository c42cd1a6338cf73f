"""A sweep's report: the table, the summary and the pictures, rebuilt from its cells."""

import contextlib
import dataclasses
import errno
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxtp._core.progress import say
from jaxtp.expansion.prediction import prediction_values
from jaxtp.io.files import write_atomically, write_json
from jaxtp.plot.canvas import save_figure
from jaxtp.plot.differences import Difference, difference_panels
from jaxtp.plot.distances import comparison_panels, convergence_panels
from jaxtp.plot.held_out import score_panels
from jaxtp.plot.posteriors import Picture, panels, thin
from jaxtp.sweeps.cell import versions
from jaxtp.sweeps.report.columns import ALIGNMENT, SCORED
from jaxtp.sweeps.store.folder import FORMAT_VERSION, Folder
from jaxtp.sweeps.store.identity import SCALED
from jaxtp.sweeps.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURED_SETTINGS = 6
_PICTURED_WIDTHS = 5


def _summary(study: Study) -> dict[str, object]:
    figures = [result.figures for result in study.results]
    return {
        "format_version": FORMAT_VERSION,
        "rates": {
            setting: {distance: dataclasses.asdict(rate) for distance, rate in rates.items()}
            for setting, rates in study.rates.items()
        },
        "predicted": {name: prediction_values(each) for name, each in study.predicted.items()},
        "predicted_for_table": {
            name: prediction_values(each) for name, each in study.predicted_for_table.items()
        },
        "unresolved": {
            str(r.cell): r.figures["reasons"] for r in study.results if r.figures["reasons"]
        },
        "unresolved_distances": {str(r.cell): r.figures["unresolved"] for r in study.results},
        "failures": {str(cell): reason for cell, reason in study.failures.items()},
        "versions": figures[0]["versions"] if figures else versions(),
        "device": ", ".join(sorted({each["device"] for each in figures})),
        "settings": study.settings,
    }


def _posterior_panels(study: Study) -> "Figure":
    # Of each setting's seeds at one width, the first is shown.
    by_setting: dict[str, dict[tuple[int, ...], tuple[str, Picture]]] = {}
    for cell, figures, picture in study.results:
        if picture is not None:
            setting = "" if cell.setting == "default" else f"{cell.setting}\n"
            status = "" if figures["resolved"] else " (not resolved)"
            title = f"{setting}width {cell.width_text}{status}"
            by_setting.setdefault(cell.setting, {}).setdefault(cell.widths, (title, picture))
    most = 8 if len(by_setting) == 1 else 4
    shown = []
    for by_width in list(by_setting.values())[:_PICTURED_SETTINGS]:
        titled = list(by_width.values())
        shown += [titled[index] for index in thin(np.arange(len(titled)), most)]
    return panels(dict(shown), columns=3 if len(shown) in (5, 6) else 4)


def _difference_panels(study: Study) -> "Figure":
    """Of each setting's seeds at one width, the first is shown."""
    by_setting: dict[str, dict[str, Difference]] = {}
    for cell, figures, picture in study.results:
        if "shifts" in figures:
            own = Difference(cell.width_text, figures["resolved"], picture, **figures["shifts"])
            by_setting.setdefault(cell.setting, {}).setdefault(cell.width_text, own)
    if not by_setting:
        return _posterior_panels(study)
    shown = {}
    for setting, by_width in list(by_setting.items())[:_PICTURED_SETTINGS]:
        row = list(by_width.values())
        shown[setting] = [row[index] for index in thin(np.arange(len(row)), _PICTURED_WIDTHS)]
    figure = difference_panels(shown)
    if len(by_setting) > len(shown):
        figure.suptitle(f"The first {len(shown)} of {len(by_setting)} settings")
    return figure


def _has_scores(study: Study) -> bool:
    return any(name in study.table for name in SCORED)


def _figures(study: Study) -> Iterator[tuple[str, "Figure"]]:
    yield "convergence", convergence_panels(study)
    yield "posteriors", _difference_panels(study)
    if len(study.rates) > 1:
        yield "comparison", comparison_panels(study)
    if _has_scores(study):
        yield "scores", score_panels(study, SCORED)
    if SCALED in study.settings and f"{ALIGNMENT}_resolved" in study.table:
        yield ALIGNMENT, score_panels(study, [ALIGNMENT])


@contextlib.contextmanager
def _unless_locked(path: Path) -> Iterator[Path]:
    """Windows will not replace a file that a spreadsheet or a viewer has open."""
    try:
        yield path
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
            raise
        say(
            f"{path} is out of date: it is locked, or open in another program. The results are "
            f"safe. Close it, and run: jaxtp report {path.parent}"
        )


def write_report(folder: Folder) -> Study:
    """Write the report of whatever has finished, and return it."""
    from jaxtp.io.tables import csv_bytes

    folder.settings()
    with folder.lock():
        study = folder.study()
        with _unless_locked(folder.path / "results.csv") as path:
            write_atomically(path, csv_bytes(study.table))
        with _unless_locked(folder.path / "summary.json") as path:
            write_json(path, _summary(study))
        for name, figure in _figures(study):
            for suffix in ("png", "pdf"):
                with _unless_locked(folder.path / f"{name}.{suffix}") as path:
                    save_figure(figure, path)
                figure.set_layout_engine("none")  # It is laid out, which is half of the work.
        if not _has_scores(study):  # They may have been of rows that the model had seen.
            for suffix in ("png", "pdf"):
                with _unless_locked(folder.path / f"scores.{suffix}") as path:
                    path.unlink(missing_ok=True)
    return study
