"""The log evidence where importance weights collapse, by annealing with the step of `hmc`.

Each run goes from the prior to the posterior, rests, and goes back. The way up tends to
underestimate ln Z and the way down to overestimate it, so a gap shows a run that is too fast.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxtp._core.memory import require_memory
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.progress import Report, part_of
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.types import Key
from jaxtp._numerics.bridge_sampling import PerRun, bridged_log_ratio
from jaxtp._numerics.estimate import Estimate
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.run.tempering import POSTERIOR, RUNS, Runs, Tempering, mean_steps
from jaxtp.finite.samplers.trajectory import (
    EXTRA_EVALUATIONS,
    MOST_STEPS,
    QUARTER,
    ROUGH_SHARE,
    Dynamics,
    rough_gradients_serve,
)
from jaxtp.finite.target import Target

PerStage = Float[np.ndarray, " stages"]
_FEWEST_STAGES = 16
_PILOT_STRIDE = 0.7  # The distance between its stages.
_PILOT_SHARE = 0.25  # Of the budget. With a longer route, no later run could be slow enough.
_ACCEPTANCE = 0.8
_MOST_GAP = 6.0  # Further apart, the values of the two ways hardly overlap.
_AIMED_GAP = 4.0
_MEMORY = 4.5  # The gap is about this times the squared distance, over the stages.
_NOTE = "annealing"


class FoundEvidence(NamedTuple):
    """ln p(y | x), if it could be had, and otherwise why not."""

    estimate: Estimate | None
    problems: Reasons = ()


class _Route(NamedTuple):
    """Places from the prior on, the size of step that suits each, and how far each is.

    Distance is the sum of the standard deviations of the changes in the log weight. Stages that
    are equally far apart give the least variance.
    """

    places: PerStage
    sizes: PerStage
    distances: PerStage

    def in_stages(self, count: int) -> "_Route":
        distances = np.linspace(0, self.distances[-1], count + 1)
        places = np.interp(distances, self.distances, self.places)
        return _Route(places, np.interp(distances, self.distances, self.sizes), distances)

    @property
    def evaluations(self) -> float:
        """Those of the target, for one move of every run at each stage."""
        return RUNS * float(np.sum(mean_steps(self.sizes) + EXTRA_EVALUATIONS))


def _find_route(
    key: Key, dynamics: Dynamics, way: Tempering, most: float, report: Report
) -> _Route:
    """A quick pass that tunes as it goes. The later runs must not, to stay unbiased.

    It stops short of the posterior after `most` evaluations.
    """
    runs = Runs(key, dynamics)
    route = _Route(np.zeros(1), np.full(1, QUARTER), np.zeros(1))
    while (place := route.places[-1]) < POSTERIOR and route.evaluations < most:
        report(place / POSTERIOR, _NOTE)
        end = math.floor(place) + 1  # Up to here the log weight is linear in the place.
        change = way.at(end)(runs.log_evidences) - way.at(place)(runs.log_evidences)
        # The small part keeps the distance rising where the evidence is constant.
        left = math.hypot(change.std(), 0.01 * (end - place))
        share = min(_PILOT_STRIDE / left, 1)
        place = end - (1 - share) * (end - place)
        runs.resample(share * change)
        size = route.sizes[-1]
        for _ in range(2):
            size *= math.exp((runs.move(way.at(place), size) - _ACCEPTANCE) / 2)
            size = np.clip(size, QUARTER / MOST_STEPS, QUARTER)
        route = _Route(*map(np.append, route, (place, size, route.distances[-1] + share * left)))
    return route


def _there_and_back(
    key: Key, dynamics: Dynamics, way: Tempering, route: _Route, report: Report
) -> tuple[PerRun, PerRun]:
    """The estimates of ln Z from each run's way up, and from its way down."""
    top = len(route.places) - 1
    order = [*range(1, top), *[top] * (top // 8 + 4), *range(top - 1, -1, -1)]
    done = np.cumsum(mean_steps(route.sizes[order]))
    runs, law = Runs(key, dynamics), way.at(0)
    up, down = np.full(RUNS, way.centre), np.full(RUNS, way.centre)
    for stage, fraction in zip(order, done / done[-1], strict=True):
        before, law = law, way.at(route.places[stage])
        change = law(runs.log_evidences) - before(runs.log_evidences)
        if law.place > before.place:
            up += change
        else:
            down -= change
        runs.move(law, route.sizes[stage])
        report(fraction, _NOTE)
    return up, down


def require_room_to_anneal(target: Target) -> None:
    """Refuse a target whose runs do not fit in memory."""
    needed = RUNS * target.with_problem(target.problem.training()).gradient_cost().bytes
    what = f"Annealing at {target.problem.width_in_words} with {len(target.problem.x):,} rows"
    require_memory(needed, what, "Use log_evidence=False, fewer rows, or a smaller width.")


def _absent(why: str) -> FoundEvidence:
    text = f"There is no log_evidence: {why}. Raise budget."
    return FoundEvidence(None, (Reason(Cause.ANNEALING_DISAGREES, text, remedies=("budget",)),))


def anneal(
    key: Key, target: Target, typical: float, options: SamplerOptions, report: Report
) -> FoundEvidence:
    """Make at least `num_samples` moves, and more while the two ways disagree and `budget` allows.

    `typical` is a rough value of the target's log evidence in the posterior.
    """
    require_room_to_anneal(target)
    target = target.with_problem(target.problem.training())
    way = Tempering.of(target, typical)
    dynamics = Dynamics(target, rough_gradients_serve(key, target), way)
    gradient = target.gradient_cost().work * (ROUGH_SHARE if dynamics.rough else 1)
    allowed = work_of(options.budget, RUNS) / gradient
    pilot_key, pilot_report = jax.random.fold_in(key, 0), part_of(report, 0, 0.1)
    route = _find_route(pilot_key, dynamics, way, _PILOT_SHARE * allowed / 2, pilot_report)
    if route.places[-1] < POSTERIOR:
        return _absent("the budget of work is too small for annealing to reach the posterior")
    a_stage = 2 * route.evaluations / len(route.places)
    affordable = max((allowed - 2 * route.evaluations) / a_stage, _FEWEST_STAGES)
    wanted = _MEMORY * route.distances[-1] ** 2 / _AIMED_GAP
    wanted = max(wanted, options.num_samples / (2 * RUNS), _FEWEST_STAGES)
    while True:
        # With less than twice as much, a run that falls short could not be followed by a longer.
        stages = int(affordable if affordable < 2 * wanted else wanted)
        own_key, own_route = jax.random.fold_in(key, stages), route.in_stages(stages)
        up, down = _there_and_back(own_key, dynamics, way, own_route, part_of(report, 0.1, 1))
        gap = float(np.mean(down - up))
        if abs(gap) <= _MOST_GAP:
            return FoundEvidence(bridged_log_ratio(up, down))
        affordable -= stages
        if affordable < stages * abs(gap) / _MOST_GAP:  # The gap falls as one over the stages.
            needed = options.budget * stages * abs(gap) / _AIMED_GAP * a_stage / allowed
            return _absent(
                f"annealing gives {up.mean():.1f} going up and {down.mean():.1f} going down, and "
                f"needs a budget of about {max(1.2 * needed, 2 * options.budget):.2g}"
            )
        wanted = stages * abs(gap) / _AIMED_GAP
