"""A cell of a sweep: one setting, width and seed."""

import dataclasses
import importlib.metadata
import math
import re
import time
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from jaxtp._core.cores import in_background
from jaxtp._core.devices import describe_devices, use_platform
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import Report, part_of
from jaxtp._core.reasons import Cause, Reasons, has_cause
from jaxtp._core.types import Key
from jaxtp._numerics.random import folded, key_of
from jaxtp._numerics.statistics import normalised, resample
from jaxtp._version import __version__
from jaxtp.distance.held_out import SHARE_OF_WORK, HeldOut, Score
from jaxtp.distance.measurement import Measurement
from jaxtp.distance.to_limit import limit_of, measure
from jaxtp.expansion.prediction import proportions_of
from jaxtp.finite.alignment import Alignment
from jaxtp.finite.diagnostics import BUDGET_SPENT
from jaxtp.finite.observables import Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.run.checkpoint import Checkpoint
from jaxtp.finite.run.driver import AnyRun
from jaxtp.finite.run.evidence import evidence_of
from jaxtp.finite.samplers.base import AnySampler
from jaxtp.limit.process import Process
from jaxtp.model.description import Description
from jaxtp.plot.posteriors import Picture, make_picture
from jaxtp.sweeps.limits import ExactLimit, Limit, SampledLimit
from jaxtp.sweeps.plan.effort import Effort, gains
from jaxtp.sweeps.report.columns import ALIGNMENT, takes_alignment
from jaxtp.sweeps.store.cell_values import Figures, gap_figures, score_figures, shift_figures
from jaxtp.sweeps.store.identity import digest, sampler_identity

_CURVES = 40
_GRID = 80
_DOTS = 2000
_LIMIT_STREAM = 2  # The distances take the two before it.


class Family(NamedTuple):
    """A setting's networks whose widths are in these proportions. One 1/n term serves them all."""

    setting: str
    proportions: tuple[int, ...]


class Cell(NamedTuple):
    """A cell's identity."""

    setting: str
    widths: tuple[int, ...]
    seed: int

    @property
    def name(self) -> str:
        """A file name for it: readable, and made unique by a hash."""
        setting = re.sub(r"[^A-Za-z0-9]+", "-", self.setting).strip("-")[:40] or "setting"
        return f"{setting}_w{min(self.widths)}_s{self.seed}_{digest(self).hex()[:10]}"

    @property
    def family(self) -> Family:
        """The networks that differ from it only in size."""
        return Family(self.setting, proportions_of(self.widths))

    @property
    def width_text(self) -> str:
        """Such as `64`, or `64x512` if the layers differ."""
        return "x".join(map(str, self.widths)) if len(set(self.widths)) > 1 else str(self.widths[0])

    def __str__(self) -> str:
        setting = "" if self.setting == "default" else f"{self.setting}, "
        return f"{setting}width {self.width_text}, seed {self.seed}"


class Result(NamedTuple):
    """A finished cell: its figures as JSON values, and its picture if it has one."""

    cell: Cell
    figures: Figures
    picture: Picture | None

    def is_resolved(self, distance: str) -> bool:
        """Whether this figure is present, clear of its own noise, and from sound draws."""
        return self.figures.get(distance) is not None and distance not in self.figures["unresolved"]


class Submittable(Protocol):
    """What an executor must know of a cell, or of a 1/n term, to make a job of it."""

    has_checkpoints: ClassVar[bool]

    @property
    def setting(self) -> str:
        """The name of its setting."""

    @property
    def job_name(self) -> str:
        """What tells it from the other work for its folder."""


