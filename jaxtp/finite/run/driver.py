"""The host loop that runs any sampler, with progress and checkpoints."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias

import jax
import numpy as np
from jaxtyping import Int

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.progress import Report, silent
from jaxtp._core.trees import Tree, take_rows
from jaxtp._core.types import Key, PerDraw
from jaxtp.finite.cost.choice import choose_sampler
from jaxtp.finite.cost.job import Job
from jaxtp.finite.diagnostics import BUDGET_SPENT, cut_off_problems, mode_problems, with_cause
from jaxtp.finite.observables import Observable
from jaxtp.finite.own_shapes import DrawnLaws, check_describable, drawn_laws
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Batch, Record, log_unknowns, not_finite
from jaxtp.finite.rounding import rounding_error, rounding_problems
from jaxtp.finite.run.checkpoint import Checkpoint, Progress, restore, take_snapshot
from jaxtp.finite.run.kernel_means import Kernels, MeanOfChains
from jaxtp.finite.run.store import Store
from jaxtp.finite.samplers.base import Sampler, State, Summary, Tally

PILOT_PART = 0.02  # Of a progress bar.


class Run(Generic[State]):
    """A sampler on its way to the records wanted. `want` more and `draw` again to go on."""

    def __init__(self, sampler: Sampler[State], progress: Progress[State]) -> None:
        self.sampler = sampler
        self.problem = sampler.problem
        self.tally = progress.tally
        self.state = progress.state
        self.store = Store(progress.batch)
        self.kernels: MeanOfChains | None = None
        if any(isinstance(each, Kernels) for each in self.problem.observables):
            self.kernels = MeanOfChains(self.tally.wanted, sampler.family_of)

    def want(self, count: float) -> None:
        """Ask for at least this many records in all, up to a whole iteration of the chains."""
        chains = self.sampler.num_chains
        whole = chains * math.ceil(count / chains)
        self.tally = self.tally._replace(wanted=max(whole, self.tally.wanted))

    @functools.cached_property
    def rounding(self) -> float:
        """Roughly the relative change that the jitter makes to the posterior."""
        return rounding_error(self.problem)

    @property
    def fell_short(self) -> bool:
        """Whether it has fewer records than are wanted."""
        return self.tally.drawn < self.tally.wanted

    def advance(self) -> None:
        """Take one step."""
        self.state, batch, work = self.sampler.advance(self.state, self.tally)
        drawn = self.tally.drawn
        if batch is not None:
            self._check_finite(batch)
            if self.kernels is not None:
                self.kernels.add(np.asarray(batch.records.observed.pop(Kernels.name)))
            self.store.append(batch)
            drawn += len(batch.log_weight)
        self.tally = Tally(self.tally.wanted, drawn, self.tally.work + work)

    def _check_finite(self, batch: Batch) -> None:
        figures = [each.name for each in self.problem.observables if each.is_figure]
        others = {
            name: kept for name, kept in batch.records.observed.items() if name not in figures
        }
        own = batch._replace(records=batch.records._replace(observed=others))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(own)):
            raise not_finite(self.problem)
        for name in figures:
            if not np.isfinite(np.asarray(batch.records.observed[name])).all():
                raise JaxtpError(f"The observable {name!r} gave NaN or infinity for a finite draw.")

    def draw(self, report: Report = silent, checkpoint: Checkpoint | None = None) -> None:
        """Advance until the records are complete or the sampler's budget is spent."""
        while (done := self.sampler.progress(self.state, self.tally)) < 1:
            report(done, self.sampler.phase(self.state))
            self.advance()
            if checkpoint is not None and checkpoint.due():
                progress = Progress(self.tally, self.state, self.store.whole())
                checkpoint.save(take_snapshot(self.sampler, progress))

    @property
    def order(self) -> Int[np.ndarray, " draws"]:
        """The order that puts the records of each chain together."""
        return np.argsort(np.arange(self.store.count) % self.sampler.num_chains, kind="stable")

    def column(self, pick: Callable[[Record], Tree]) -> Tree:
        """A part of every record, with chains end to end."""
        return take_rows(self.store.column(pick), self.order)

    @property
    def log_weights(self) -> PerDraw:
        """The logarithms of the records' weights, in the same order."""
        return self.store.log_weights[self.order]

    def laws(self) -> DrawnLaws:
        """The standard laws of its draws."""
        return drawn_laws(self.problem, self.column(lambda record: record.own_shape))

    def summary(self) -> Summary:
        """The sampler's own account, with checks of the budget and of the precision."""
        diagnostics, log_evidence = self.sampler.finish(self.state, self.store)
        if self.fell_short:
            diagnostics = with_cause(diagnostics, BUDGET_SPENT)
        diagnostics = diagnostics.noting(*rounding_problems(self.rounding, self.problem))
        if (stand_in := self.problem.stand_in) is not None:
            diagnostics = diagnostics.noting(
                *mode_problems(stand_in.doubts, self.sampler.records_steps)
            )
        if (whitening := self.problem.whitening) is not None:
            logs = self.store.column(functools.partial(log_unknowns, self.problem))
            diagnostics = diagnostics.noting(
                *cut_off_problems(logs, self.store.log_weights, whitening.unknowns.labels)
            )
        return Summary(diagnostics, log_evidence)

    def continued_at(self, problem: Problem, count: int, report: Report = silent) -> "AnyRun":
        """`count` draws, equally weighted, for the same problem at other test points."""
        sampler, state = self.sampler.continued_at(self.state, self.store, problem, count)
        tally = self.tally._replace(wanted=self.tally.drawn + count)
        run = Run(sampler, Progress(tally, state, batch=None))
        run.draw(lambda _, note: report(run.store.count / count, note))
        return run


AnyRun: TypeAlias = Run[Any]


def start_run(
    key: Key,
    problem: Problem,
    options: SamplerOptions,
    observables: Sequence[Observable] = (),
    for_distance: bool = False,
    checkpoint: Checkpoint | None = None,
    report: Report = silent,
) -> AnyRun:
    """A run of the chosen method, which has drawn nothing yet but what the checkpoint holds."""
    check_describable(problem)
    problem = problem.for_sampling()
    sampler = choose_sampler(key, Job.of(problem, options, for_distance), report)
    sampler = sampler.with_problem(problem.observing(sampler.observable_of(observables)))
    start = Progress(Tally(options.num_samples), sampler.init(), batch=None)
    if checkpoint is not None and (snapshot := checkpoint.load()) is not None:
        if (saved := restore(sampler, start, snapshot)) is not None:
            return Run(sampler, saved)
        checkpoint.discard()
    return Run(sampler, start)
