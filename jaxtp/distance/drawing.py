"""Drawing until a distance is precise enough."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.progress import Report
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.run.checkpoint import Checkpoint
from jaxtp.finite.run.driver import AnyRun

MAX_GROWTH = 256
DRAWN_PART = 0.97  # Of a progress bar.
_MAX_BYTES = 2**31
_TELLING_DRAWS = 10


class Assessment(Protocol):
    """What some draws show."""

    @property
    def relative_error(self) -> float:
        """That which `rtol` is for."""


Assessed = TypeVar("Assessed", bound=Assessment)


class Stopped(NamedTuple, Generic[Assessed]):
    """What is known when the drawing stops. `missed_rtol` says why it stopped short, if it did."""

    assessed: Assessed
    diagnostics: Diagnostics
    missed_rtol: Reasons = ()


def draw_to_precision(
    run: AnyRun,
    assess: Callable[[int], Assessed],
    bytes_a_draw: float,
    options: DistanceOptions,
    report: Report,
    checkpoint: Checkpoint | None,
) -> Stopped[Assessed]:
    """Draw until `rtol` is met, if it is set and the budget allows. `assess` takes the groups."""
    if options.rtol is not None:
        run.want(options.num_samples)  # A run can be extended only from a whole iteration.
    while True:
        run.draw(report, checkpoint)
        diagnostics, count = run.summary().diagnostics, run.tally.drawn
        assessed = assess(run.sampler.count_groups(diagnostics.ess, count))
        if options.rtol is None or (error := assessed.relative_error) <= options.rtol:
            return Stopped(assessed, diagnostics)
        wanted = count * float(np.clip(1.2 * (error / options.rtol) ** 2, 1.5, 8))
        most = min(
            MAX_GROWTH * options.num_samples,
            count * run.sampler.budgeted_work / max(run.tally.work, 1),
            _MAX_BYTES / bytes_a_draw,
        )
        if run.fell_short or most < 1.1 * count:
            reason = Reason(
                Cause.MISSED_RTOL,
                f"The budget was spent at {count:,} draws and a relative error of {error:.2g}, "
                f"above rtol={options.rtol:g}. Raise budget and num_samples, or rtol.",
                remedies=("budget", "num_samples"),
            )
            return Stopped(assessed, diagnostics, (reason,))
        run.want(min(wanted, most))


def tail_problems(telling: float, ess: float) -> Reasons:
    """The reason not to trust any error bar, if a few `telling` draws dwarf the rest."""
    if telling >= min(_TELLING_DRAWS, ess / 25):
        return ()
    return (
        Reason(
            Cause.HEAVY_TAILS,
            f"The networks' outputs vary so wildly in size that about {telling:.0f} of the draws "
            "decide the error bars, which then do not hold. Use a wider or a shallower network, or "
            "many times the num_samples.",
            remedies=("num_samples",),
        ),
    )
