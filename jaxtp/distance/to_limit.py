"""The distance from a finite network's posterior to its infinite-width limit."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import Width, as_key, is_listed
from jaxtp._core.cores import in_background, serial_blas
from jaxtp._core.errors import JaxtpError
from jaxtp._core.memory import require_memory
from jaxtp._core.options.option import takes
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import Report, part_of, show_progress, silent
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.types import Key
from jaxtp._numerics.estimate import Estimate, weighted_mean
from jaxtp._numerics.random import folded, random_source
from jaxtp._numerics.statistics import normalised
from jaxtp.distance.gap import DISTANCES, Finding, Gap, all_absent, judged, make_gap
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.bounds import LIGHTER_TAIL, joint_distances
from jaxtp.distance.joint.bracket import in_order
from jaxtp.distance.joint.ellipses import Change, Ellipses
from jaxtp.distance.joint.projections import Limit
from jaxtp.distance.marginal.cdfs import ControlledSide, LawSide
from jaxtp.distance.marginal.distance import MarginalDistance, marginal_distance
from jaxtp.distance.marginal.moments import moment_shifts
from jaxtp.distance.observables import Coupling, Roots, Tangent, Tangents
from jaxtp.distance.reference import Reference, count_axes, reference_of
from jaxtp.distance.transport.clouds import cloud_distances
from jaxtp.finite.cost.choice import first_method
from jaxtp.finite.cost.job import Job
from jaxtp.finite.cost.shortfall import warn_of_budget
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.observables import Observable
from jaxtp.finite.own_shapes import check_describable
from jaxtp.finite.problem import Problem, build_problem
from jaxtp.finite.run.checkpoint import Checkpoint
from jaxtp.finite.run.driver import PILOT_PART, AnyRun, start_run
from jaxtp.limit.process import Process, condition
from jaxtp.model.laws.law import Components
from jaxtp.model.model import Model

MAX_GROWTH = 256
_MAX_BYTES = 2**31
_TELLING_DRAWS = 10
_DRAWN_PART = 0.97  # Of a progress bar.


def check_has_mean(problem: Problem) -> None:
    """Refuse laws so heavy-tailed that W₁ is not defined."""
    check_describable(problem)
    with driver_precision():
        df = problem.model.prior.tail_order(problem.observations().count)
    if df <= 1:
        raise JaxtpError(
            f"With {df:g} degrees of freedom there is no mean, and so no W₁. {LIGHTER_TAIL}"
        )


def as_observables(values: Sequence[Observable]) -> tuple[Observable, ...]:
    """A caller's observables, each with a name that no other figure has."""
    if not is_listed(values) or not all(isinstance(each, Observable) for each in values):
        raise JaxtpError(f"observables must be a list of Observable instances, got {values!r}.")
    taken = {*DISTANCES, Roots.name, Tangents.name}
    for each in values:
        if each.name in taken:
            raise JaxtpError(f"Another figure is named {each.name!r}. Rename the observable.")
        taken.add(each.name)
    return tuple(values)


def limit_of(problem: Problem) -> Process:
    """The limit that a problem's distances are measured to."""
    check_has_mean(problem)
    return condition(problem.model, problem.x, problem.y)


def _tangents(run: AnyRun) -> Tangent | None:
    """The draws' control variate, whose unweighted mean is zero, if they have one."""
    if not any(isinstance(each, Tangents) for each in run.problem.observables):
        return None
    tangents = cast(Tangent, run.column(lambda record: record.observed[Tangents.name]))
    if run.sampler.draws_from_prior:
        return tangents
    weights = normalised(run.log_weights) * run.tally.drawn
    return jax.tree.map(lambda values: (values.T * weights).T, tangents)


def _side(run: AnyRun, reference: Reference) -> LawSide:
    loc, scale, own_shape = run.column(lambda record: (record.loc, record.scale, record.own_shape))
    components = Components(normalised(run.log_weights), loc, scale[..., None], own_shape)
    limit, shapes = reference.marginals, reference.shapes(run.problem, own_shape)
    if (tangents := _tangents(run)) is None:
        return LawSide(limit.table, components, shapes)
    return ControlledSide(components, limit, tangents.marginal(), shapes)


def _marginal(run: AnyRun, side: LawSide, reference: Reference, groups: int) -> MarginalDistance:
    limit = reference.marginals
    result = marginal_distance(side, limit, groups)
    return result._replace(rounding=run.rounding * float(limit.scale.mean()) + reference.blur)


