"""How long a sweep's cells will take, and which will run out of budget."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from jaxtp._core.devices import on_accelerator
from jaxtp._core.errors import JaxtpError, reason_of
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import format_seconds
from jaxtp.distance.held_out import SHARE_OF_WORK
from jaxtp.distance.to_limit import measuring_bytes
from jaxtp.expansion.expand import expansion_bytes
from jaxtp.finite.cost.choice import forecast_of
from jaxtp.finite.cost.job import Job, target_of
from jaxtp.finite.cost.memory import estimate_memory, require_room
from jaxtp.finite.cost.pilot import glance, worst_case
from jaxtp.finite.cost.shortfall import foresee_shortfall, shortfall_of, within_budget
from jaxtp.finite.samplers.base import Forecast
from jaxtp.sweeps.cell import Cell, Task
from jaxtp.sweeps.executors.gpus import visible_gpus
from jaxtp.sweeps.term import is_affordable

_MEASURING_SECONDS = 1.0
_TELLING_SHARE = 0.1
_RUNTIME_BYTES = 0.85e9  # Python, JAX, the compiled programs, and the plots.


class Outlook(NamedTuple):
    """A cell's time, and the same in words, with its method and any trouble."""

    seconds: float
    text: str


def _job(task: Task) -> Job:
    return Job.of(task.problem, task.options, for_distance=True)


def _runs_elsewhere(task: Task) -> bool:
    """Whether it will run on an accelerator, where a budget buys more than in this process."""
    if on_accelerator() or task.platform == "cpu":
        return False
    if task.platform is not None:
        return True
    # A command keeps itself on the CPU for the sake of its workers, which take any GPU.
    return os.environ.get("JAX_PLATFORMS") != "cpu" and bool(visible_gpus().names)


def _seconds(task: Task, forecast: Forecast) -> float:
    passes = 1.0 if task.held_out is None else 1 + SHARE_OF_WORK
    if task.log_evidence and not forecast.method.gives_evidence:
        passes += 1
    return passes * within_budget(forecast, task.options).seconds + _MEASURING_SECONDS


def peak_bytes(task: Task) -> float:
    """Roughly the most memory that a process takes for this cell, and its 1/n term."""
    sampling = estimate_memory(task.method, target_of(task.problem), task.options)
    measuring = measuring_bytes(task.problem, task.options)
    has_term = is_affordable(task.problem, task.options.budget)
    expanding = expansion_bytes(task.problem) if has_term else 0
    return _RUNTIME_BYTES + sampling.working + sampling.results + measuring + expanding


def outlook_of(task: Task) -> Outlook:
    """What to expect of a cell, from a few draws of its prior."""
    job = _job(task)
    try:
        with driver_precision(task.problem.x.dtype):
            require_room(task.method, target_of(task.problem), task.options)
            forecast = forecast_of(job, task.method, glance(job.target))
    except JaxtpError as error:
        return Outlook(0.0, f"but it would fail here: {reason_of(error)}")
    seconds = _seconds(task, forecast)
    text = f"time about {format_seconds(seconds)} by {forecast.method.name}"
    if task.options.rtol is not None:
        text += ", or longer for rtol"
    if (
        not _runs_elsewhere(task)
        and (shortfall := shortfall_of(forecast, task.options)) is not None
    ):
        text += f". {shortfall}"
    return Outlook(seconds, text)


def shortfalls(tasks: list[Task]) -> Iterator[tuple[Cell, str]]:
    """Of each setting and width whose budget will not suffice, a cell and the reason."""
    one_seed = {(task.cell.setting, task.cell.widths): task for task in reversed(tasks)}
    for task in reversed(one_seed.values()):
        if _runs_elsewhere(task):
            continue
        shortfall = None
        # A cell that cannot run will say why itself.
        with contextlib.suppress(JaxtpError), driver_precision(task.problem.x.dtype):
            require_room(task.method, target_of(task.problem), task.options)
            shortfall = foresee_shortfall(_job(task), task.method)
        if shortfall is not None:
            yield task.cell, shortfall


def shares_of_time(tasks: list[Task]) -> dict[Cell, float]:
    """Roughly each cell's share of the whole, from sizes alone."""
    of_any_seed = {}
    for alike, task in {(task.cell.setting, task.cell.widths): task for task in tasks}.items():
        job = _job(task)
        with driver_precision(task.problem.x.dtype):
            of_any_seed[alike] = _seconds(
                task, forecast_of(job, task.method, worst_case(job.target))
            )
    seconds = {task.cell: of_any_seed[task.cell.setting, task.cell.widths] for task in tasks}
    total = sum(seconds.values())
    return {cell: each / total for cell, each in seconds.items()}


class TimeLeft:
    """A sweep's time left, from its finished cells.

    The first one only starts the clock: most of its time is compilation, or a wait in a queue.
    """

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._first: tuple[float, float] | None = None
        self._end: float | None = None

    def reach(self, done: float) -> None:
        """A cell has ended, and with it this share of the whole is done."""
        now = time.monotonic()
        self._first = self._first or (now, done)
        then, before = self._first
        # Workers end their first cells together, which says nothing of their pace.
        if done - before >= _TELLING_SHARE and now - then >= (then - self._began) / 2:
            self._end = now + (1 - done) * (now - then) / (done - before)

    def after(self, note: str) -> str:
        """The note, with the time left if that can be told."""
        if self._end is None or (left := self._end - time.monotonic()) <= 0:
            return note
        return f"{note}, about {format_seconds(left)} left"
