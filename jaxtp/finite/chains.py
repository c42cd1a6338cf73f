"""The `Sampler` for Markov chains, which `hmc` and `gibbs` supply with a transition."""

import dataclasses
import math
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxtp._runtime.devices import map_batch
from jaxtp._runtime.precision import Array
from jaxtp._runtime.random import stream, streams
from jaxtp.finite.diagnostics import MIN_CHAINS, Diagnostics, diagnose_chains, watched_points
from jaxtp.finite.problem import WORK, Problem
from jaxtp.finite.records import Record, record_in_chunks
from jaxtp.finite.sampler import BUDGET_SPENT
from jaxtp.finite.store import Store


class Transition(Protocol):
    """One chain's pure functions, as a pytree. Only `record` sees the test points."""

    @property
    def name(self) -> str:
        """The method."""

    @property
    def num_warmup(self) -> int:
        """The iterations that tune the transition, and are not recorded."""

    def init(self, key: Array, problem: Problem) -> Any:
        """A chain at a draw from the prior."""

    def step(
        self, key: Array, common_key: Array, problem: Problem, chain: Any, iteration: Array
    ) -> tuple[Any, Array, Array]:
        """The next state, the gradients it took, and whether it diverged."""

    def record(self, key: Array, problem: Problem, chain: Any) -> Record:
        """The record of the chain's state."""

    def gradient_work(self, problem: Problem) -> float:
        """The work of one gradient."""

    def chain_bytes(self, problem: Problem) -> float:
        """The working memory of one chain."""


def _keys(key: Array, iteration: Array, number: Array) -> tuple[Array, Array]:
    """A key common to the chains, and this chain's keys to start, step and record."""
    return stream(key, 0, iteration), streams(stream(key, 1, iteration, number), 3)


def _init(shared: tuple[Array, Transition, Problem], number: Array) -> Any:
    key, transition, problem = shared
    return _firm(transition.init(_keys(key, 0, number)[1][0], problem))


def _step(shared: tuple[Array, Transition, Problem, Array], item: tuple[Array, Any]) -> Any:
    (key, transition, problem, iteration), (number, chain) = shared, item
    common, own = _keys(key, iteration, number)
    return _firm(transition.step(own[1], common, problem, chain, iteration))


def _record(shared: tuple[Array, Transition, Problem, Array], item: tuple[Array, Any]) -> Record:
    (key, transition, problem, iteration), (number, chain) = shared, item
    return transition.record(_keys(key, iteration, number)[1][2], problem, chain)


def _firm(tree: Any) -> Any:
    """The tree without weak types, so that fresh, stepped and restored states compile alike."""
    return jax.tree.map(lambda x: jax.lax.convert_element_type(x, jax.numpy.result_type(x)), tree)


class State(NamedTuple):
    """The chains, stacked, and counters."""

    chains: Any
    iteration: int = 0
    drawn: int = 0
    work: float = 0.0
    divergences: int = 0


@dataclasses.dataclass(frozen=True)
class Chains:
    """Chains in lockstep. Records come an iteration at a time, one from each chain."""

    key: Array
    problem: Problem
    transition: Transition
    num_chains: int
    budget: float = math.inf

    @property
    def name(self) -> str:
        return self.transition.name

    def at(self, x_test: np.ndarray) -> "Chains":
        return dataclasses.replace(self, problem=self.problem.at(x_test), budget=math.inf)

    def init(self) -> State:
        shared = self.key, self.transition, self.problem.training()
        return State(map_batch(_init, shared, np.arange(self.num_chains)))

    def order(self, count: int) -> np.ndarray:
        return np.argsort(np.arange(count) % self.num_chains, kind="stable")

    def _spent(self, state: State) -> float:
        return state.work / (self.budget * WORK)

    def progress(self, state: State, target: int) -> float:
        if state.drawn >= target:
            return 1.0
        total = self.transition.num_warmup + target / self.num_chains
        # Even when the budget is spent, there must be a few draws to report on.
        most = 1.0 if state.drawn >= 4 * self.num_chains else 0.99
        return min(max(min(state.iteration / total, 0.99), self._spent(state)), most)

    def advance(self, state: State, target: int) -> tuple[State, Record | None]:
        warming = state.iteration < self.transition.num_warmup and self._spent(state) < 1
        numbers, iteration = np.arange(self.num_chains), np.int32(state.iteration)
        shared = self.key, self.transition, self.problem.training(), iteration
        chains, gradients, diverged = map_batch(_step, shared, (numbers, state.chains))
        work = int(np.asarray(gradients).sum()) * self.transition.gradient_work(self.problem)
        state = state._replace(chains=chains, iteration=state.iteration + 1, work=state.work + work)
        if warming:
            return state, None
        record = record_in_chunks(
            lambda problem: map_batch(
                _record, (self.key, self.transition, problem, iteration), (numbers, chains)
            ),
            self.problem,
        )
        count = min(self.num_chains, target - state.drawn)
        record = {name: column[:count] for name, column in record.items()}
        record["log_weight"] = np.zeros(count)
        divergences = state.divergences + int(np.asarray(diverged)[:count].sum())
        return state._replace(drawn=state.drawn + count, divergences=divergences), record

    def finish(self, state: State, store: Store, target: int) -> Diagnostics:
        # Fresh readout noise makes f look well mixed even in a frozen chain, so the evidence
        # and the conditional means, which depend on the hidden layers alone, are watched too.
        points = watched_points(len(self.problem.x_test))
        columns = [store.column("log_evidence"), np.log(store.column("sigma2"))]
        columns += [store.column(name, points) for name in ("loc", "f") if name in store.names]
        table = np.hstack([column.reshape(store.count, -1) for column in columns])
        length = store.count // self.num_chains
        series = table[: length * self.num_chains].reshape(length, self.num_chains, table.shape[1])
        result = diagnose_chains(self.name, series.swapaxes(0, 1), state.divergences)
        if self.num_chains < MIN_CHAINS:
            result = result.noting(
                f"Agreement cannot be judged from fewer than {MIN_CHAINS} chains. Raise num_chains."
            )
        return result.noting(BUDGET_SPENT) if store.count < target else result