def _tail_problems(side: LawSide, ess: float) -> Reasons:
    """The reason not to trust any error bar, if a few draws dwarf the rest."""
    telling = side.count_telling_draws()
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


def _ellipses(run: AnyRun, frame: Frame) -> Ellipses:
    loc, root = run.column(lambda record: (record.loc, record.observed[Roots.name]))
    control = None
    if (tangents := _tangents(run)) is not None:
        scale_matrix = np.asarray(tangents.scale_matrix, np.float64)
        shift = frame.whitener @ np.asarray(tangents.loc)
        control = Change(shift, scale_matrix, tangents.marginal().own_shape)
    shift = frame.whitener @ (np.asarray(loc) - frame.loc)
    weights, own_shape = normalised(run.log_weights), run.column(lambda record: record.own_shape)
    return Ellipses(weights, shift, np.asarray(root, np.float64), control, own_shape)


def _posterior_mean(run: AnyRun, name: str, groups: int) -> Estimate:
    """The mean of an observable over the draws, and over its entries if it has several."""
    values = np.asarray(run.column(lambda record: record.observed[name]), np.float64)
    per_draw = values.reshape(len(values), -1).mean(axis=1)
    return weighted_mean(per_draw, normalised(run.log_weights), groups)


def _draws_bytes(problem: Problem, count: float, axes: int = 0) -> float:
    return count * 80 * (len(problem.x_test) * problem.y.shape[1] + axes**2)


def measuring_bytes(problem: Problem, options: DistanceOptions) -> float:
    """The memory that the distances need, at any width."""
    return _draws_bytes(problem, options.num_samples, count_axes(problem, options.num_samples))


def require_room_for_draws(problem: Problem, options: DistanceOptions) -> None:
    """Refuse more draws than the distances can be taken on."""
    require_memory(
        measuring_bytes(problem, options),
        f"Distances from {options.num_samples:,} draws at {len(problem.x_test):,} points",
        "Use fewer test points or draws.",
        host=True,
    )


class Stopped(NamedTuple):
    """What is known when the drawing stops. `missed_rtol` says why it stopped short, if it did."""

    side: LawSide
    marginal: MarginalDistance
    diagnostics: Diagnostics
    missed_rtol: Reasons = ()


def _draw_to_precision(
    run: AnyRun,
    reference: Reference,
    options: DistanceOptions,
    report: Report,
    checkpoint: Checkpoint | None,
) -> Stopped:
    """Draw until the marginal distance meets `rtol`, if that is set and the budget allows."""
    if options.rtol is not None:
        run.want(options.num_samples)  # A run can be extended only from a whole iteration.
    while True:
        run.draw(report, checkpoint)
        diagnostics = run.summary().diagnostics
        count = run.tally.drawn
        side = _side(run, reference)
        marginal = _marginal(run, side, reference, run.sampler.count_groups(diagnostics.ess, count))
        error = marginal.mean.se / (marginal.mean.value or math.inf)
        if options.rtol is None or error <= options.rtol:
            return Stopped(side, marginal, diagnostics)
        wanted = count * float(np.clip(1.2 * (error / options.rtol) ** 2, 1.5, 8))
        most = min(
            MAX_GROWTH * options.num_samples,
            count * run.sampler.budgeted_work / max(run.tally.work, 1),
            _MAX_BYTES / _draws_bytes(run.problem, 1, reference.axes),
        )
        if run.fell_short or most < 1.1 * count:
            reason = Reason(
                Cause.MISSED_RTOL,
                f"The budget was spent at {count:,} draws and a relative error of {error:.2g}, "
                f"above rtol={options.rtol:g}. Raise budget and num_samples, or rtol.",
                remedies=("budget", "num_samples"),
            )
            return Stopped(side, marginal, diagnostics, (reason,))
        run.want(min(wanted, most))


