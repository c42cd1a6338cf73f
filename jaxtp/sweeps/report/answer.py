"""What a sweep prints first: the rate, the width that is enough, any doubts, and one table."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.reasons import Cause, Reason
from jaxtp.distance.rates import Rate, shape_note
from jaxtp.expansion.text import QUESTIONS, needed_width, rows_heading
from jaxtp.model.description import Description, build_model
from jaxtp.model.expression import expression_of
from jaxtp.sweeps.cell import Cell
from jaxtp.sweeps.report.tables import terminal_table
from jaxtp.sweeps.store.identity import scope_of
from jaxtp.sweeps.study import Study, advising_term, checks_of, results_of, shape_of

MAIN = ("joint_lower", "joint_upper", "marginal")
_MOST_DOUBTS = 3
_KEY = (
    "Each is W₁ to the limit, ± one standard error, in units of y (standardised, for a table)."
    "\nThe joint W₁ lies between joint_lower and joint_upper; marginal is for one point at a time."
)


def model_line(description: Description) -> str:
    """A setting's model as Python, or as its values if a part of it is the user's own."""
    values = dict(description)
    for name in values.keys() & {"weight_var", "bias_var"}:
        if np.ptp(values[name]) == 0:  # A folder spells it out for each layer.
            values[name] = np.ravel(values[name])[0]
    try:
        return f"Model: {expression_of(build_model(values))}"
    except JaxtpError:
        return f"Model, with a part that only your own code can make: {description}"


def _span(rate: Rate) -> str:
    return f"widths {rate.widths[0]:,} to {rate.widths[-1]:,}"


def _slope(rate: Rate, which: str = "") -> str:
    if rate.reason is not None:
        return f"none ({which}{rate.reason})"
    return f"{rate.estimate} ({which}{_span(rate)})"


def _slopes(study: Study, setting: str) -> Iterator[str]:
    lower, upper, marginal = (study.rates[setting][name] for name in MAIN)
    note = shape_note(marginal.proportions)
    if is_part(study, setting):
        note += f", on the {study.size('rows', setting):,} sampled rows"
    if marginal.reason is not None and lower.reason == upper.reason == marginal.reason:
        yield f"No slope{note}: {marginal.reason}."
        return
    if lower.reason is not None and lower.reason == upper.reason:
        joint = _slope(lower)
    elif lower.widths and lower.widths == upper.widths:
        joint = (
            f"{lower.estimate} by its lower bound, {upper.estimate} by its upper ({_span(upper)})"
        )
    else:
        joint = f"{_slope(lower, 'lower bound, ')} and {_slope(upper, 'upper bound, ')}"
    yield f"Slope of the joint W₁: {joint}{note}."
    yield f"Slope of the marginal W₁: {_slope(marginal)}. The paper's bound has slope -0.5."


def is_part(study: Study, setting: str) -> bool:
    """Whether the advice is for a whole table, of which only a part was sampled."""
    scope = scope_of(study.settings, setting)
    return scope is not None and scope.digest is not None


def _heading(study: Study, setting: str) -> Iterator[str]:
    """Which rows a setting's advice is for."""
    scope, sampled = scope_of(study.settings, setting), study.size("rows", setting)
    if scope is None and sampled:
        yield f"For the {sampled:,} training rows that were sampled:"
    elif scope is not None and scope.table_rows is not None:
        yield rows_heading(scope.table_rows if scope.digest else sampled, scope.table_rows)


def advice(study: Study, setting: str, tolerance: float, distances: Sequence[str]) -> Iterator[str]:
    """How wide is wide enough by each of these distances."""
    if is_part(study, setting):
        whole = advising_term(study, setting, "marginal", tolerance)
        assert whole is not None
        if whole.reason is not None:
            yield f"No advice on width: there is no 1/n term. {whole.reason}"
            return
    shape = shape_of(study, setting)
    for distance in distances:
        term = advising_term(study, setting, distance, tolerance)
        if term is not None and scope_of(study.settings, setting) is not None:
            answer = needed_width(term, distance, tolerance, shape_note(shape.proportions))
        elif distance != "marginal" and shape.rows[distance].isna().all():
            continue
        else:
            try:
                width = study.width_for(tolerance, distance=distance, setting=setting)
                answer = f"{width}{shape_note(shape.proportions)}."
            except JaxtpError as error:
                answer = f"unknown. {error}"
        yield f"{QUESTIONS[distance].format(tolerance=tolerance)}: {answer}"


