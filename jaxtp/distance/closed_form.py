"""The gap between a finite network and a limit in closed form."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxtp._core.cores import in_background, serial_blas
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.progress import Report, part_of
from jaxtp._core.types import Key
from jaxtp._numerics.random import folded, random_source
from jaxtp._numerics.statistics import normalised
from jaxtp.distance.drawing import DRAWN_PART, Stopped, draw_to_precision, tail_problems
from jaxtp.distance.gap import Finding, Gap, all_absent, judged, make_gap
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.bounds import joint_distances
from jaxtp.distance.joint.bracket import in_order
from jaxtp.distance.joint.ellipses import Change, Ellipses
from jaxtp.distance.joint.projections import Limit
from jaxtp.distance.marginal.cdfs import ControlledSide, LawSide
from jaxtp.distance.marginal.distance import MarginalDistance, marginal_distance
from jaxtp.distance.marginal.moments import moment_shifts
from jaxtp.distance.measurement import MARGINALS_ONLY, Measurement
from jaxtp.distance.observables import Coupling, Roots, Tangent, Tangents
from jaxtp.distance.reference import Reference, count_axes, reference_of
from jaxtp.distance.transport.clouds import cloud_distances
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.observables import Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.run.checkpoint import Checkpoint
from jaxtp.finite.run.driver import PILOT_PART, AnyRun, start_run
from jaxtp.limit.process import Process
from jaxtp.model.laws.law import Components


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


class _Assessed(NamedTuple):
    """The draws' marginals, and their distance."""

    side: LawSide
    marginal: MarginalDistance

    @classmethod
    def of(cls, run: AnyRun, reference: Reference, groups: int) -> "_Assessed":
        side, limit = _side(run, reference), reference.marginals
        rounding = run.rounding * float(limit.scale.mean()) + reference.blur
        marginal = marginal_distance(side, limit, groups, error_of=run.sampler.error_of)
        return cls(side, marginal._replace(rounding=rounding))

    @property
    def relative_error(self) -> float:
        return self.marginal.mean.se / (self.marginal.mean.value or math.inf)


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


def bytes_a_draw(problem: Problem, axes: int) -> float:
    """The memory that the distances need for each draw."""
    return 80 * (len(problem.x_test) * problem.outputs + axes**2)


@dataclasses.dataclass(frozen=True)
class _ToClosedForm(Measurement):
    run: AnyRun
    drawn: Stopped[_Assessed]
    reference: Reference
    options: DistanceOptions
    key: Key

    @property
    def diagnostics(self) -> Diagnostics:
        return self.drawn.diagnostics

    @property
    def limit_std(self) -> np.ndarray:
        limit = self.reference.marginals
        variance = limit.table.variance if limit.table.has_variance else 1.0
        return math.sqrt(variance) * limit.scale.reshape(len(self.run.problem.x_test), -1)

    def _clouds(self, random: np.random.Generator, frame: Frame) -> dict[str, Finding]:
        return cloud_distances(
            random,
            np.asarray(self.run.column(lambda record: record.f)),
            normalised(self.run.log_weights),
            lambda count: frame.sample(random, count),
            self.options.num_transport_samples,
            self.reference.marginals.table.has_variance,
        )

    def _joint(self) -> dict[str, Finding]:
        run, frames, (side, marginal) = self.run, self.reference.frames, self.drawn.assessed
        if frames is None:
            return {}
        coupling = judged("coupling", self.posterior_mean(Coupling.name), marginal.joint_rounding)
        for_clouds, for_bounds = random_source(self.key).spawn(2)
        clouds = in_background(lambda: self._clouds(for_clouds, frames.exact))
        frame = frames.followed._replace(shapes=side.shapes)
        limit = Limit(frame, self.reference.marginals.table)
        draws = _ellipses(run, frame)
        bounds = joint_distances(
            for_bounds, limit, draws, marginal, coupling, self.options, self.groups
        )
        return {"coupling": coupling} | clouds.result() | bounds

    def gap(self) -> Gap:
        (side, marginal), diagnostics = self.drawn.assessed, self.diagnostics
        shape = self.run.problem.mean_shape
        with serial_blas():
            findings = all_absent(MARGINALS_ONLY) | marginal.findings() | self._joint()
        return make_gap(
            in_order(findings),
            marginal.by_point(shape),
            moment_shifts(side, self.reference.marginals, self.groups, shape),
            diagnostics.noting(*tail_problems(side.count_telling_draws(), diagnostics.ess)),
            self.run.tally.drawn,
            missed_rtol=self.drawn.missed_rtol,
            observed=self.observed(),
        )


def measure_to_closed_form(
    key: Key,
    problem: Problem,
    limit: Process,
    options: DistanceOptions,
    observables: Sequence[Observable],
    report: Report,
    checkpoint: Checkpoint | None,
) -> Measurement:
    """Draw what is needed for the gap between a checked problem and `limit`."""
    reference = reference_of(problem, limit, count_axes(problem, options.num_samples))
    run = start_run(
        folded(key, 0),
        problem,
        options,
        [*reference.observables(problem.x.dtype), *observables],
        for_distance=True,
        checkpoint=checkpoint,
        report=part_of(report, 0, PILOT_PART),
    )
    drawn = draw_to_precision(
        run,
        lambda groups: _Assessed.of(run, reference, groups),
        bytes_a_draw(problem, reference.axes),
        options,
        part_of(report, PILOT_PART, DRAWN_PART),
        checkpoint,
    )
    report(DRAWN_PART, "distances")
    return _ToClosedForm(run, drawn, reference, options, folded(key, 1))
