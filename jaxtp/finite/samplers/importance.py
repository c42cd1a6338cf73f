"""Importance sampling: hidden layers from the prior, weighted by their evidence.

`Weighted` keeps the weights, and has the prior's control variate. `Resampled` gives equal ones, in
two passes: it weighs proposals on the training points alone until enough are effective, and then
makes the resampled ones again, with the test points and the posterior's control variate.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from jaxtp._core.options.sampling import MIN_SAMPLES, SamplerOptions
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.types import Key, PerDraw
from jaxtp._numerics import statistics
from jaxtp._numerics.estimate import Estimate
from jaxtp._numerics.mixing import largest_r_hat
from jaxtp._numerics.random import random_source
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.diagnostics import MAX_PARETO_K, Diagnostics, weight_problems, with_cause
from jaxtp.finite.observables import KeptLayers, Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Batch, watched_unknowns
from jaxtp.finite.run.store import Store
from jaxtp.finite.samplers.base import AnySampler, Forecast, Sampler, State, Step, Summary, Tally
from jaxtp.finite.samplers.proposals import Numbers, Proposals, proposal_cost
from jaxtp.finite.target import Cost, Target

MIN_EFFICIENCY = 1 / 2000
WEIGHTED_EFFICIENCY = 0.4  # With less even weights, the prior's control gains nothing.
_SHARED_EFFICIENCY = 0.1  # It still gains if they are uneven for their shared latents.
_MIN_EFFECTIVE = 400  # With fewer, neither the weights' tail nor their bias is under control.
_RESAMPLED_VARIANCE = 1.4  # Of a mean, over that from independent draws.
_GIVE_UP_AFTER = 16_384
_SEARCH_STEP_WORK = 3e8


def _mean_evidence(log_evidences: PerDraw) -> Estimate:
    """The logarithm of the mean evidence of proposals, which estimates the network's."""
    count = len(log_evidences)
    ess = statistics.weight_ess(statistics.normalised(log_evidences))
    value = float(logsumexp(log_evidences)) - math.log(count)
    return Estimate(value, math.sqrt(max(1 / ess - 1 / count, 0)))


def _least_to_weigh(target: Target) -> float:
    """The effective share of proposals from which they may keep their weights."""
    is_shared = target.problem.is_paired and target.control_gain >= 2
    return _SHARED_EFFICIENCY if is_shared else WEIGHTED_EFFICIENCY


@dataclasses.dataclass(frozen=True)
class Importance(Sampler[State]):
    """What the two forms share. `held` is as in `Proposals`."""

    name = "importance"
    gives_evidence = True

    held: bool = False

    @classmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        return proposal_cost(target)

    @classmethod
    def pilot_threshold(cls, job: Job) -> float | None:
        return _least_to_weigh(job.target) if job.for_distance else None

    @classmethod
    def forecast(cls, job: Job, survey: Survey) -> Forecast:
        ways = [_resampling(job, survey, controlled=False)]
        if job.is_controlled:
            ways.append(_resampling(job, survey, controlled=True))
        if job.for_distance and survey.efficiency >= _least_to_weigh(job.target):
            ways.append(Weighted.forecast(job, survey))
        return min(ways, key=lambda way: way.price)

    @classmethod
    def prepare(cls, key: Key, job: Job, forecast: Forecast) -> AnySampler:
        return cls(key, job.target, job.options, forecast.held)

    @functools.cached_property
    def _proposals(self) -> Proposals:
        return Proposals(
            self.key, self.target, self.options.num_samples, self.held, self.draws_from_prior
        )

    def _count_wanted(self, tally: Tally) -> int:
        """The records wanted, or as many as the allowance buys."""
        each = self._proposals.record_cost.work + self._proposals.weighing_cost.work
        return int(min(tally.wanted, max(self.allowance / each, MIN_SAMPLES)))

    def progress(self, state: State, tally: Tally) -> float:
        return tally.drawn / self._count_wanted(tally)

    def continued_at(
        self, state: State, store: Store, problem: Problem, count: int
    ) -> tuple[AnySampler, object]:
        """Some of the proposals that are weighed already, made again: there is no new search."""
        chosen = statistics.resample(statistics.normalised(store.log_weights), count, offset=0.5)
        target = self.target.with_problem(problem)
        options = SamplerOptions(self.name, num_samples=count, budget=self.options.budget)
        sampler = Resampled(self.key, target, options, self.held)
        return sampler, Rounds(queue=Queue(store.sources[chosen]))

    def _diagnose(self, store: Store, ess: float, shape: float) -> Diagnostics:
        # There are no chains, so R-hat compares four consecutive parts of the draws.
        if len(self.problem.x):
            watched = store.column(lambda record: record.loc[:, [0, -1]])
        else:
            watched = store.column(lambda record: record.scale[:, :1])
        if self.problem.whitening is not None:
            unknowns = store.column(functools.partial(watched_unknowns, self.problem))
            watched = np.hstack([watched.reshape(len(watched), -1), unknowns])
        length = store.count // 4
        parts = np.reshape(watched[: 4 * length], (4, length, watched[0].size))
        r_hat = largest_r_hat(parts) if np.ptp(watched) else 1.0
        problems = weight_problems(ess, store.count, shape)
        return Diagnostics(self.name, ess, r_hat, pareto_k=shape, problems=problems)


