"""Importance sampling: hidden layers from the prior, weighted by their evidence.

`Weighted` keeps the weights, which a control variate needs. `Resampled` gives equal ones, in two
passes: it weighs proposals on the training points alone until enough are effective, and then
makes the resampled ones again, with the test points.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from jaxtp._numerics import statistics
from jaxtp._numerics.estimate import Estimate
from jaxtp._numerics.random import random_source
from jaxtp._options.sampling import MIN_SAMPLES, SamplerOptions
from jaxtp._runtime.types import Inputs, Key, PerDraw
from jaxtp.finite.diagnostics import MAX_PARETO_K, Diagnostics, weight_problems
from jaxtp.finite.observables import Observable
from jaxtp.finite.proposals import Numbers, Proposals, proposal_cost
from jaxtp.finite.records import Batch
from jaxtp.finite.samplers.base import WORK, AnySampler, Sampler, State, Step, Summary, Tally
from jaxtp.finite.store import Store
from jaxtp.finite.target import Cost, Target

MIN_EFFICIENCY = 1 / 2000
WEIGHTED_EFFICIENCY = 0.4  # With less even weights, a control variate gains nothing.
_MIN_EFFECTIVE = 400  # With fewer, neither the weights' tail nor their bias is under control.
_GIVE_UP_AFTER = 16_384
_SEARCH_STEP_WORK = 3e8
_PILOT_EFFECTIVE = 30
_PILOT_SHARE = 0.03
_PILOT_STREAM = 2**31  # Far beyond the keys of any split, which the run itself uses.


def pilot_efficiency(key: Key, target: Target, options: SamplerOptions, least: float) -> float:
    """The effective share of proposals, or zero once it is seen to be well below `least`."""
    proposals = Proposals(jax.random.fold_in(key, _PILOT_STREAM), target)
    # A short pilot misses the rare heavy weights and so flatters the share. Near `least`, where
    # that would change the choice, it goes on for a small part of the run's own length.
    careful = max(_PILOT_EFFECTIVE, options.num_samples / 16)
    clearly_above = min(4 * least, 0.5)
    affordable = _PILOT_SHARE * options.budget * WORK / proposals.weighing_cost.work
    most = int(max(min(careful / least, affordable), 2 * _PILOT_EFFECTIVE))
    values, ess = np.zeros(0), 0.0
    while len(values) < most:
        goal = min(max(2 * len(values), 256), most)
        values = np.concatenate([values, proposals.log_evidences(len(values), goal)])
        ess = statistics.weight_ess(statistics.normalised(values))
        if ess >= careful or ess >= max(_PILOT_EFFECTIVE, clearly_above * len(values)):
            break
        if 3 * ess < least * len(values):
            return 0.0
    return ess / len(values) if ess >= _PILOT_EFFECTIVE else 0.0


def _mean_evidence(log_evidences: PerDraw) -> Estimate:
    """The logarithm of the mean evidence of proposals, which estimates the network's."""
    count = len(log_evidences)
    ess = statistics.weight_ess(statistics.normalised(log_evidences))
    value = float(logsumexp(log_evidences)) - math.log(count)
    return Estimate(value, math.sqrt(max(1 / ess - 1 / count, 0)))


