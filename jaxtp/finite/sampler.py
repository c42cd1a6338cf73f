"""What the driver asks of a sampler."""

from typing import Any, Protocol

import numpy as np

from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Record
from jaxtp.finite.store import Store

BUDGET_SPENT = "The budget of work was spent before the draws were complete. Raise budget."


class Sampler(Protocol):
    """Pure steps over a state, which is a tree of arrays and numbers and so can be saved.

    Random keys come from counters in the state, so a resumed run repeats an unbroken one.
    """

    @property
    def name(self) -> str:
        """The method."""

    @property
    def problem(self) -> Problem:
        """What is sampled."""

    def at(self, x_test: np.ndarray) -> "Sampler":
        """A sampler that continues from the same state, with equal weights, at other points."""

    def init(self) -> Any:
        """The first state. It has the number of records made, `drawn`, and the `work` done."""

    def advance(self, state: Any, target: int) -> tuple[Any, Record | None]:
        """A short piece of work towards `target` records, and the records that it made."""

    def progress(self, state: Any, target: int) -> float:
        """The share of the work that is done; one when the sampler will do no more."""

    def order(self, count: int) -> np.ndarray:
        """The order that puts dependent records next to each other."""

    def finish(self, state: Any, store: Store, target: int) -> Diagnostics:
        """Judge the records."""
