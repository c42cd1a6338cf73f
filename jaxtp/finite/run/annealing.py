"""The log evidence where importance weights collapse, by annealing with the step of `hmc`.

Each run raises the power of the evidence from 0 to 1, rests, and lowers it again. The way up tends
to underestimate ln Z and the way down to overestimate it, so a gap shows a run that is too fast.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxtp._core.devices import map_batch
from jaxtp._core.memory import require_memory
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.progress import Report, part_of
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.types import Count, Key
from jaxtp._numerics.bridge_sampling import PerRun, bridged_log_ratio
from jaxtp._numerics.estimate import Estimate
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.records import not_finite
from jaxtp.finite.samplers.trajectory import (
    EXTRA_EVALUATIONS,
    MOST_STEPS,
    QUARTER,
    ROUGH_SHARE,
    Dynamics,
    Point,
    Transition,
    quarter_turn,
    rough_gradients_serve,
)
from jaxtp.finite.target import Target

PerStage = Float[np.ndarray, " stages"]
_RUNS = 16
_PILOT_RISE = 0.25  # Of the power's logarithm, in each stage.
_FEWEST_STAGES = 16
_ACCEPTANCE = 0.8
_MOST_GAP = 6.0  # Further apart, the values of the two ways hardly overlap.
_NOTE = "annealing"


class Annealed(NamedTuple):
    """The log evidence, and any reason not to trust it."""

    log_evidence: Estimate
    problems: Reasons


class _Stage(NamedTuple):
    key: Key
    number: Count
    dynamics: Dynamics
    size: float


class _Run(NamedTuple):
    number: Count
    point: Point


def _start(stage: _Stage, number: Count) -> Point:
    latent = stage.dynamics.target.sample_latent(jax.random.fold_in(stage.key, number))
    return stage.dynamics.at(latent)


def _move(stage: _Stage, run: _Run) -> Transition:
    turn_key, move_key = jax.random.split(jax.random.fold_in(stage.key, _RUNS + stage.number))
    turn = quarter_turn(turn_key, stage.size, MOST_STEPS)
    return stage.dynamics.transition(jax.random.fold_in(move_key, run.number), run.point, turn)


class _Runs:
    """Independent runs, which start at draws from the prior."""

    def __init__(self, key: Key, dynamics: Dynamics) -> None:
        self._stage = _Stage(key, 0, dynamics, QUARTER)
        self._points = map_batch(_start, self._stage, np.arange(_RUNS))
        if not np.isfinite(self.log_evidences).all():
            raise not_finite(dynamics.target.problem)

    @property
    def log_evidences(self) -> PerRun:
        return np.asarray(self._points.log_evidence, np.float64)

    @property
    def spread(self) -> float:
        """The standard deviation of the log evidences, but for any run that lags far behind."""
        lower, upper = np.quantile(self.log_evidences, [0.25, 0.75])
        return float(upper - lower) / 1.35

    def move(self, power: float, size: float) -> float:
        """Move each run once at this power, and return the mean acceptance."""
        dynamics = dataclasses.replace(self._stage.dynamics, power=float(power))
        self._stage = _Stage(self._stage.key, self._stage.number + 1, dynamics, float(size))
        moved = map_batch(_move, self._stage, _Run(np.arange(_RUNS), self._points))
        self._points = moved.point
        return float(np.mean(moved.acceptance))


class _Route(NamedTuple):
    """Powers from 0 to 1, the size of step that suits each, and how far each is from the prior.

    Distance is the integral of the log evidence's standard deviation. Stages that are equally far
    apart give the least variance.
    """

    powers: PerStage
    sizes: PerStage
    distances: PerStage

    def in_stages(self, count: int) -> "_Route":
        distances = np.linspace(0, self.distances[-1], count + 1)
        powers = np.interp(distances, self.distances, self.powers)
        return _Route(powers, np.interp(powers, self.powers, self.sizes), distances)


def _find_route(key: Key, dynamics: Dynamics, report: Report) -> _Route:
    """A quick pass that tunes as it goes. The later runs must not, to stay unbiased."""
    runs = _Runs(key, dynamics)
    spreads, sizes, size = [runs.spread], [QUARTER], QUARTER
    least = 0.2 / max(spreads[0], 1)
    stages = math.ceil(-math.log(least) / _PILOT_RISE)
    powers = np.append(0, np.geomspace(least, 1, stages))
    for number, power in enumerate(powers[1:]):
        report(number / stages, _NOTE)
        size *= math.exp(runs.move(power, size) - _ACCEPTANCE)
        size = float(np.clip(size, QUARTER / MOST_STEPS, QUARTER))
        spreads.append(runs.spread)
        sizes.append(size)
    # The one keeps the distance rising where the evidence is constant.
    distances = np.cumsum(np.diff(powers, prepend=0) * np.hypot(spreads, 1))
    return _Route(powers, np.minimum.accumulate(sizes), distances)


def _there_and_back(
    key: Key, dynamics: Dynamics, route: _Route, report: Report
) -> tuple[PerRun, PerRun]:
    """The sum of the log evidence times the change in power, on each run's way up and down."""
    top = len(route.powers) - 1
    order = [*range(1, top), *[top] * (top // 8 + 4), *range(top - 1, -1, -1)]
    done = np.cumsum(1 / route.sizes[order]) / np.sum(1 / route.sizes[order])
    runs, power = _Runs(key, dynamics), 0.0
    up, down = np.zeros(_RUNS), np.zeros(_RUNS)
    for stage, fraction in zip(order, done, strict=True):
        change, power = route.powers[stage] - power, route.powers[stage]
        up += max(change, 0) * runs.log_evidences
        down += max(-change, 0) * runs.log_evidences
        runs.move(power, route.sizes[stage])
        report(fraction, _NOTE)
    return up, down


def require_room_to_anneal(target: Target) -> None:
    """Refuse a target whose runs do not fit in memory."""
    needed = _RUNS * target.with_problem(target.problem.training()).gradient_cost().bytes
    what = f"Annealing at {target.problem.width_in_words} with {len(target.problem.x):,} rows"
    require_memory(needed, what, "Use log_evidence=False, fewer rows, or a smaller width.")


def anneal(key: Key, target: Target, options: SamplerOptions, report: Report) -> Annealed:
    """Make about `num_samples` moves, and more while the two ways disagree and `budget` allows."""
    require_room_to_anneal(target)
    target = target.with_problem(target.problem.training())
    dynamics = Dynamics(target, rough_gradients_serve(key, target))
    route = _find_route(jax.random.fold_in(key, 0), dynamics, part_of(report, 0, 0.1))

    evaluations = np.mean(QUARTER / route.in_stages(_FEWEST_STAGES).sizes) + EXTRA_EVALUATIONS
    gradient = target.gradient_cost().work * (ROUGH_SHARE if dynamics.rough else 1)
    affordable = work_of(options.budget, _RUNS) / (2 * _RUNS * evaluations * gradient)
    wanted = options.num_samples / (2 * _RUNS)
    while True:
        stages = int(max(min(wanted, affordable), _FEWEST_STAGES))
        own_key = jax.random.fold_in(key, stages)
        up, down = _there_and_back(
            own_key, dynamics, route.in_stages(stages), part_of(report, 0.1, 1)
        )
        gap = float(np.mean(down - up))
        if gap <= _MOST_GAP:
            return Annealed(bridged_log_ratio(up, down), ())
        affordable -= stages
        if affordable < 1.5 * stages:
            problem = Reason(
                Cause.ANNEALING_DISAGREES,
                f"The budget of work was spent before log_evidence was sound: annealing gives "
                f"{up.mean():.1f} going up and {down.mean():.1f} going down. Raise budget.",
                remedies=("budget",),
            )
            return Annealed(Estimate(bridged_log_ratio(up, down).value, gap / 2), (problem,))
        wanted = 1.5 * stages * gap / _MOST_GAP  # The gap falls as one over the stages.
