"""Progress on standard error: a bar in a terminal, occasional plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from jaxtp._core.stopping import on_stop

Report = Callable[[float, str], None]
_LOG_SECONDS = 30.0
_SETTLING_SECONDS = 2.0


def silent(fraction: float, note: str) -> None:
    """A report that shows nothing."""


def say(message: str) -> None:
    """Write one line of status. The work goes on if nobody is listening any more."""
    with contextlib.suppress(BrokenPipeError):
        print(message, file=sys.stderr, flush=True)


def part_of(report: Report, start: float, stop: float) -> Report:
    """The report of a phase that takes the whole from the fraction `start` to `stop`."""
    return lambda fraction, note: report(start + fraction * (stop - start), note)


def format_seconds(seconds: float) -> str:
    """A rough duration, such as `40 s` or `12 min`."""
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


class _Pace:
    """The time remaining, at the pace of the latest half or so of the time spent.

    The rest would count compilation, and phases that go at another pace.
    """

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._last_fraction = 0.0
        self._older = self._newer = (self._began, 0.0)

    def describe(self, fraction: float, note: str) -> str:
        """The note, with the time remaining once that can be told."""
        now = time.monotonic()
        if fraction < self._last_fraction or not self._last_fraction:  # It has begun again.
            self._older = self._newer = (now, fraction)
        elif now - self._newer[0] > max((now - self._began) / 3, _SETTLING_SECONDS):
            self._older, self._newer = self._newer, (now, fraction)
        self._last_fraction = fraction
        then, before = self._older
        if fraction <= before or now - then < _SETTLING_SECONDS:
            return note
        remaining = (1 - fraction) * (now - then) / (fraction - before)
        return f"{note}, about {format_seconds(remaining)} left"


@contextlib.contextmanager
def show_progress(title: str, enabled: bool = True, timed: bool = True) -> Iterator[Report]:
    """Yield `report(fraction done, note)`. If it is `timed`, the fractions give the time left."""
    describe = _Pace().describe if timed else lambda fraction, note: note
    if not enabled:
        yield silent
    elif sys.stderr is not None and sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        with (
            progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.fields[note]}", markup=False),
                console=Console(stderr=True),
                transient=True,
            ) as bar,
            on_stop(bar.stop),
        ):  # It has hidden the cursor.
            task = bar.add_task(title, total=1.0, note="")

            def update(fraction: float, note: str) -> None:
                bar.update(task, completed=fraction, note=describe(fraction, note))

            yield update
    else:
        last = time.monotonic()

        def log(fraction: float, note: str) -> None:
            nonlocal last
            note = describe(fraction, note)
            if time.monotonic() - last >= _LOG_SECONDS:
                last = time.monotonic()
                say(f"{title}: {fraction:.0%} {note}")

        yield log
