"""A cell of a sweep: one setting, width and seed."""

import dataclasses
import importlib.metadata
import re
import time
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxtp._numerics.statistics import normalised, resample
from jaxtp._options.sampling import DistanceOptions
from jaxtp._runtime.cores import in_background
from jaxtp._runtime.devices import describe_devices, use_platform
from jaxtp._runtime.precision import driver_precision
from jaxtp._runtime.progress import Report
from jaxtp._runtime.types import Key
from jaxtp._version import __version__
from jaxtp.distance.gap import estimates_of
from jaxtp.distance.limit import limit_of, measure
from jaxtp.expansion.prediction import proportions_of
from jaxtp.finite.checkpoint import Checkpoint
from jaxtp.finite.driver import AnyRun
from jaxtp.finite.observables import Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.samplers.base import AnySampler
from jaxtp.model.model import Description
from jaxtp.plot.posteriors import Picture, make_picture
from jaxtp.process.process import Process
from jaxtp.sweeps.identity import digest, sampler_identity

Figures: TypeAlias = dict[str, Any]  # What a cell found, as JSON values.
_CURVES = 40
_GRID = 80
_DOTS = 2000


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

    @property
    def predates_joint(self) -> bool:
        """Whether the first release made it, which judged all its distances by `marginal`."""
        return "unresolved" not in self.figures

    def is_resolved(self, distance: str) -> bool:
        """Whether this distance is present, clear of its own noise, and from sound draws."""
        if self.figures.get(distance) is None:
            return False
        if self.predates_joint:
            return bool(self.figures["resolved"])
        return distance not in self.figures["unresolved"]


@dataclasses.dataclass(frozen=True)
class Task:
    """All that a worker needs to compute a cell. It holds no JAX array, so it can be pickled.

    `method` is the class that `options` names. Unpickling it imports, and so registers, a sampler
    from outside the package.
    """

    cell: Cell
    key_data: np.ndarray
    description: Description
    problem: Problem
    options: DistanceOptions
    method: type[AnySampler]
    observables: tuple[Observable, ...]
    platform: str | None

    def key(self) -> Key:
        """The cell's key, from the sweep's key and the cell's model, widths and seed alone."""
        identity = [self.key_data.tolist(), self.description, self.cell.widths, self.cell.seed]
        words = jax.numpy.asarray(np.frombuffer(digest(identity)[:8], "<u4"))
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    def fingerprint(self) -> str:
        """A hash of all that decides the cell's draws, the versions of the packages included."""
        problem = self.problem
        names = [observable.name for observable in self.observables]
        sampler = sampler_identity(self.options, observables=names, dtype=problem.x.dtype.name)
        data = [array.tolist() for array in (problem.x, problem.y, problem.x_test)]
        identity = [self.key_data.tolist(), self.cell, self.description, sampler, data, versions()]
        return digest(identity).hex()


def _picture(run: AnyRun, limit: Process) -> Picture | None:
    problem = run.problem
    if not problem.joint:
        return None
    one_feature = problem.x.shape[1] == 1
    if one_feature and not run.fell_short:
        points = np.concatenate([problem.x, problem.x_test])
        x_test = np.linspace(points.min(), points.max(), _GRID, dtype=points.dtype)[:, None]
        f = np.asarray(run.continued_at(x_test, _CURVES).column(lambda record: record.f))
    else:
        x_test = np.asarray(problem.x_test)
        chosen = resample(normalised(run.log_weights), _CURVES if one_feature else _DOTS, 0.5)
        f = np.asarray(run.column(lambda record: record.f))[chosen]
    return make_picture(x_test, f.astype(np.float32), limit)


class Limits:
    """The limit of a sweep's latest setting. Its widths and seeds come together, and share it."""

    def __init__(self) -> None:
        self._by_setting: dict[str, Process] = {}

    def of(self, task: Task) -> Process:
        """The limit that this cell is measured to."""
        setting = task.cell.setting
        if setting not in self._by_setting:
            self._by_setting.clear()  # Each holds a rows × rows matrix.
            self._by_setting[setting] = limit_of(task.problem)
        return self._by_setting[setting]


def compute(
    task: Task, report: Report, checkpoint: Checkpoint | None, limits: Limits, picture: bool
) -> Result:
    """Measure a cell, in the right precision and on the right device whatever the thread."""
    start = time.monotonic()
    with use_platform(task.platform), driver_precision(task.problem.x.dtype):
        limit = limits.of(task)
        measured = measure(
            task.key(), task.problem, limit, task.options, task.observables, report, checkpoint
        )
        # In a first cell both of these mostly compile, and each on one core.
        drawing = in_background(lambda: _picture(measured.run, limit) if picture else None)
        gap = measured.gap()
        drawn = drawing.result()
        device = describe_devices()
    figures: Figures = {"method": gap.diagnostics.method, "ess": gap.diagnostics.ess}
    for name, estimate in estimates_of(gap).items():
        figures[name] = None if estimate is None else estimate.value
        figures[f"{name}_se"] = None if estimate is None else estimate.se
    figures |= {
        "resolved": gap.resolved,
        "seconds": round(time.monotonic() - start, 2),
        "num_samples": gap.num_samples,
        "reasons": list(gap.reasons),
        "unresolved": {name: list(reasons) for name, reasons in gap.unresolved.items()},
        "device": device,
        "versions": versions(),
    }
    return Result(task.cell, figures, drawn)


def versions() -> dict[str, str]:
    """The versions of the packages that the numbers depend on."""
    packages = "jax", "jaxlib", "numpy", "numpyro", "blackjax", "ott-jax"
    return {"jaxtp": __version__} | {name: importlib.metadata.version(name) for name in packages}
