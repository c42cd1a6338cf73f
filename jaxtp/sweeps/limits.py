"""What a cell's network is compared with: a limit in closed form, or one that is sampled."""

import abc
import dataclasses
from typing import NamedTuple

import numpy as np

from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.progress import Report, silent
from jaxtp._core.reasons import Reasons
from jaxtp._core.types import Inputs, Key
from jaxtp._distributions.uncertain import priors_of
from jaxtp._numerics.estimate import Estimate
from jaxtp._numerics.random import folded
from jaxtp.distance.held_out import SCORES, HeldOut, Score, score_held_out
from jaxtp.distance.measurement import Measurement, posterior_mean
from jaxtp.distance.paired.limit import in_the_limit, run_in_limit, score_beside_limit, score_names
from jaxtp.finite.alignment import Alignment
from jaxtp.finite.posterior import Draws, collect
from jaxtp.finite.problem import Problem
from jaxtp.finite.run.annealing import FoundEvidence
from jaxtp.finite.run.evidence import evidence_of
from jaxtp.limit.kernels.kernel import kernel
from jaxtp.limit.process import Process

_PICTURED_DRAWS = 1000


class Scores(NamedTuple):
    """Held-out scores by name, and the reasons against the limit's."""

    by_name: dict[str, Score]
    problems: Reasons = ()


class Aligned(NamedTuple):
    """An alignment, and the reasons against it."""

    estimate: Estimate
    problems: Reasons = ()


def _exactly_aligned(observable: Alignment, problem: Problem) -> Aligned:
    matrix = np.asarray(kernel(problem.model.net, problem.x))
    return Aligned(Estimate(float(observable.of_kernel(matrix)), 0.0))


class Limit(abc.ABC):
    """The limit's side of the figures that a cell has beside its distances."""

    @property
    @abc.abstractmethod
    def score_names(self) -> tuple[str, ...]:
        """Those that `scores` gives."""

    @abc.abstractmethod
    def scores(
        self, measured: Measurement, held_out: HeldOut, unit: float, report: Report
    ) -> Scores:
        """A finished run's, each beside the limit's."""

    @abc.abstractmethod
    def log_evidence(self) -> FoundEvidence:
        """ln p(y | x)."""

    @abc.abstractmethod
    def alignment(self, observable: Alignment) -> Aligned:
        """That of its kernel with the targets."""

    @abc.abstractmethod
    def pictured_at(self, x_test: Inputs) -> Process | Draws:
        """What a picture at these points is drawn over."""


@dataclasses.dataclass(frozen=True)
class ExactLimit(Limit):
    """One in closed form."""

    process: Process
    problem: Problem

    @property
    def score_names(self) -> tuple[str, ...]:
        return SCORES

    def scores(
        self, measured: Measurement, held_out: HeldOut, unit: float, report: Report
    ) -> Scores:
        ess = measured.diagnostics.ess
        return Scores(score_held_out(measured.run, ess, self.process, held_out, unit, report))

    def log_evidence(self) -> FoundEvidence:
        return FoundEvidence(Estimate(float(self.process.log_evidence), 0.0))

    def alignment(self, observable: Alignment) -> Aligned:
        return _exactly_aligned(observable, self.problem)

    def pictured_at(self, x_test: Inputs) -> Process:
        return self.process


@dataclasses.dataclass(frozen=True)
class SampledLimit(Limit):
    """Each cell samples it afresh, so that the errors of different seeds are independent."""

    key: Key
    problem: Problem
    budget: float

    @property
    def score_names(self) -> tuple[str, ...]:
        return score_names(self.problem.model.likelihood)

    def scores(
        self, measured: Measurement, held_out: HeldOut, unit: float, report: Report
    ) -> Scores:
        key, ess = folded(self.key, 0), measured.diagnostics.ess
        return Scores(*score_beside_limit(key, measured.run, ess, held_out, unit, report))

    def log_evidence(self) -> FoundEvidence:
        key = folded(self.key, 1)
        run = run_in_limit(key, self.problem, SamplerOptions(budget=self.budget))
        run.draw()
        estimate, problems = evidence_of(key, run, silent)
        return FoundEvidence(estimate, in_the_limit(problems))

    def alignment(self, observable: Alignment) -> Aligned:
        whitening = self.problem.whitening
        if whitening is None or not priors_of(whitening.unknowns.model.net):
            return _exactly_aligned(observable, self.problem)
        options = SamplerOptions(num_samples=_PICTURED_DRAWS, budget=self.budget)
        problem = self.problem.at(self.problem.x_test[:1], joint=True)
        run = run_in_limit(folded(self.key, 3), problem, options, [observable])
        run.draw()
        diagnostics = run.summary().diagnostics
        groups = run.sampler.count_groups(diagnostics.ess, run.tally.drawn)
        mean = posterior_mean(run, observable.name, groups)
        return Aligned(mean, in_the_limit(diagnostics.problems))

    def pictured_at(self, x_test: Inputs) -> Draws:
        options = SamplerOptions(num_samples=_PICTURED_DRAWS, budget=self.budget)
        run = run_in_limit(folded(self.key, 2), self.problem.at(x_test, joint=True), options)
        run.draw()
        return collect(run)
