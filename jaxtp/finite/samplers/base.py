"""What a sampler is, and the registry of methods."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

from jaxtp._core.devices import count_lanes
from jaxtp._core.options.sampling import AUTO, SamplerOptions
from jaxtp._core.registry import Registry
from jaxtp._core.types import Key
from jaxtp._numerics.estimate import ErrorOf, Estimate, count_groups, covering_se
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.observables import KeptLayers, Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Batch
from jaxtp.finite.run.store import Store
from jaxtp.finite.target import Cost, Target

State = TypeVar("State")
_COMPILING = 4e9  # A program that holds a latent is compiled anew for each width.


class Tally(NamedTuple):
    """The driver's count: the records wanted, the records made, and the work done."""

    wanted: int
    drawn: int = 0
    work: float = 0.0


class Step(NamedTuple, Generic[State]):
    """What one `advance` gives: the next state, any new records, and the work that it took."""

    state: State
    batch: Batch | None
    work: float


class Summary(NamedTuple):
    """A sampler's account of a run."""

    diagnostics: Diagnostics
    log_evidence: Estimate | None = None


class Forecast(NamedTuple):
    """A way to run.

    Attributes:
        method: The sampler.
        work: The work of the whole run, compilation aside.
        variance: The variance of a mean, over that from as many independent draws.
        held: Whether it holds latents.
        search: The part of the work that is a search for effective proposals.
        collapses: Whether that search would give up, whatever the budget.
        side_by_side: The most items that it runs at once. A few chains cannot fill an accelerator.
    """

    method: "type[AnySampler]"
    work: float
    variance: float
    held: bool
    search: float = 0.0
    collapses: bool = False
    side_by_side: float = math.inf

    @property
    def price(self) -> float:
        """The work times the variance, which is in proportion to the work for a given error."""
        return (self.work + (_COMPILING if self.held else 0)) * self.variance

    @property
    def seconds(self) -> float:
        """Its time on this machine's CPU."""
        return (self.work / count_lanes() + (2 * _COMPILING if self.held else 0)) / 1e9


@dataclasses.dataclass(frozen=True)
class Sampler(abc.ABC, Generic[State]):
    """Pure steps over a state, which is a tree of arrays and numbers and so can be saved.

    Random keys come from `key` and from counters, so that a resumed run repeats an unbroken one.
    A subclass with a `name` of its own is the `method` of that name.

    Attributes:
        draws_from_prior: Whether its records are of draws from the prior, with weights.
        gives_evidence: Whether its summary has the log evidence, so that no annealing is needed.
        records_steps: Whether its records have `steps`.
    """

    name: ClassVar[str]
    draws_from_prior: ClassVar[bool] = False
    gives_evidence: ClassVar[bool] = False
    records_steps: ClassVar[bool] = False

    key: Key
    target: Target
    options: SamplerOptions

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            SAMPLERS.add(cls)

    @classmethod
    def pilot_threshold(cls, job: Job) -> float | None:
        """The effective share of proposals at which its way to run changes, if it has several."""
        return None

    @classmethod
    def forecast(cls, job: Job, survey: Survey) -> Forecast:
        """Its best way to run."""
        work = job.options.num_samples * cls.cost(job.target, job.options).work
        return Forecast(cls, work, variance=1.0, held=True)

    @classmethod
    def prepare(cls, key: Key, job: Job, forecast: Forecast) -> "AnySampler":
        """The sampler that runs in that way."""
        return cls(key, job.target, job.options)

    @classmethod
    @abc.abstractmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        """The work of one step, and the least memory that a run needs beside its records."""

    @abc.abstractmethod
    def init(self) -> State:
        """The first state."""

    @abc.abstractmethod
    def advance(self, state: State, tally: Tally) -> Step[State]:
        """A short piece of work towards the records wanted, and never past them."""

    @abc.abstractmethod
    def finish(self, state: State, store: Store) -> Summary:
        """Judge the records."""

    def progress(self, state: State, tally: Tally) -> float:
        """The share of the work that is done; one when the sampler will do no more."""
        return tally.drawn / tally.wanted

    def phase(self, state: State) -> str:
        """What it is doing, in a word or two."""
        return self.name

    @property
    def problem(self) -> Problem:
        """What is recorded."""
        return self.target.problem

    @property
    def num_chains(self) -> int:
        """The number of chains, whose records come in turn."""
        return 1

    @property
    def family_of(self) -> list[int]:
        """Each chain's family. Chains of different families are independent."""
        return list(range(self.num_chains))

    def count_groups(self, ess: float, count: int) -> int:
        """Into how many consecutive groups its records part, that are nearly independent."""
        return count_groups(ess, count)

    @property
    def error_of(self) -> ErrorOf:
        """How a distance's error follows from its values with each of those groups left out."""
        return covering_se

    @property
    def budgeted_work(self) -> float:
        """The work that the budget buys it."""
        return work_of(self.options.budget)

    @property
    def allowance(self) -> float:
        """The work after which it stops. A method that was asked for by name never does."""
        return self.budgeted_work if self.options.method == AUTO else math.inf

    def observable_of(self, wanted: Sequence[Observable]) -> list[Observable]:
        """Those that its draws can give, and that are worth their work."""
        return [
            each for each in wanted if not isinstance(each, KeptLayers) or self.target.control_pays
        ]

    def with_problem(self, problem: Problem) -> Self:
        """The same sampler, recording at other test points or with other observables."""
        return dataclasses.replace(self, target=self.target.with_problem(problem))

    def continued_at(
        self, state: State, store: Store, problem: Problem, count: int
    ) -> tuple["AnySampler", object]:
        """A sampler and its state that make `count` equally weighted draws for `problem`.

        It differs from this sampler's in its test points alone.
        """
        named = dataclasses.replace(self.options, method=self.name)
        return dataclasses.replace(self.with_problem(problem), options=named), state


AnySampler: TypeAlias = Sampler[Any]
SAMPLERS = Registry[AnySampler]("method")
