"""Importance sampling: hidden layers from the prior, weighted by their evidence.

Equally weighted draws take two passes. The *search* weighs proposals on the training points
alone until enough are effective; the resampled ones are then rebuilt from their keys, with the
test points. Weighted draws, which a control variate needs, take only the second pass.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp

from jaxtp._runtime.devices import map_batch
from jaxtp._runtime.errors import NumericalError
from jaxtp._runtime.memory import batch_size
from jaxtp._runtime.precision import Array
from jaxtp._runtime.random import random_source, stream
from jaxtp.finite import statistics
from jaxtp.finite.diagnostics import MAX_PARETO_K, Diagnostics, weight_problems
from jaxtp.finite.problem import MIN_SAMPLES, WORK, Problem
from jaxtp.finite.random_kernel import BLOCK, random_kernel
from jaxtp.finite.records import (
    CHUNK_POINTS,
    Record,
    record_in_chunks,
    record_kernel,
    record_weights,
)
from jaxtp.finite.sampler import BUDGET_SPENT
from jaxtp.finite.statistics import Estimate
from jaxtp.finite.store import Store
from jaxtp.model.weights import count_weights, sample_weights

MIN_EFFICIENCY = 1 / 2000
_MIN_EFFECTIVE = 400  # With fewer, neither the weights' tail nor their bias is under control.
_GIVE_UP_AFTER = 16_384
_SEARCH_STEP_WORK = 3e8
_NONE = np.zeros(0)


def _record(shared: tuple[Array, Problem], numbers: tuple[Array, Array]) -> Record:
    """The record of a proposal. All but its training points are drawn anew for each `slot`."""
    (key, problem), (proposal, slot) = shared, numbers
    hidden_key = stream(key, 0, proposal)
    test_key, record_key = stream(key, 1, slot), stream(key, 2, slot)
    model, (train, features) = problem.model, problem.x.shape
    if problem.kept_widths:
        weights = sample_weights(hidden_key, model, width=problem.kept_widths, in_size=features)
        return record_weights(record_key, problem, weights.layers[:-1])
    kernel, layers = random_kernel(
        (hidden_key, test_key), model.net, problem.widths, problem.points, train, problem.anchors
    )
    return record_kernel(record_key, problem, kernel, layers)


def _log_weight(shared: tuple[Array, Problem], proposal: Array) -> Array:
    return _record(shared, (proposal, proposal))["log_evidence"]


def proposal_work(problem: Problem) -> float:
    """The work of one proposal at all the problem's points."""
    points, anchors = len(problem.x) + len(problem.x_test), problem.anchors
    neurons = sum(BLOCK * math.ceil(width / BLOCK) for width in problem.width_tuple)
    kept = count_weights(problem.x.shape[1], problem.kept_widths, 1) if problem.kept_widths else 0
    factorising = 0.03 * len(problem.widths) * points * anchors**2
    return neurons * points * (20 + 0.15 * anchors) + factorising + kept * (30 + 0.1 * points) + 3e3


def draw_bytes(problem: Problem) -> float:
    """The working memory of one proposal."""
    tests = len(problem.x_test) if problem.joint else min(len(problem.x_test), CHUNK_POINTS)
    points, kept = len(problem.x) + tests, problem.kept_widths or ()
    numbers = points * (5 * BLOCK + 8 * problem.anchors + 3 * max(kept, default=0))
    return (numbers + 3 * count_weights(problem.x.shape[1], kept, 1)) * problem.x.itemsize


def _batch(problem: Problem) -> int:
    return batch_size(draw_bytes(problem), proposal_work(problem))


def _padded(numbers: np.ndarray, size: int) -> np.ndarray:
    return np.resize(numbers.astype(np.uint32), size)


def log_weights(key: Array, problem: Problem, start: int, stop: int) -> np.ndarray:
    """The log evidence of the proposals with these numbers."""
    training = problem.training()
    size = _batch(training)
    batches = [
        map_batch(_log_weight, (key, training), np.arange(first, first + size, dtype=np.uint32))
        for first in range(start, stop, size)
    ]
    values = np.concatenate(jax.device_get(batches))[: stop - start].astype(np.float64)
    if not np.isfinite(values).all():
        raise not_finite(problem)
    return values


def not_finite(problem: Problem) -> NumericalError:
    """The error for a draw that holds NaN or infinity."""
    wider = ', or use dtype="float64"' if problem.x.dtype != np.float64 else ""
    return NumericalError(
        f"A draw is not finite in {problem.x.dtype}: its kernel is singular or overflows, or σ² "
        f"does. Standardise x and y, or raise the noise or a{wider}."
    )


class State(NamedTuple):
    """A *round* searches from proposal `start`, then rebuilds the proposals in `queue`."""

    drawn: int = 0
    work: float = 0.0
    start: int = 0
    goal: int = 0
    searched: np.ndarray = _NONE
    queue: np.ndarray = _NONE
    round_log_weight: float = 0.0
    effective: float = 0.0
    pareto_k: float = -math.inf
    log_evidence: Estimate = Estimate(0.0, 0.0)
    fell_short: bool = False
    spent: bool = False
    allowed: int = 0