@dataclasses.dataclass(frozen=True)
class Task:
    """All that a worker needs to compute a cell. It holds no JAX array, so it can be pickled.

    `method` is the class that `options` names. Unpickling it imports, and so registers, a sampler
    from outside the package. The model of one that `is_scaled` is for its width alone.
    """

    cell: Cell
    key_data: np.ndarray
    description: Description
    problem: Problem
    options: DistanceOptions
    method: type[AnySampler]
    observables: tuple[Observable, ...]
    platform: str | None
    held_out: HeldOut | None = None
    log_evidence: bool = False
    unit: float = 1.0
    is_scaled: bool = False
    has_checkpoints: ClassVar[bool] = True

    @property
    def setting(self) -> str:
        """The name of its setting."""
        return self.cell.setting

    @property
    def job_name(self) -> str:
        """What tells it from the other work for its folder, a top-up of its cell included."""
        asked = [self.effort, self.log_evidence, self.held_out is not None]
        return f"{self.cell.name}_{digest(asked).hex()[:8]}"

    @property
    def alignment(self) -> Alignment | None:
        """That observable, unless one of the caller's has taken the name of its columns."""
        if takes_alignment([each.name for each in self.observables]):
            return None
        return Alignment.of(self.problem)

    @property
    def observed(self) -> tuple[Observable, ...]:
        """All that is kept of each draw, beside what the distances need."""
        return self.observables if self.alignment is None else (*self.observables, self.alignment)

    @property
    def effort(self) -> Effort:
        """The options that a top-up may raise."""
        return Effort.of(vars(self.options))

    def beyond(self, result: Result) -> "Task | None":
        """The task that tops up a stored result, if it needs that. It asks for no less."""
        figures = result.figures
        had = Effort.of(figures["effort"])
        wanted = had.raised_to(self.effort)
        lacks_scores = self.held_out is not None and "nll" not in figures
        lacks_evidence = self.log_evidence and "log_evidence" not in figures
        if not (lacks_scores or lacks_evidence or gains(figures, had, wanted)):
            return None
        return dataclasses.replace(
            self,
            options=dataclasses.replace(self.options, **wanted._asdict()),
            log_evidence=self.log_evidence or "log_evidence" in figures,
        )

    def key(self) -> Key:
        """The cell's key, from the sweep's key and the cell's model, widths and seed alone."""
        identity = [self.key_data.tolist(), self.description, self.cell.widths, self.cell.seed]
        return key_of(np.frombuffer(digest(identity)[:8], "<u4"))

    def fingerprint(self) -> str:
        """A hash of all that decides the cell's draws, the versions of the packages included."""
        problem = self.problem
        names = [observable.name for observable in self.observed]
        sampler = sampler_identity(self.options, observables=names, dtype=problem.x.dtype.name)
        data = [array.tolist() for array in (problem.x, problem.y, problem.x_test)]
        if problem.noise_scale is not None:
            data.append(problem.noise_scale.tolist())
        identity = [self.key_data.tolist(), self.cell, self.description, sampler, data, versions()]
        return digest(identity).hex()


def _picture(run: AnyRun, limit: Limit) -> Picture | None:
    problem = run.problem
    if not problem.joint:
        return None
    one_feature = problem.x.shape[1:] == (1,)
    if one_feature and not run.fell_short:
        points = np.concatenate([problem.x, problem.x_test])
        x_test = np.linspace(points.min(), points.max(), _GRID, dtype=points.dtype)[:, None]
        curves = run.continued_at(problem.at(x_test, joint=True), _CURVES)
        f = np.asarray(curves.column(lambda record: record.f))
    else:
        x_test = np.asarray(problem.x_test)
        chosen = resample(normalised(run.log_weights), _CURVES if one_feature else _DOTS, 0.5)
        f = np.asarray(run.column(lambda record: record.f))[chosen]
    return make_picture(x_test, f.astype(np.float32), limit.pictured_at(x_test))


