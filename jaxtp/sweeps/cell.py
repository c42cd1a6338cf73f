"""A cell of a sweep: one setting, width and seed."""

import dataclasses
import hashlib
import importlib.metadata
import json
import re
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtp._runtime.devices import describe_devices, use_platform
from jaxtp._runtime.precision import driver_precision
from jaxtp._runtime.progress import Report
from jaxtp._version import __version__
from jaxtp.distance.gap import DISTANCES
from jaxtp.distance.limit import DistanceOptions, limit_of, measure
from jaxtp.finite.driver import Checkpoint, Run
from jaxtp.finite.problem import Problem
from jaxtp.finite.statistics import normalised, resample
from jaxtp.plot.posteriors import Picture, make_picture
from jaxtp.process.process import Process

_CURVES, _GRID, _DOTS = 40, 80, 2000


def digest(value: Any) -> bytes:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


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

    def __str__(self) -> str:
        width = "x".join(map(str, self.widths)) if len(set(self.widths)) > 1 else self.widths[0]
        setting = "" if self.setting == "default" else f"{self.setting}, "
        return f"{setting}width {width}, seed {self.seed}"


class Result(NamedTuple):
    """A finished cell: its figures as JSON values, and its picture if it has one."""

    cell: Cell
    figures: dict[str, Any]
    picture: Picture | None


@dataclasses.dataclass(frozen=True)
class Task:
    """All that a worker needs to compute a cell. It holds no JAX array, so it can be pickled."""

    cell: Cell
    key_data: np.ndarray
    description: dict[str, Any]
    problem: Problem
    options: DistanceOptions
    platform: str | None

    def key(self) -> jax.Array:
        """The cell's key, from the sweep's key and the cell's model, widths and seed alone."""
        identity = [self.key_data.tolist(), self.description, self.cell.widths, self.cell.seed]
        words = jax.numpy.asarray(np.frombuffer(digest(identity)[:8], "<u4"))
        return jax.random.wrap_key_data(words, impl="threefry2x32")


def _picture(run: Run, limit: Process) -> Picture | None:
    problem = run.sampler.problem
    if not problem.joint:
        return None
    if problem.x.shape[1] == 1 and run.store.count >= run.target:
        points = np.concatenate([problem.x, problem.x_test])
        x_test = np.linspace(points.min(), points.max(), _GRID, dtype=points.dtype)[:, None]
        f = run.continued_at(x_test, _CURVES).column("f")
    else:
        count = _CURVES if problem.x.shape[1] == 1 else _DOTS
        chosen = resample(normalised(run.column("log_weight")), count, 0.5)
        x_test, f = problem.x_test, run.column("f")[chosen]
    return make_picture(x_test, f.astype(np.float32), limit)


def compute(task: Task, report: Report, checkpoint: Checkpoint | None, picture: bool) -> Result:
    """Measure a cell, in the right precision and on the right device whatever the thread."""
    start = time.monotonic()
    with use_platform(task.platform), driver_precision(task.problem.x.dtype):
        limit = limit_of(task.problem)
        gap, run = measure(task.key(), task.problem, limit, task.options, report, checkpoint)
        drawn, device = _picture(run, limit) if picture else None, describe_devices()
    figures: dict[str, Any] = {"method": gap.diagnostics.method, "ess": gap.diagnostics.ess}
    for name in DISTANCES:
        figures[name], figures[f"{name}_se"] = getattr(gap, name) or (None, None)
    figures |= {
        "resolved": gap.resolved,
        "seconds": round(time.monotonic() - start, 2),
        "num_samples": gap.num_samples,
        "reasons": list(gap.reasons),
        "device": device,
        "versions": versions(),
    }
    return Result(task.cell, figures, drawn)


def versions() -> dict[str, str]:
    """The versions of the packages that the numbers depend on."""
    packages = "jax", "jaxlib", "numpy", "numpyro", "blackjax", "ott-jax"
    return {"jaxtp": __version__} | {name: importlib.metadata.version(name) for name in packages}
