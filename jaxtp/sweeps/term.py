"""The 1/n term of a setting, as work that can run wherever its cells do."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from jaxtp._core.checks import as_key
from jaxtp._core.devices import use_platform
from jaxtp._core.errors import JaxtpError, TooLargeError, reason_of
from jaxtp._core.options.expansion import ExpansionOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import Report
from jaxtp.expansion.driver import least_budget
from jaxtp.expansion.expand import check_expandable, expansion_of, most_rows, problem_of
from jaxtp.expansion.prediction import Prediction
from jaxtp.expansion.results import Expansion, prediction_of
from jaxtp.finite.problem import Problem
from jaxtp.sweeps.cell import Cell, Family, Task
from jaxtp.sweeps.plan.rows import Setting

Predictions = dict[Family, Prediction]


class WholeTable(NamedTuple):
    """A setting on all the rows of its table. A folder knows those rows by their `digest` alone."""

    setting: Setting
    digest: str

    @classmethod
    def of(cls, setting: Setting) -> "WholeTable":
        """The same with its digest."""
        arrays = setting.data.x, setting.data.y, setting.data.x_test
        content = b"".join(np.asarray(array, np.float32).tobytes() for array in arrays)
        return cls(setting, hashlib.sha256(content).hexdigest()[:16])


def is_affordable(problem: Problem, budget: float) -> bool:
    """Whether a sweep computes the term of this problem."""
    return least_budget(problem) <= budget


@dataclasses.dataclass(frozen=True)
class Term:
    """One expansion, which serves these `families` of one setting.

    `task` is one of their cells. The term is that of its rows, or else of the whole `table`.
    """

    task: Task
    families: tuple[Family, ...]
    table: WholeTable | None = None
    has_checkpoints: ClassVar[bool] = False

    @property
    def setting(self) -> str:
        """The name of its setting."""
        return self.task.cell.setting

    @property
    def digest(self) -> str | None:
        """That of its whole table, if it has one."""
        return None if self.table is None else self.table.digest

    @property
    def job_name(self) -> str:
        """What tells it from the other work for its folder."""
        shapes = tuple(width for family in self.families for width in family.proportions)
        return f"term_{Cell(self.setting, shapes, seed=0).name}_{self.digest or 'sampled'}"

    def _problem(self, options: ExpansionOptions) -> Problem:
        sampled = self.task.problem
        check_expandable(sampled.model)
        if self.table is None:
            return sampled
        model, data = self.table.setting
        rows = data.rows
        if (most := most_rows(model, np.asarray(data.x_test), rows)) < rows:
            raise TooLargeError(
                f"It does not fit in memory with {rows:,} training rows. For a part of the table, "
                f"use jaxtp expand --rows {most}."
            )
        return problem_of(model, data.x, data.y, data.x_test, sampled.x.dtype, options)

    def _expansion(self, report: Report) -> Expansion:
        """What `expand` gives with the sweep's key, and its `rtol` and `budget`."""
        asked = self.task.options
        rtol = asked.rtol if asked.rtol is not None and asked.rtol < 1 else ExpansionOptions.rtol
        options = ExpansionOptions(rtol=rtol, budget=asked.budget, keep_kernels=False)
        with use_platform(self.task.platform), driver_precision(self.task.problem.x.dtype):
            problem = self._problem(options)
            if not is_affordable(problem, asked.budget):
                raise JaxtpError("It would take more than the budget. Raise that, or use expand.")
            return expansion_of(as_key(self.task.key_data), problem, options, report)

    def missing(self, error: Exception) -> Predictions:
        """The predictions that say why there are none."""
        return dict.fromkeys(self.families, Prediction({}, reason=reason_of(error)))

    def compute(self, report: Report) -> Predictions:
        """The prediction for each family."""
        try:
            expansion = self._expansion(report)
            return {each: prediction_of(expansion, each.proportions) for each in self.families}
        except Exception as error:  # The cells stand without it.
            return self.missing(error)


def terms_of(tasks: Sequence[Task], tables: dict[str, WholeTable]) -> Iterator[Term]:
    """For each setting of these cells, the term of its rows and that of its whole table."""
    by_setting: dict[str, dict[Family, Task]] = {}
    for task in tasks:
        by_setting.setdefault(task.cell.setting, {}).setdefault(task.cell.family, task)
    for setting, by_family in by_setting.items():
        term = Term(next(iter(by_family.values())), tuple(by_family))
        yield term
        if setting in tables:
            yield dataclasses.replace(term, table=tables[setting])