class Limits:
    """The limit of a sweep's latest model. Its widths and seeds come together, and share it."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, tuple[int, ...]], Process | None] = {}

    def of(self, task: Task) -> Process | None:
        """The limit that this cell is measured to, if it has a closed form."""
        identity = task.setting, (task.cell.widths if task.is_scaled else ())
        if identity not in self._latest:
            self._latest.clear()  # Each holds a rows × rows matrix.
            self._latest[identity] = limit_of(task.problem)
        return self._latest[identity]


class _Compared(NamedTuple):
    """A figure that the limit has too, and the reasons against it."""

    score: Score | None
    reasons: Reasons


_NO_DRAWS = _Compared(None, (BUDGET_SPENT,))


def _scores(
    task: Task, measured: Measurement, limit: Limit, report: Report
) -> dict[str, _Compared]:
    if task.held_out is None:
        return {}
    problems = measured.diagnostics.problems
    if has_cause(problems, Cause.BUDGET_SPENT):  # They would need more draws.
        return dict.fromkeys(limit.score_names, _NO_DRAWS)
    scores, of_limit = limit.scores(measured, task.held_out, task.unit, report)
    return {name: _Compared(score, problems + of_limit) for name, score in scores.items()}


def _evidence(
    task: Task, measured: Measurement, limit: Limit, report: Report
) -> dict[str, _Compared]:
    if not task.log_evidence:
        return {}
    finite, in_limit = evidence_of(task.key(), measured.run, report), limit.log_evidence()
    problems = finite.problems + in_limit.problems
    if finite.estimate is None or in_limit.estimate is None:
        return {"log_evidence": _Compared(None, problems)}
    score = Score(finite.estimate, in_limit.estimate.value, row_error=in_limit.estimate.se)
    values = task.problem.y.size / task.problem.model.likelihood.temperature
    return {"log_evidence": _Compared(score.mapped(offset=-values * math.log(task.unit)), problems)}


def _alignment(task: Task, measured: Measurement, limit: Limit) -> dict[str, _Compared]:
    if (observable := task.alignment) is None:
        return {}
    (value, error), problems = limit.alignment(observable)
    score = Score(measured.posterior_mean(observable.name), value, row_error=error)
    return {ALIGNMENT: _Compared(score, measured.diagnostics.problems + problems)}


def compute(
    task: Task, report: Report, checkpoint: Checkpoint | None, limits: Limits, picture: bool
) -> Result:
    """Measure a cell, in the right precision and on the right device whatever the thread."""
    start = time.monotonic()
    ends = np.cumsum([1, SHARE_OF_WORK if task.held_out else 0, 1 if task.log_evidence else 0])
    drawn, scored, _ = ends / ends[-1]
    with use_platform(task.platform), driver_precision(task.problem.x.dtype):
        process = limits.of(task)
        sampled = SampledLimit(folded(task.key(), _LIMIT_STREAM), task.problem, task.options.budget)
        limit = sampled if process is None else ExactLimit(process, task.problem)
        measured = measure(
            task.key(),
            task.problem,
            process,
            task.options,
            task.observed,
            part_of(report, 0, drawn),
            checkpoint,
        )
        # In a first cell both of these mostly compile, and each on one core.
        drawing = in_background(lambda: _picture(measured.run, limit) if picture else None)
        gap = measured.gap()
        pictured = drawing.result()
        compared = _scores(task, measured, limit, part_of(report, drawn, scored))
        compared |= _evidence(task, measured, limit, part_of(report, scored, 1))
        compared |= _alignment(task, measured, limit)
        device = describe_devices()
    figures = gap_figures(gap)
    for name, (score, reasons) in compared.items():
        figures |= score_figures(name, score)
        if reasons:
            figures["unresolved"][name] = reasons
    figures |= {
        "shifts": shift_figures(gap, measured.limit_std, np.asarray(task.problem.x_test)),
        "effort": task.effort._asdict(),
        "seconds": round(time.monotonic() - start, 2),
        "device": device,
        "versions": versions(),
    }
    return Result(task.cell, figures, pictured)


def versions() -> dict[str, str]:
    """The versions of the packages that the numbers depend on."""
    packages = "jax", "jaxlib", "numpy", "numpyro", "blackjax", "ott-jax"
    return {"jaxtp": __version__} | {name: importlib.metadata.version(name) for name in packages}