class Weighted(Importance[None]):
    """Each proposal once, with its evidence as its weight. The tally is all the state it needs."""

    draws_from_prior = True

    @classmethod
    def forecast(cls, job: Job, survey: Survey) -> Forecast:
        target, draws = job.target, job.options.num_samples
        work = draws * proposal_cost(target).work
        held, variance = not target.can_stream, 1 / survey.efficiency
        if controlled := target.controls_held_proposals:
            work += draws * target.hidden_work().control
        if controlled or not held:
            # The prior's control variate leaves the weights' noise, but for that of shared latents.
            left = min(1 / target.control_gain, 1)
            variance = variance * left if target.problem.is_paired else variance + left - 1
        return Forecast(cls, work, variance, held)

    def observable_of(self, wanted: Sequence[Observable]) -> list[Observable]:
        controlled = self.target.can_stream or self.target.controls_held_proposals
        return [each for each in wanted if controlled or not isinstance(each, KeptLayers)]

    def init(self) -> None:
        return None

    def advance(self, state: None, tally: Tally) -> Step[None]:
        count = min(self._proposals.record_batch, self._count_wanted(tally) - tally.drawn)
        numbers = tally.drawn + np.arange(count)
        records = self._proposals.records(numbers, first_slot=tally.drawn)
        batch = Batch(records, np.asarray(records.log_evidence, np.float64), numbers)
        return Step(state, batch, count * self._proposals.record_cost.work)

    def finish(self, state: None, store: Store) -> Summary:
        weights = statistics.normalised(store.log_weights)
        ess = statistics.weight_ess(weights)
        diagnostics = self._diagnose(store, ess, statistics.pareto_k(weights))
        return Summary(diagnostics, _mean_evidence(store.log_weights))


class Search(NamedTuple):
    """A round's first pass, from proposal `start`. Until it begins, its `goal` is zero.

    The weights are next judged after `goal` proposals, and `expected` may be needed in all.
    """

    start: int = 0
    goal: int = 0
    expected: int = 0
    log_evidences: PerDraw = np.zeros(0)


class Queue(NamedTuple):
    """A round's second pass: the resampled proposals that are still to be recorded."""

    proposals: Numbers = np.zeros(0, np.int64)
    log_weight: float = 0.0


class Findings(NamedTuple):
    """What the searches have found: `effective` and `fell_short` in all, the rest in the last."""

    effective: float = 0.0
    fell_short: bool = False
    pareto_k: float = -math.inf
    log_evidence: Estimate = Estimate(0.0, 0.0)


class Rounds(NamedTuple):
    """The state of `Resampled`. Each rise in the records wanted takes one more round."""

    search: Search = Search()
    queue: Queue = Queue()
    findings: Findings = Findings()


def _resampling(job: Job, survey: Survey, controlled: bool) -> Forecast:
    target, draws = job.target, job.options.num_samples
    training = target.with_problem(target.problem.training())
    proposals = draws / max(survey.efficiency, MIN_EFFICIENCY)
    search = proposals * proposal_cost(training, controlled).work
    each, variance = proposal_cost(target, controlled).work, _RESAMPLED_VARIANCE
    if controlled:
        each += job.control_work
        variance /= target.control_gain
    held = controlled or not target.can_stream
    collapses = survey.efficiency < MIN_EFFICIENCY
    return Forecast(Resampled, search + draws * each, variance, held, search, collapses)