class Importance(Sampler[State]):
    """What the two forms share."""

    name = "importance"

    @classmethod
    def prepare(
        cls, key: Key, target: Target, options: SamplerOptions, allow_weights: bool
    ) -> AnySampler:
        least = WEIGHTED_EFFICIENCY
        if allow_weights and pilot_efficiency(key, target, options, least) >= least:
            return Weighted(key, target, options)
        return Resampled(key, target, options)

    @classmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        return proposal_cost(target)

    @functools.cached_property
    def _proposals(self) -> Proposals:
        return Proposals(self.key, self.target)

    def _count_wanted(self, tally: Tally) -> int:
        """The records wanted, or as many as the allowance buys."""
        each = self._proposals.record_cost.work + self._proposals.weighing_cost.work
        return int(min(tally.wanted, max(self.allowance / each, MIN_SAMPLES)))

    def progress(self, state: State, tally: Tally) -> float:
        return tally.drawn / self._count_wanted(tally)

    def continued_at(
        self, state: State, store: Store, x_test: Inputs, count: int
    ) -> tuple[AnySampler, object]:
        """Some of the proposals that are weighed already, made again: there is no new search."""
        chosen = statistics.resample(statistics.normalised(store.log_weights), count, offset=0.5)
        target = self.target.with_problem(self.problem.at(x_test))
        options = dataclasses.replace(self.options, method=self.name)
        return Resampled(self.key, target, options), Rounds(queue=Queue(store.sources[chosen]))

    def _diagnose(self, store: Store, ess: float, shape: float) -> Diagnostics:
        # There are no chains, so R-hat compares four consecutive parts of the draws.
        if len(self.problem.x):
            watched = store.column(lambda record: record.loc[:, [0, -1]])
        else:
            watched = store.column(lambda record: record.scale[:, :1])
        length = store.count // 4
        parts = np.reshape(watched[: 4 * length], (4, length, watched[0].size))
        r_hat = statistics.largest_r_hat(parts) if np.ptp(watched) else 1.0
        problems = weight_problems(ess, store.count, shape)
        return Diagnostics(self.name, ess, r_hat, pareto_k=shape, problems=problems)


class Weighted(Importance[None]):
    """Each proposal once, with its evidence as its weight. The tally is all the state it needs."""

    draws_from_prior = True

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
    """A round's first pass, from proposal `start`. Until it begins, its `goal` is zero."""

    start: int = 0
    goal: int = 0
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


class Resampled(Importance[Rounds]):
    """Equally weighted draws. The budget limits the search even when the method is named."""

    def observable_of(self, wanted: Sequence[Observable]) -> list[Observable]:
        kept = [each.paused() if each.needs_prior_draws else each for each in wanted]
        return [each for each in kept if each is not None]

    def init(self) -> Rounds:
        return Rounds()

    def advance(self, state: Rounds, tally: Tally) -> Step[Rounds]:
        return (
            self._record(state, tally) if len(state.queue.proposals) else self._search(state, tally)
        )

    def _search(self, state: Rounds, tally: Tally) -> Step[Rounds]:
        # Goals are counts of proposals, so that the result is the same for every batch size.
        count = self._count_wanted(tally) - tally.drawn
        wanted = max(count, _MIN_EFFECTIVE)
        start, goal, known = state.search
        goal = goal or wanted
        each, size = self._proposals.weighing_cost.work, self._proposals.weighing_batch
        stop = min(goal, len(known) + size * math.ceil(_SEARCH_STEP_WORK / (size * each)))
        new = self._proposals.log_evidences(start + len(known), start + stop)
        search = Search(start, goal, np.concatenate([known, new]))
        work = len(new) * each
        if stop < goal:
            return Step(state._replace(search=search), None, work)

        weights = statistics.normalised(search.log_evidences)
        ess, shape = statistics.weight_ess(weights), statistics.pareto_k(weights)
        # The evidence is bounded, so a tail that looks heavy often ends among more proposals.
        enough = wanted * (8 if shape > MAX_PARETO_K else 1)
        affordable = goal + (self.options.budget * WORK - tally.work - work) // each
        most = min(wanted / MIN_EFFICIENCY, affordable)
        hopeless = goal >= _GIVE_UP_AFTER and goal * wanted / ess > most
        if ess < 0.99 * enough and goal < most and not hopeless:
            further = int(min(1.02 * goal * enough / ess, 4 * goal, most))
            return Step(state._replace(search=search._replace(goal=further)), None, work)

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
            diagnostics = diagnostics.noting(
                f"The budget of work cannot buy enough effective proposals: {found.effective:.0f} "
                f"of {state.search.start:,} were. Use method='hmc', or raise budget."
            )
        return Summary(diagnostics, found.log_evidence)
