"""The gap between a finite network and a limit that has no closed form.

Two separate samples differ by 1/√draws, which would hide a gap of 1/n. So each particle of the
finite network is made again under the limit's kernel, and weighted to be a draw of the limit. The
first-order part of their difference has mean zero, and is taken off.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from scipy import special

from jaxtp._core.cores import serial_blas, share_out
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.progress import Report, part_of
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Key
from jaxtp._numerics.estimate import controlled, weighted_mean
from jaxtp._numerics.random import folded
from jaxtp._numerics.statistics import normalised, pareto_k, weight_ess
from jaxtp.distance.drawing import DRAWN_PART, Stopped, draw_to_precision, tail_problems
from jaxtp.distance.gap import Finding, Gap, all_absent, judged, make_gap, without_w1
from jaxtp.distance.joint.bracket import in_order, on_a_line
from jaxtp.distance.marginal.cdfs import count_telling
from jaxtp.distance.measurement import MARGINALS_ONLY, Measurement
from jaxtp.distance.paired.change import Change
from jaxtp.distance.paired.limit import in_the_limit, run_in_limit
from jaxtp.distance.paired.observables import MovingPairs, Pair, Pairs, PairTangent, PairTangents
from jaxtp.distance.paired.tallies import (
    Cloud,
    Ruler,
    Tallies,
    means_of,
    pseudo_values,
    stacked,
    sums_of,
)
from jaxtp.finite.diagnostics import MAX_PARETO_K, Diagnostics
from jaxtp.finite.limit_target import LimitTarget
from jaxtp.finite.observables import Observable
from jaxtp.finite.problem import PARTICLES, Problem
from jaxtp.finite.run.checkpoint import Checkpoint
from jaxtp.finite.run.driver import PILOT_PART, AnyRun, start_run
from jaxtp.model.conditioning.whitened import OnKernel

_NUDGE = 1e-4  # Along the tangents, whose effect is taken by a difference.
_MOST_VALUES = 2048  # Of f in a draw, beyond which it has fewer particles.
_FEWEST_PARTICLES = 4
_LEAST_EFFICIENCY = 0.25  # Of the limit's weights, beside the draws' own.
_NEEDS_CLOSED_FORM = Reason(Cause.NOT_APPLICABLE, "It needs a limit in closed form.")
_NOT_PAIRED = Reason(
    Cause.TOO_NARROW, "The network is too narrow for its draws to be paired with the limit's."
)


def no_mean(problem: Problem) -> Reason | None:
    """The reason that there is no W₁, if the priors on the fields give one."""
    if problem.tail_order > 1:
        return None
    return Reason(
        Cause.NOT_APPLICABLE,
        "The priors' tails are so heavy that f has no mean, and so there is no W₁. Give the "
        "variances that scale f lighter tails, such as a log-normal's.",
    )


def count_particles(problem: Problem) -> int:
    """How many a draw has, since f is kept for each."""
    values = len(problem.x_test) * problem.outputs
    return next(
        (count for count in (PARTICLES, PARTICLES // 2) if count * values <= _MOST_VALUES),
        _FEWEST_PARTICLES,
    )


def bytes_a_draw(problem: Problem) -> float:
    """The memory that the distances need for each draw."""
    return 80 * count_particles(problem) * (len(problem.x_test) * problem.outputs + 2)


def _pairs_of(run: AnyRun) -> Pair:
    kept = cast(Pair, run.column(lambda record: record.observed[Pairs.name]))
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), kept)


def _own_cloud(run: AnyRun, pairs: Pair) -> Cloud:
    return Cloud(normalised(run.log_weights)[:, None] * pairs.shares, np.asarray(pairs.f))


def _paired_cloud(run: AnyRun, pairs: Pair) -> Cloud | None:
    """The limit as the draws' pairs give it, if their weights are even enough."""
    if not pairs.log_ratios.size:
        return None
    weights = special.softmax(run.log_weights[:, None] + pairs.log_ratios)
    by_draw, own = weights.sum(axis=1), normalised(run.log_weights)
    efficiency = weight_ess(by_draw) / weight_ess(own)
    if efficiency < _LEAST_EFFICIENCY or (efficiency < 0.9 and pareto_k(by_draw) > MAX_PARETO_K):
        return None
    return Cloud(weights, np.asarray(pairs.limit_f))