class Resampled(Importance[Rounds]):
    """Equally weighted draws. The budget limits the search even when the method is named."""

    def observable_of(self, wanted: Sequence[Observable]) -> list[Observable]:
        if self.held or not self.target.can_stream:
            return super().observable_of(wanted)
        # They have no control variate, but with its layers they share a program with `Weighted`.
        return [KeptLayers() if isinstance(each, KeptLayers) else each for each in wanted]

    def init(self) -> Rounds:
        return Rounds()

    def phase(self, state: Rounds) -> str:
        return self.name if len(state.queue.proposals) else f"{self.name}, weighing"

    def progress(self, state: Rounds, tally: Tally) -> float:
        left = self._count_wanted(tally) - tally.drawn
        if left <= 0:
            return 1.0
        work_left = left * self._proposals.record_cost.work
        if not len(state.queue.proposals):
            known, needed = len(state.search.log_evidences), max(state.search.expected, left)
            work_left += max(needed - known, 0) * self._proposals.weighing_cost.work
        return tally.work / (tally.work + work_left)

    def advance(self, state: Rounds, tally: Tally) -> Step[Rounds]:
        return (
            self._record(state, tally) if len(state.queue.proposals) else self._search(state, tally)
        )

    def _search(self, state: Rounds, tally: Tally) -> Step[Rounds]:
        # Goals are counts of proposals, so that the result is the same for every batch size.
        count = self._count_wanted(tally) - tally.drawn
        wanted = max(count, _MIN_EFFECTIVE)
        start, known = state.search.start, state.search.log_evidences
        goal = state.search.goal or wanted
        each, size = self._proposals.weighing_cost.work, self._proposals.weighing_batch
        stop = min(goal, len(known) + size * math.ceil(_SEARCH_STEP_WORK / (size * each)))
        new = self._proposals.log_evidences(start + len(known), start + stop)
        search = state.search._replace(goal=goal, log_evidences=np.concatenate([known, new]))
        work = len(new) * each
        if stop < goal:
            return Step(state._replace(search=search), None, work)

        weights = statistics.normalised(search.log_evidences)
        ess, shape = statistics.weight_ess(weights), statistics.pareto_k(weights)
        # The evidence is bounded, so a tail that looks heavy often ends among more proposals.
        enough = wanted * (8 if shape > MAX_PARETO_K else 1)
        affordable = goal + (work_of(self.options.budget) - tally.work - work) // each
        most = min(wanted / MIN_EFFICIENCY, affordable)
        hopeless = goal >= _GIVE_UP_AFTER and goal * wanted / ess > most
        if ess < 0.99 * enough and goal < most and not hopeless:
            expected = int(min(1.02 * goal * enough / ess, most))
            search = search._replace(goal=min(expected, 4 * goal), expected=expected)
            return Step(state._replace(search=search), None, work)

        offset = random_source(self.key, start).random()
        queue = Queue(
            start + statistics.resample(weights, count, offset),
            # This weight makes the rounds together one consistent importance sample.
            log_weight=float(logsumexp(search.log_evidences)) - math.log(count),
        )
        findings = Findings(
            effective=state.findings.effective + ess,
            fell_short=state.findings.fell_short or ess < wanted / 2,
            pareto_k=shape,
            log_evidence=_mean_evidence(search.log_evidences),
        )
        return Step(Rounds(Search(start=start + goal), queue, findings), None, work)

    def _record(self, state: Rounds, tally: Tally) -> Step[Rounds]:
        now, later = np.split(state.queue.proposals, [self._proposals.record_batch])
        records = self._proposals.records(now, first_slot=tally.drawn)
        batch = Batch(records, np.full(len(now), state.queue.log_weight), source=now)
        state = state._replace(queue=state.queue._replace(proposals=later))
        return Step(state, batch, len(now) * self._proposals.record_cost.work)

    def finish(self, state: Rounds, store: Store) -> Summary:
        found = state.findings
        distinct = statistics.distinct_ess(statistics.normalised(store.log_weights), store.sources)
        diagnostics = self._diagnose(store, min(distinct, found.effective), found.pareto_k)
        if found.fell_short:
            weighed = state.search.start
            may_help = found.effective >= MIN_EFFICIENCY * weighed
            otherwise = ", or raise budget" if may_help else ""
            diagnostics = with_cause(
                diagnostics,
                Reason(
                    Cause.FEW_PROPOSALS,
                    "The budget of work cannot buy enough effective proposals: "
                    f"{found.effective:.0f} of {weighed:,} were. Use method='hmc'{otherwise}.",
                    remedies=("budget",) if may_help else (),
                ),
            )
        return Summary(diagnostics, found.log_evidence)
