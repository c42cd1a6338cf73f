"""Markov chains in lockstep. A method of this kind says only how one chain starts and moves."""

import abc
import dataclasses
import functools
import math
from typing import ClassVar, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool

from jaxtp._core.devices import map_batch, on_accelerator
from jaxtp._core.memory import accelerator_batch_bytes
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.trees import Tree, count_rows, take_rows
from jaxtp._core.types import Array, Count, Key
from jaxtp._numerics.estimate import ErrorOf, serial_se
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.diagnostics import (
    BUDGET_SPENT,
    MIN_CHAINS,
    diagnose_chains,
    watched_points,
    with_cause,
)
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Batch, Record, Steps, record_in_chunks, watched_unknowns
from jaxtp.finite.run.store import Store
from jaxtp.finite.samplers.base import AnySampler, Forecast, Sampler, Step, Summary, Tally
from jaxtp.finite.samplers.superchains import Schedule, with_chains_counted
from jaxtp.finite.target import Cost, Target

Chain = TypeVar("Chain")  # One chain's state: a tree of arrays.
_FEW_DRAWS = 4
_VARIANCE = 1.8  # Of a mean, over that from independent draws. It is typical of `hmc`.
_STRIDE_WORK = 4e6  # Of one evaluation in each iteration of a stride.
_STRIDE_BYTES = 2**28
_LONGEST_STRIDE = 16


class Clock(NamedTuple):
    """Where the chains are in their run. `common_key` is this iteration's, for all chains alike."""

    iteration: Count
    num_warmup: int
    common_key: Key

    @property
    def is_warming(self) -> Bool[Array, ""] | bool:
        """Whether this iteration may tune the chain."""
        return self.iteration < self.num_warmup


class Move(NamedTuple, Generic[Chain]):
    """A chain after an iteration, the target's evaluations in it, and whether it diverged."""

    chain: Chain
    evaluations: Count = 1
    diverged: Bool[Array, ""] | bool = False


class State(NamedTuple, Generic[Chain]):
    """The chains, stacked, and counters. During warm-up there are only the leaders."""

    chains: Chain
    iteration: int = 0
    divergences: int = 0