def _control_clouds(run: AnyRun, pairs: Pair) -> tuple[Cloud, Cloud] | None:
    """The limit's particles, nudged along the tangents and not. No weight knows a fluctuation."""
    if not any(isinstance(each, PairTangents) for each in run.problem.observables):
        return None
    tangent = cast(PairTangent, run.column(lambda record: record.observed[PairTangents.name]))
    if run.sampler.draws_from_prior:
        weights = special.softmax(pairs.limit_log_weights)
    else:
        weights = normalised(run.log_weights)[:, None] * special.softmax(pairs.limit_log_weights, 1)
    tilts, moves = (_NUDGE * np.asarray(each, np.float64) for each in tangent)
    still = Cloud(weights, np.asarray(pairs.limit_f))
    return Cloud(weights * (1 + tilts), still.f + moves), still


def _with_control(differences: Tallies, control: Tallies) -> Tallies:
    def of(own: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return controlled(own, np.ones(len(own)), linear) if own.size else own

    return jax.tree.map(of, differences, control)


class _Assessed(NamedTuple):
    """What the draws so far show. `limit_problems` are those of any run of the limit's own."""

    change: Change
    own: Cloud
    paired: Cloud | None
    limit_problems: Reasons
    has_mean: bool

    @property
    def relative_error(self) -> float:
        """The larger of those of `marginal` and `total_variation`, as far as they exist."""
        estimates = [self.change.marginal.mean] if self.has_mean else []
        if self.change.total_variation is not None:
            estimates.append(self.change.total_variation.estimate)
        return max((se / value if value else math.inf for value, se in estimates), default=0.0)


class _Assessor:
    """Compares a run with the limit: by its own pairs, or failing that by a run of the limit."""

    def __init__(self, key: Key, run: AnyRun, options: DistanceOptions) -> None:
        self._key, self._run, self._options = key, run, options

    @functools.cached_property
    def _limit_run(self) -> AnyRun:
        return run_in_limit(self._key, self._run.problem, self._options, [Pairs(None)])

    def _separate_cloud(self) -> tuple[Cloud, Reasons]:
        run = self._limit_run
        run.want(self._run.tally.drawn)
        run.draw()
        return _own_cloud(run, _pairs_of(run)), in_the_limit(run.summary().diagnostics.problems)

    def __call__(self, groups: int) -> _Assessed:
        run, problem = self._run, self._run.problem
        pairs, likelihood = _pairs_of(run), problem.model.likelihood
        own, paired = _own_cloud(run, pairs), _paired_cloud(run, pairs)
        limit, problems = self._separate_cloud() if paired is None else (paired, ())
        with serial_blas():
            ruler = Ruler.of(limit, problem.joint, own)

            def sums(cloud: Cloud) -> Tallies:
                parts = np.array_split(np.arange(len(cloud.f)), groups)
                return stacked(
                    share_out(
                        lambda rows: sums_of(ruler, likelihood, take_rows(cloud, rows)), parts
                    )
                )

            def difference(first: Tallies, second: Tallies, unit: float = 1.0) -> Tallies:
                both = pseudo_values(first), pseudo_values(second)
                return jax.tree.map(lambda a, b: (a - b) / unit, *both)

            of_limit = sums(limit)
            differences = difference(sums(own), of_limit)
            if paired is not None and (control := _control_clouds(run, pairs)) is not None:
                nudged, still = map(sums, control)
                differences = _with_control(differences, difference(nudged, still, _NUDGE))
        change = Change(
            likelihood, ruler, means_of(of_limit), differences, run.rounding, run.sampler.error_of
        )
        return _Assessed(change, own, paired, problems, has_mean=no_mean(problem) is None)


def _coupling(own: Cloud, limit: Cloud, groups: int, rounding: float) -> Finding:
    """The cost of moving each pair's common mass across it, and the rest through the centre."""
    centre = limit.mean_of(limit.f)

    def lengths(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.sum(values**2, axis=(2, 3)))

    common = np.minimum(own.weights, limit.weights)
    costs = common * lengths(own.f - limit.f)
    for cloud in (own, limit):
        costs += (cloud.weights - common) * lengths(cloud.f - centre)
    weights = own.weights.sum(axis=1)
    per_weight = costs.sum(axis=1) / np.maximum(weights, np.finfo(float).tiny ** 0.5)
    return judged("coupling", weighted_mean(per_weight, weights, groups), rounding)


@dataclasses.dataclass(frozen=True)
class Paired(Measurement):
    """A finished run with its pairs."""

    run: AnyRun
    drawn: Stopped[_Assessed]

    @property
    def diagnostics(self) -> Diagnostics:
        return self.drawn.diagnostics.noting(*self.drawn.assessed.limit_problems)

    @property
    def limit_std(self) -> np.ndarray:
        return self.drawn.assessed.change.limit_std

    def _joint(self) -> dict[str, Finding]:
        change, own, paired, *_ = self.drawn.assessed
        if not self.run.problem.joint:
            return all_absent(MARGINALS_ONLY)
        upper = Finding.absent(_NOT_PAIRED)
        if paired is not None:
            upper = _coupling(own, paired, self.groups, change.marginal.joint_rounding)
        found = all_absent(_NEEDS_CLOSED_FORM) | {"coupling": upper}
        if len(change.marginal.columns) == 1:
            return found | on_a_line(change.marginal)
        return found | {"joint_lower": change.joint_lower(), "joint_upper": upper}

    def gap(self) -> Gap:
        change, own, *_ = self.drawn.assessed
        problem, diagnostics = self.run.problem, self.diagnostics
        discrete = change.total_variation and change.total_variation.figures(problem.mean_shape)
        if (reason := no_mean(problem)) is not None:
            absent = without_w1(
                reason, diagnostics, self.run.tally.drawn, discrete, self.drawn.missed_rtol
            )
            return dataclasses.replace(absent, observed=self.observed())
        with serial_blas():
            findings = self._joint() | change.marginal.findings()
        sizes = np.abs(own.f - own.mean_of(own.f)).mean(axis=(2, 3))
        weights = own.weights.sum(axis=1)
        by_draw = np.sum(own.weights * sizes, axis=1) / np.maximum(weights, 1e-300)
        return make_gap(
            in_order(findings),
            change.marginal.by_point(problem.mean_shape),
            change.moment_shifts(problem.mean_shape, problem.tail_order > 2),
            diagnostics.noting(*tail_problems(count_telling(weights, by_draw), diagnostics.ess)),
            self.run.tally.drawn,
            missed_rtol=self.drawn.missed_rtol,
            observed=self.observed(),
            discrete=discrete,
        )


def _pairing(problem: Problem) -> tuple[Pairs, PairTangents]:
    if problem.whitening is not None:
        return MovingPairs(), PairTangents()
    limit = LimitTarget.of(problem).factorised
    assert isinstance(limit, OnKernel)
    return Pairs(limit), PairTangents(limit.axes)


def measure_paired(
    key: Key,
    problem: Problem,
    options: DistanceOptions,
    observables: Sequence[Observable],
    report: Report,
    checkpoint: Checkpoint | None,
) -> Paired:
    """Draw what is needed for the gap of a checked problem that `is_paired`."""
    problem = dataclasses.replace(problem, particles=count_particles(problem))
    run = start_run(
        folded(key, 0),
        problem,
        options,
        [*_pairing(problem), *observables],
        for_distance=True,
        checkpoint=checkpoint,
        report=part_of(report, 0, PILOT_PART),
    )
    assess = _Assessor(folded(key, 1), run, options)
    drawing = part_of(report, PILOT_PART, DRAWN_PART)
    drawn = draw_to_precision(run, assess, bytes_a_draw(problem), options, drawing, checkpoint)
    return Paired(run, drawn)
