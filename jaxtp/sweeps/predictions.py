"""The 1/n term of a sweep's settings, which the sampled distances check and are checked by."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from jaxtp._options.expansion import ExpansionOptions
from jaxtp._runtime.devices import use_platform
from jaxtp._runtime.errors import JaxtpError, reason_of
from jaxtp._runtime.precision import driver_precision
from jaxtp._runtime.progress import Report
from jaxtp.expansion.driver import least_budget
from jaxtp.expansion.expand import check_expandable, expansion_of
from jaxtp.expansion.prediction import Prediction
from jaxtp.expansion.results import Expansion, prediction_of
from jaxtp.sweeps.cell import Cell, Family, Task

_RTOL = 0.02
_SHARE_OF_BUDGET = 0.1
_TOO_DEAR = "It would take more than a tenth of the budget. Use jaxtp expand."


def is_affordable(task: Task) -> bool:
    """Whether a sweep computes the term of this task's setting."""
    return least_budget(task.problem) <= _SHARE_OF_BUDGET * task.options.budget


def _expansion(task: Task, platform: str | None, report: Report) -> Expansion:
    budget = _SHARE_OF_BUDGET * task.options.budget
    check_expandable(task.problem.model)
    if not is_affordable(task):
        raise JaxtpError(_TOO_DEAR)
    options = ExpansionOptions(rtol=_RTOL, budget=budget, keep_kernels=False)
    # No width and no seed goes into the key, so every process gets the same answer.
    of_setting = dataclasses.replace(task, cell=Cell(task.cell.setting, widths=(), seed=0))
    with use_platform(platform), driver_precision(task.problem.x.dtype):
        return expansion_of(of_setting.key(), task.problem, options, report)


def predict(
    tasks: Sequence[Task], platform: str | None, report: Report
) -> Iterator[tuple[Family, Prediction]]:
    """The prediction for the family of each task, from one expansion for each setting."""
    by_setting = collections.defaultdict(list)
    for task in tasks:
        by_setting[task.cell.setting].append(task)
    for alike in by_setting.values():
        families = dict.fromkeys(task.cell.family for task in alike)
        try:
            expansion = _expansion(alike[0], platform, report)
        except Exception as error:  # The cells stand without it.
            yield from ((family, Prediction({}, reason=reason_of(error))) for family in families)
        else:
            yield from ((each, prediction_of(expansion, each.proportions)) for each in families)