def _widths(cells: Sequence[Cell]) -> str:
    widths = dict.fromkeys(cell.width_text for cell in cells)
    return f"{'width' if len(widths) == 1 else 'widths'} {', '.join(widths)}"


def _unresolved(study: Study, setting: str, columns: Sequence[str]) -> Iterator[str]:
    """A line for each kind of reason against the figures of the table, with its first example."""
    found: dict[Cause, list[tuple[Cell, Reason]]] = {}
    for cell, figures, _ in results_of(study, setting):
        against = [figures["unresolved"].get(name.removesuffix("_shift"), ()) for name in columns]
        for reasons in (figures["reasons"], *against):
            for reason in reasons[:1]:  # The first explains the others.
                found.setdefault(reason.code, []).append((cell, reason))
    for examples in found.values():
        cells, reasons = zip(*examples, strict=True)
        yield f"Not resolved or missing at {_widths(cells)}: {reasons[0]}"


def _doubts(study: Study, setting: str, columns: Sequence[str]) -> Iterator[str]:
    if failed := sorted(cell for cell in study.failures if cell.setting == setting):
        yield f"Failed at {_widths(failed)}: {study.failures[failed[0]]}"
    if contrary := [check for check in checks_of(study, setting) if not check.agrees]:
        yield (
            f"Sampling disagrees with the 1/n term at width {contrary[-1].width:,}. One of the two "
            "is wrong, so no width comes from that term."
        )
    shape, fitted = shape_of(study, setting), study.rates[setting]["joint_upper"].widths
    rows = shape.rows[shape.rows.width.isin(fitted)]
    if (rows.joint_upper == rows.coupling).any():
        yield "The upper bound is partly the coupling, which falls as 1/√n whatever the true rate."
    if shape.others:
        yield (
            "The slopes and widths are for layers in the proportions "
            f"{':'.join(map(str, shape.proportions))}, and leave out {', '.join(shape.others)}."
        )
    unresolved = list(_unresolved(study, setting, columns))
    yield from unresolved[:_MOST_DOUBTS]
    if len(unresolved) > _MOST_DOUBTS:
        yield "--details has further reasons."


def describe_answer(study: Study, tolerance: float) -> str:
    """Each setting's answer, the table of the main distances, and the models."""
    models = study.settings["models"]
    columns = [*MAIN, "nll_shift"] if "nll" in study.table and len(models) == 1 else [*MAIN]
    lines = []
    for setting in models:
        if len(models) > 1:
            lines.append(f"[{setting}]")
        lines += _slopes(study, setting)
        lines += _heading(study, setting)
        lines += advice(study, setting, tolerance, ["joint_upper", "marginal"])
        doubts = list(_doubts(study, setting, columns))
        is_finished = len(results_of(study, setting)) > 0
        verdict = (
            "Every figure in the table passed its checks."
            if is_finished
            else "No cell has finished."
        )
        lines += [*(doubts or [verdict]), ""]
    if len(study.table):
        table = terminal_table({setting: study.pooled(setting) for setting in models}, columns)
        lines += [*table, "", _KEY]
        if "nll_shift" in columns:
            lines.append("nll_shift is the held-out NLL less the limit's: below zero is better.")
        verdicts = [f"{name.removesuffix('_shift')}_resolved" for name in columns]
        if not study.table[verdicts].all(axis=None):
            lines.append("? is not resolved, and - is missing.")
    for setting, description in models.items():
        lines += [f"[{setting}]"] if len(models) > 1 else []
        lines.append(model_line(description))
    return "\n".join(lines)