@dataclasses.dataclass(frozen=True)
class Importance:
    """The `Sampler`. Its records also have `log_weight` and `proposal`.

    The budget limits the search. If `strict`, it limits the number of draws as well.
    """

    key: Array
    problem: Problem
    budget: float
    weighted: bool = False
    strict: bool = False
    name = "importance"

    def at(self, x_test: np.ndarray) -> "Importance":
        return dataclasses.replace(
            self, problem=self.problem.at(x_test), weighted=False, strict=False
        )

    def init(self) -> State:
        return State()

    def order(self, count: int) -> np.ndarray:
        return np.arange(count)

    def progress(self, state: State, target: int) -> float:
        stopped = self.strict and state.spent and not len(state.queue) and not state.goal
        return 1.0 if stopped else state.drawn / target

    def advance(self, state: State, target: int) -> tuple[State, Record | None]:
        if len(state.queue):
            return self._rebuild(state)
        count = target - state.drawn
        if self.strict and not state.goal:
            each = proposal_work(self.problem) + proposal_work(self.problem.training())
            affordable = max(int((self.budget * WORK - state.work) / each), MIN_SAMPLES)
            state = state._replace(spent=affordable < count, allowed=affordable)
        count = min(count, state.allowed) if self.strict else count
        if self.weighted or not len(self.problem.x):
            queue = np.arange(state.start, state.start + count)
            return state._replace(queue=queue, start=state.start + count), None
        return self._search(state, count), None

    def _search(self, state: State, count: int) -> State:
        # Goals are counts of proposals, so that the result is the same for every batch size.
        training, wanted = self.problem.training(), max(count, _MIN_EFFECTIVE)
        goal, done, each = state.goal or wanted, len(state.searched), proposal_work(training)
        size = _batch(training)
        stop = min(goal, done + size * math.ceil(_SEARCH_STEP_WORK / (size * each)))
        new = log_weights(self.key, self.problem, state.start + done, state.start + stop)
        searched = np.concatenate([state.searched, new])
        state = state._replace(searched=searched, goal=goal, work=state.work + len(new) * each)
        if stop < goal:
            return state
        weights = statistics.normalised(searched)
        ess, shape = statistics.weight_ess(weights), statistics.pareto_k(weights)
        # The evidence is bounded, so a tail that looks heavy often ends among more proposals.
        enough = wanted * (8 if shape > MAX_PARETO_K else 1)
        needed = goal * enough / ess
        most = min(wanted / MIN_EFFICIENCY, goal + (self.budget * WORK - state.work) // each)
        hopeless = goal >= _GIVE_UP_AFTER and goal * wanted / ess > most
        if ess < 0.99 * enough and goal < most and not hopeless:
            return state._replace(goal=int(min(1.02 * needed, 4 * goal, most)))

        offset = random_source(self.key, state.start).random()
        total = float(logsumexp(searched))
        return state._replace(
            start=state.start + goal,
            goal=0,
            searched=_NONE,
            queue=state.start + statistics.resample(weights, count, offset),
            # This weight makes the rounds together one consistent importance sample.
            round_log_weight=total - math.log(count),
            effective=state.effective + ess,
            pareto_k=shape,
            log_evidence=Estimate(total - math.log(goal), math.sqrt(max(1 / ess - 1 / goal, 0))),
            fell_short=state.fell_short or ess < wanted / 2,
        )

    def _rebuild(self, state: State) -> tuple[State, Record]:
        size = _batch(self.problem)
        proposals, count = state.queue[:size], min(size, len(state.queue))
        numbers = _padded(proposals, size), _padded(state.drawn + np.arange(count), size)
        record = record_in_chunks(
            lambda problem: map_batch(_record, (self.key, problem), numbers), self.problem
        )
        record = {name: column[:count] for name, column in record.items()}
        record["proposal"] = proposals
        record["log_weight"] = (
            record["log_evidence"] if self.weighted else np.full(count, state.round_log_weight)
        )
        work = state.work + count * proposal_work(self.problem)
        return state._replace(
            queue=state.queue[count:], drawn=state.drawn + count, work=work
        ), record

    def finish(self, state: Any, store: Store, target: int) -> Diagnostics:
        weights = statistics.normalised(store.column("log_weight"))
        # Copies of one proposal count as one heavier draw.
        source = np.unique(store.column("proposal"), return_inverse=True)[1]
        ess = min(statistics.weight_ess(np.bincount(source, weights)), state.effective or math.inf)
        shape = statistics.pareto_k(weights) if self.weighted else state.pareto_k
        problems = weight_problems(ess, store.count, shape)
        if store.count < target:
            problems += (BUDGET_SPENT,)
        if state.fell_short:
            problems += (
                f"The budget of work cannot buy enough effective proposals: {state.effective:.0f} "
                f"of {state.start:,} were. Use method='hmc', or raise budget.",
            )
        # There are no chains, so R-hat compares four consecutive parts of the draws.
        watched = (
            store.column("loc", [0, -1]) if len(self.problem.x) else store.column("scale", [0])
        )
        parts = watched[: store.count - store.count % 4].reshape(
            4, store.count // 4, watched[0].size
        )
        r_hat = statistics.mixing(parts)[1] if np.ptp(watched) else 1.0
        return Diagnostics(self.name, ess, r_hat, 0, shape, problems)