class Measurement(NamedTuple):
    """A finished run with its marginal distance, and what the other figures need."""

    run: AnyRun
    drawn: Stopped
    reference: Reference
    options: DistanceOptions
    key: Key

    def _clouds(self, random: np.random.Generator, frame: Frame) -> dict[str, Finding]:
        return cloud_distances(
            random,
            np.asarray(self.run.column(lambda record: record.f)),
            normalised(self.run.log_weights),
            lambda count: frame.sample(random, count),
            self.options.num_transport_samples,
            self.reference.marginals.table.has_variance,
        )

    def _joint(self, groups: int) -> dict[str, Finding]:
        run, frames, marginal = self.run, self.reference.frames, self.drawn.marginal
        if frames is None:
            return {}
        coupling = judged(
            "coupling", _posterior_mean(run, Coupling.name, groups), marginal.joint_rounding
        )
        for_clouds, for_bounds = random_source(self.key).spawn(2)
        clouds = in_background(lambda: self._clouds(for_clouds, frames.exact))
        frame = frames.followed._replace(shapes=self.drawn.side.shapes)
        limit = Limit(frame, self.reference.marginals.table)
        draws = _ellipses(run, frame)
        bounds = joint_distances(for_bounds, limit, draws, marginal, coupling, self.options, groups)
        return {"coupling": coupling} | clouds.result() | bounds

    def gap(self) -> Gap:
        """All the figures. This only reads the run."""
        run, marginal, diagnostics = self.run, self.drawn.marginal, self.drawn.diagnostics
        problem = run.problem
        groups = run.sampler.count_groups(diagnostics.ess, run.tally.drawn)
        findings = all_absent(
            Reason(Cause.NOT_APPLICABLE, "marginals_only leaves out the joint distances.")
        )
        with serial_blas():
            findings |= marginal.findings() | self._joint(groups)
        observed = {
            each.name: _posterior_mean(run, each.name, groups)
            for each in problem.observables
            if each.is_figure
        }
        shape = problem.shaped(np.empty((len(problem.x_test), problem.y.shape[1]))).shape
        limit = self.reference.marginals
        side = self.drawn.side
        return make_gap(
            in_order(findings),
            marginal.by_point(shape),
            moment_shifts(side, limit, groups, shape),
            diagnostics.noting(*_tail_problems(side, diagnostics.ess)),
            run.tally.drawn,
            missed_rtol=self.drawn.missed_rtol,
            observed=observed,
        )


def measure(
    key: Key,
    problem: Problem,
    limit: Process,
    options: DistanceOptions,
    observables: Sequence[Observable] = (),
    report: Report = silent,
    checkpoint: Checkpoint | None = None,
) -> Measurement:
    """Draw what is needed for the gap between a checked problem and `limit`."""
    require_room_for_draws(problem, options)
    sampler_key, joint_key = folded(key, 0), folded(key, 1)
    reference = reference_of(problem, limit, count_axes(problem, options.num_samples))
    run = start_run(
        sampler_key,
        problem,
        options,
        [*reference.observables(problem.x.dtype), *observables],
        for_distance=True,
        checkpoint=checkpoint,
        report=part_of(report, 0, PILOT_PART),
    )
    drawing = part_of(report, PILOT_PART, _DRAWN_PART)
    drawn = _draw_to_precision(run, reference, options, drawing, checkpoint)
    report(_DRAWN_PART, "distances")
    return Measurement(run, drawn, reference, options, joint_key)


@takes(DistanceOptions)
def distance_to_limit(
    key: Key,
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    *,
    width: Width,
    observables: Sequence[Observable] = (),
    dtype: DTypeLike | None = None,
    progress: bool = True,
    **options: object,
) -> Gap:
    """The Wasserstein distances from the posterior at a finite width to the limit, at `x_test`.

    With `rtol` it gives up, with a warning and `resolved` false, when `budget` is spent, at
    256 × `num_samples` draws, or at 2 GB of draws.

    Args:
        key: The random key.
        model: The network and its prior.
        x: Training inputs. `x=None, y=None` means the prior.
        y: Training targets.
        x_test: Where to compare the two laws of f.
        width: One width, or one per hidden layer.
        observables: Quantities of your own, whose posterior means become `Gap.observed`.
        dtype: `float64`, or `float32`, which is the default on a TPU.
        progress: Whether to show progress.
        **options: Those of `DistanceOptions`.

    Example:
        ```python
        gap = jaxtp.distance_to_limit(key, model, x, y, x_test, width=128)
        gap.marginal.value, gap.marginal.se, gap.resolved
        ```
    """
    checked = DistanceOptions.of(options)
    observables = as_observables(observables)
    first_method(checked)  # Refuse an unknown method before anything compiles.
    with driver_precision(dtype) as dtype, show_progress("Measuring", progress) as report:
        key = as_key(key)
        problem = build_problem(model, x, y, x_test, width, dtype, checked)
        warn_of_budget(Job.of(problem, checked, for_distance=True))
        report(0, "the limit")
        gap = measure(key, problem, limit_of(problem), checked, observables, report).gap()
    gap.diagnostics.warn()
    return gap
