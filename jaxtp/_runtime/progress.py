"""Progress on standard error: a bar in a terminal, occasional plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Report = Callable[[float, str], None]
_LOG_SECONDS = 30.0


def silent(fraction: float, note: str) -> None:
    """A report that shows nothing."""


def say(message: str) -> None:
    """Write one line of status."""
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def show_progress(title: str, enabled: bool = True) -> Iterator[Report]:
    """Yield `report(fraction done, note)`."""
    if not enabled:
        yield silent
    elif sys.stderr is not None and sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
        ) as bar:
            task = bar.add_task(title, total=1.0, note="")
            yield lambda fraction, note: bar.update(task, completed=fraction, note=note)
    else:
        last = time.monotonic()

        def log(fraction: float, note: str) -> None:
            nonlocal last
            if time.monotonic() - last >= _LOG_SECONDS:
                last = time.monotonic()
                say(f"{title}: {fraction:.0%} {note}")

        yield log