class Chains(Sampler[State[Chain]]):
    """Records come an iteration at a time, one from each chain.

    `start`, `move` and `record` are traced for one chain. Only `record` sees the test points.
    """

    default_warmup: ClassVar[int] = 200
    records_steps = True

    @staticmethod
    @abc.abstractmethod
    def start(key: Key, target: Target, num_warmup: int) -> Chain:
        """A chain at a draw from the prior."""

    @staticmethod
    @abc.abstractmethod
    def move(key: Key, target: Target, chain: Chain, clock: Clock) -> Move[Chain]:
        """One iteration."""

    @staticmethod
    @abc.abstractmethod
    def record(key: Key, target: Target, chain: Chain) -> Record:
        """The record of the chain's state."""

    @classmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        one = target.gradient_cost()
        return Cost(one.work, options.chain_count * one.bytes)

    @classmethod
    def iteration_work(cls, job: Job, survey: Survey) -> float:
        """The typical work of one `move`."""
        return cls.cost(job.target, job.options).work

    @classmethod
    def _with_chains_counted(cls, job: Job) -> SamplerOptions:
        one_chain = cls.cost(job.target, dataclasses.replace(job.options, num_chains=1))
        return with_chains_counted(job.options, one_chain)

    @classmethod
    def forecast(cls, job: Job, survey: Survey) -> Forecast:
        draws, variance = job.options.num_samples, _VARIANCE
        iterations = draws + cls.schedule_of(job.options).unrecorded_moves
        work = iterations * cls.iteration_work(job, survey) + draws * job.target.record_work()
        if job.is_controlled:
            work += draws * job.control_work
            variance /= job.target.control_gain
        chains = cls._with_chains_counted(job).chain_count
        return Forecast(cls, work, variance, held=True, side_by_side=chains)

    @classmethod
    def prepare(cls, key: Key, job: Job, forecast: Forecast) -> AnySampler:
        return cls(key, job.target, cls._with_chains_counted(job))

    @classmethod
    def schedule_of(cls, options: SamplerOptions) -> Schedule:
        """What it does before its first record."""
        warmup = cls.default_warmup if options.num_warmup is None else options.num_warmup
        return Schedule(options.chain_count, warmup)

    @property
    def _schedule(self) -> Schedule:
        return self.schedule_of(self.options)

    @property
    def num_chains(self) -> int:
        return self.options.chain_count

    @property
    def budgeted_work(self) -> float:
        return work_of(self.options.budget, self.num_chains)

    @property
    def num_warmup(self) -> int:
        """The iterations that tune the chains, and are not recorded."""
        return self._schedule.num_warmup

    @property
    def family_of(self) -> list[int]:
        return self._schedule.leader_of.tolist()

    def count_groups(self, ess: float, count: int) -> int:
        if self._schedule.is_nested:
            return min(self._schedule.leaders, count)
        return super().count_groups(ess, count)

    @property
    def error_of(self) -> ErrorOf:
        return super().error_of if self._schedule.is_nested else serial_se

    @functools.cached_property
    def _evaluation_work(self) -> float:
        return self.cost(self.target, self.options).work

    @property
    def _has_small_products(self) -> bool:
        """Whether a move's products are `small`, as in `map_batch`."""
        return False

    @functools.cached_property
    def _record_work(self) -> float:
        return self.target.record_work()

    @functools.cached_property
    def _stride(self) -> int:
        """The iterations in one compiled call. Cheap ones cost less than a visit to the host."""
        cost = self.cost(self.target, self.options)
        room = accelerator_batch_bytes() if on_accelerator() else _STRIDE_BYTES
        most = min(_STRIDE_WORK / cost.work, room / cost.bytes, _LONGEST_STRIDE)
        return 2 ** int(math.log2(max(most, 1)))

    @functools.cached_property
    def _training(self) -> "_Shared[Chain]":
        return self._shared(self.problem.training())

    @functools.cached_property
    def _keys(self) -> "_Keys":
        return _Keys(*jax.random.split(self.key, len(_Keys._fields)))

    def _shared(self, problem: Problem) -> "_Shared[Chain]":
        target = self.target.with_problem(problem)
        return _Shared(type(self), self.num_warmup, self._stride, self._keys, target)

    def init(self) -> State[Chain]:
        return State(map_batch(_start, self._training, np.arange(self._schedule.leaders)))

    def progress(self, state: State[Chain], tally: Tally) -> float:
        if tally.drawn >= tally.wanted:
            return 1.0
        spent = tally.work / self.allowance
        # Even when the budget is spent, there must be a few draws to report on.
        if spent >= 1 and tally.drawn >= _FEW_DRAWS * self.num_chains:
            return 1.0
        iterations = self._schedule.first_recorded + tally.wanted / self.num_chains
        return min(max(state.iteration / iterations, spent), 0.99)

    def phase(self, state: State[Chain]) -> str:
        warming = state.iteration < self._schedule.first_recorded
        return f"{self.name}, warming up" if warming else self.name

    def _count_kept(self, state: State[Chain], tally: Tally, warming: bool) -> int:
        """The iterations of a stride that count. It ends where a phase of the run does."""
        if not warming:
            left = math.ceil((tally.wanted - tally.drawn) / self.num_chains)
        elif state.iteration < self.num_warmup:
            left = self.num_warmup - state.iteration
        else:
            left = self._schedule.first_recorded - state.iteration
        return min(self._stride, left)

    def advance(self, state: State[Chain], tally: Tally) -> Step[State[Chain]]:
        warming = state.iteration < self._schedule.first_recorded and tally.work < self.allowance
        chains, tuning = state.chains, warming and state.iteration < self.num_warmup
        if not tuning and count_rows(chains) < self.num_chains:
            chains = take_rows(jax.device_get(chains), self._schedule.leader_of)
        numbers = np.arange(count_rows(chains))
        first = _Turn(numbers, np.full(len(numbers), state.iteration), chains)
        by_chain = map_batch(_stride, self._training, first, small=self._has_small_products)
        moves: Move[Chain] = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), by_chain)
        kept = self._count_kept(state, tally, warming)
        work = int(np.asarray(moves.evaluations)[:kept].sum()) * self._evaluation_work
        moved = State(take_rows(moves.chain, kept - 1), state.iteration + kept, state.divergences)
        if warming:
            return Step(moved, None, work)

        turns = _Turn(
            np.tile(numbers, self._stride),
            np.repeat(state.iteration + np.arange(self._stride), self.num_chains),
            jax.tree.map(
                lambda leaf: leaf.reshape(self._stride * len(numbers), *leaf.shape[2:]), moves.chain
            ),
        )
        records = record_in_chunks(
            lambda problem: map_batch(_record, self._shared(problem), turns),
            self.problem,
            self.target.stack,
        )
        count = min(kept * self.num_chains, tally.wanted - tally.drawn)
        steps = Steps(np.ravel(moves.evaluations), np.ravel(moves.diverged))
        batch = Batch(
            take_rows(records._replace(steps=steps), slice(count)),
            log_weight=np.zeros(count),
            source=tally.drawn + np.arange(count),
        )
        divergences = state.divergences + int(steps.diverged[:count].sum())
        work += count * self._record_work
        return Step(moved._replace(divergences=divergences), batch, work)

    def finish(self, state: State[Chain], store: Store) -> Summary:
        points = watched_points(len(self.problem.x_test))

        # Fresh readout noise makes f look well mixed even in a frozen chain, so the evidence
        # and the conditional means, which depend on the hidden layers alone, are watched too.
        def watched(record: Record) -> np.ndarray:
            columns = [record.log_evidence, np.log(record.sigma2), record.loc[:, points]]
            if record.f is not None:
                columns.append(record.f[:, points])
            columns.append(watched_unknowns(self.problem, record))
            return np.hstack([column.reshape(len(column), -1) for column in columns])

        table = store.column(watched)
        length = store.count // self.num_chains
        series = table[: length * self.num_chains].reshape(length, self.num_chains, table.shape[1])
        superchains = self._schedule.leader_of if self._schedule.is_nested else None
        result = diagnose_chains(self.name, series.swapaxes(0, 1), state.divergences, superchains)
        if self.num_chains < MIN_CHAINS:
            result = result.noting(
                Reason(
                    Cause.UNJUDGED_CHAINS,
                    f"Agreement cannot be judged from fewer than {MIN_CHAINS} chains. "
                    "Raise num_chains.",
                    remedies=("num_chains",),
                )
            )
        first_recorded = state.iteration - math.ceil(store.count / self.num_chains)
        if first_recorded < self._schedule.first_recorded:  # The warm-up was cut short.
            result = with_cause(result, BUDGET_SPENT)
        return Summary(result)


class _Keys(NamedTuple):
    start: Key
    move: Key
    common: Key
    record: Key


class _Shared(eqx.Module, Generic[Chain]):
    """What all the chains' compiled calls take."""

    method: type[Chains[Chain]] = eqx.field(static=True)
    num_warmup: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    keys: _Keys
    target: Target


class _Turn(NamedTuple, Generic[Chain]):
    """What one chain's call takes."""

    number: Count
    iteration: Count
    chain: Chain

    def own(self, key: Key) -> Key:
        """The key for this chain at this iteration."""
        return jax.random.fold_in(jax.random.fold_in(key, self.iteration), self.number)


def _start(shared: _Shared[Chain], number: Count) -> Chain:
    key = jax.random.fold_in(shared.keys.start, number)
    return _firm(shared.method.start(key, shared.target, shared.num_warmup))


def _move(shared: _Shared[Chain], turn: _Turn[Chain]) -> Move[Chain]:
    common_key = jax.random.fold_in(shared.keys.common, turn.iteration)
    clock = Clock(turn.iteration, shared.num_warmup, common_key)
    return _firm(shared.method.move(turn.own(shared.keys.move), shared.target, turn.chain, clock))


def _stride(shared: _Shared[Chain], first: _Turn[Chain]) -> Move[Chain]:
    """The moves of several iterations, stacked."""

    def iterate(turn: _Turn[Chain], _: None) -> tuple[_Turn[Chain], Move[Chain]]:
        move = _move(shared, turn)
        return _Turn(turn.number, turn.iteration + 1, move.chain), move

    _, moves = jax.lax.scan(iterate, first, length=shared.stride)
    return moves


def _record(shared: _Shared[Chain], turn: _Turn[Chain]) -> Record:
    return shared.method.record(turn.own(shared.keys.record), shared.target, turn.chain)


def _firm(tree: Tree) -> Tree:
    """The tree without weak types, so that fresh, moved and restored states compile alike."""
    return jax.tree.map(lambda x: jax.lax.convert_element_type(x, jax.numpy.result_type(x)), tree)
