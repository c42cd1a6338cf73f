"""A sweep's report as plain text, for the terminal."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.gap import JOINT_DISTANCES
from jaxtp.distance.rates import Rate, root_n_constant, shape_note
from jaxtp.expansion.prediction import Prediction
from jaxtp.expansion.text import QUESTIONS, needed_width, rows_heading
from jaxtp.model.description import Description, build_model
from jaxtp.model.expression import expression_of
from jaxtp.sweeps.cell import Result
from jaxtp.sweeps.report.columns import COMPARED
from jaxtp.sweeps.report.for_papers import exact_text
from jaxtp.sweeps.store.identity import scope_of
from jaxtp.sweeps.study import Shape, Study, advising_term, checks_of, results_of, shape_of

_TABULATED = (*JOINT_DISTANCES, "marginal", "coupling")
_LEGEND = (
    "The joint W₁ is between joint_lower and joint_upper. sinkhorn_signed is one of the bounds that"
    "\njoint_lower is the best of. c/√n is the paper's rate, for comparison."
    "\nErrors are standard errors, ? is not resolved, and - is missing."
)
_SCORES_LEGEND = (
    "A shift is the finite network's figure less the limit's. A score's is paired over the "
    "held-out\nrows, and its error counts their choice too."
)


def _entry(result: Result, distance: str) -> str:
    value, se = result.figures.get(distance), result.figures.get(f"{distance}_se")
    if value is None or se is None:
        return "- "
    shown = f"{value:.3g} ±{math.ceil(100 * se / value)}%" if value > 0 else "0"
    return f"{shown}{' ' if result.is_resolved(distance) else '?'}"


def _row(result: Result, constant: float | None) -> dict[str, str]:
    cell, figures, _ = result
    return {
        "width": cell.width_text,
        "seed": str(cell.seed),
        "joint_lower": _entry(result, "joint_lower"),
        "joint_upper": _entry(result, "joint_upper"),
        "c/√n": "-" if constant is None else f"{constant / math.sqrt(min(cell.widths)):.3g}",
        "sinkhorn_signed": _entry(result, "sinkhorn_signed"),
        "marginal": _entry(result, "marginal"),
        "coupling": _entry(result, "coupling"),
        "method": figures["method"],
        "ess": f"{figures['ess']:.0f}",
    }


def _table(rows: list[dict[str, str]]) -> list[str]:
    if not rows:
        return ["No cell has finished."]
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    sizes = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.rjust, line, sizes)) for line in lines]


def _score_row(result: Result, names: list[str]) -> dict[str, str]:
    row = {"width": result.cell.width_text, "seed": str(result.cell.seed)}
    for name in names:
        figures = result.figures
        if figures.get(name) is None:
            row |= {name: "-", f"{name}_shift": "- "}
            continue
        shift = str(Estimate(figures[f"{name}_shift"], figures[f"{name}_shift_se"]))
        row[name] = exact_text(figures[name])
        row[f"{name}_shift"] = shift + (" " if result.is_resolved(name) else "?")
    return row


def _scores(results: list[Result]) -> list[str]:
    """The table of scores, with the limit's as its last row."""
    limits = {
        name: result.figures[f"limit_{name}"]
        for name in COMPARED
        for result in results
        if f"limit_{name}" in result.figures
    }
    if not limits:
        return []
    rows = [_score_row(result, list(limits)) for result in results]
    last = dict.fromkeys(rows[0], "") | {name: exact_text(value) for name, value in limits.items()}
    return ["", *(line.rstrip() for line in _table([*rows, last | {"width": "limit"}]))]


def _rates(rates: dict[str, Rate]) -> list[str]:
    lines = {distance: f"{distance:>15}: {rate}" for distance, rate in rates.items()}
    joint = [lines.pop(distance) for distance in JOINT_DISTANCES]
    return [*joint, f"{'paper':>15}: slope -0.50, as an upper bound", "", *lines.values()]


def _shape_note(shape: Shape) -> list[str]:
    if not shape.others:
        return []
    proportions = ":".join(map(str, shape.proportions))
    return [
        "A curve is fitted to networks of one shape. The slopes and widths are for layers in the "
        f"proportions {proportions}, and leave out {', '.join(shape.others)}.",
        "",
    ]


def _is_part(study: Study, setting: str) -> bool:
    """Whether the advice is for a whole table, of which only a part was sampled."""
    scope = scope_of(study.settings, setting)
    return scope is not None and scope.digest is not None


def _constants(prediction: Prediction) -> str:
    constants = ", ".join(f"{name} {each}" for name, each in prediction.constants.items())
    return f"c / n from width {prediction.min_width:,}, with c: {constants}."


def _prediction(study: Study, setting: str) -> list[str]:
    if (prediction := study.predicted.get(setting)) is None:
        return []
    if prediction.reason is not None:
        return [f"There is no 1/n term. {prediction.reason}", ""]
    where = (
        f" on the {study.size('rows', setting):,} sampled rows" if _is_part(study, setting) else ""
    )
    lines = [f"The 1/n term{where} predicts {_constants(prediction)}"]
    checks = checks_of(study, setting)
    if failed := [check for check in checks if not check.agrees]:
        width, constant, _ = failed[-1]
        lines.append(
            f"Sampling disagrees: marginal × width is {constant} at width {width:,}. One of the "
            "two is wrong, so no width below comes from the 1/n term."
        )
    elif checks:
        width, constant, _ = checks[-1]
        lines.append(f"Sampling agrees: marginal × width is {constant} at width {width:,}.")
    else:
        lines.append("No resolved width is wide enough to check it.")
    return [*lines, ""]


def _own_reasons(result: Result, distance: str) -> str:
    """What is to be said of one distance, beyond what is said of its whole cell."""
    figures = result.figures
    against = figures.get("unresolved", {}).get(distance, [])
    own = [reason for reason in against if reason not in figures["reasons"]]
    upper = figures.get("joint_upper")
    if distance == "joint_upper" and upper is not None and upper == figures["coupling"]:
        own.append("It is only the coupling, which falls as 1/√n whatever the true rate.")
    return " ".join(own)


def _doubts(results: list[Result]) -> Iterator[str]:
    """Why figures are missing or not resolved, with each reason given once."""
    several_seeds = len({result.cell.seed for result in results}) > 1
    places: dict[tuple[str, str], list[str]] = {}
    for result in results:
        cell = result.cell
        if result.figures["reasons"]:
            yield f"Not resolved at {cell}: {' '.join(result.figures['reasons'])}"
        distances: dict[str, list[str]] = {}
        for distance in (*_TABULATED, *COMPARED):
            if reason := _own_reasons(result, distance):
                distances.setdefault(reason, []).append(distance)
        place = f"{cell.width_text} (seed {cell.seed})" if several_seeds else cell.width_text
        for reason, names in distances.items():
            places.setdefault((", ".join(names), reason), []).append(place)
    for (subject, reason), widths in places.items():
        yield f"{subject} at width {', '.join(widths)}: {reason}"


def _theorem_note(study: Study) -> list[str]:
    """One note for all the settings. Each one's own stands in summary.json."""
    notes = list(study.settings["notes"].values())
    if len(set(notes)) < 2:
        return [f"Note: {note}." for note in notes[:1]]
    failing = sum("do not hold" in note for note in notes)
    return [
        f"Note: the theorem's conditions hold in {len(notes) - failing} of {len(notes)} settings; "
        "they are sufficient, not necessary. summary.json has each setting's."
    ]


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


def describe(study: Study) -> str:
    """The table, the rates and the notes."""
    lines = ["", _LEGEND]
    if any(name in study.table for name in COMPARED):
        lines.append(_SCORES_LEGEND)
    for setting, rates in study.rates.items():
        results = results_of(study, setting)
        shape = shape_of(study, setting)
        constant = root_n_constant(shape.rows)
        lines += [""] if study.rates.keys() == {"default"} else ["", setting]
        lines += [model_line(study.settings["models"][setting]), ""]
        lines += _table([_row(result, constant) for result in results])
        lines += _scores(results)
        lines += ["", *_rates(rates), "", *_shape_note(shape)]
        lines += [*_prediction(study, setting), *_doubts(results)]
    if any(result.predates_joint for result in study.results):
        lines.append(
            "Cells from the first release have no joint distances. To get them, top them up with "
            "a higher num_samples."
        )
    lines += _theorem_note(study)
    lines += [f"Failed at {cell}: {reason}" for cell, reason in study.failures.items()]
    return "\n".join(lines)


def _heading(study: Study, setting: str) -> str | None:
    """Which rows a setting's advice is for."""
    scope, sampled = scope_of(study.settings, setting), study.size("rows", setting)
    if scope is None:
        return f"For the {sampled:,} training rows that were sampled:" if sampled else None
    if scope.table_rows is None:
        return None
    return rows_heading(scope.table_rows if scope.digest else sampled, scope.table_rows)


def _advice(study: Study, setting: str, tolerance: float) -> Iterator[str]:
    shape = shape_of(study, setting)
    where = "" if setting == "default" else f" ({setting})"
    if _is_part(study, setting):
        whole = advising_term(study, setting, "marginal", tolerance)
        assert whole is not None
        if whole.reason is not None:
            yield f"No advice on width{where}: there is no 1/n term. {whole.reason}"
            return
    measured = shape.rows.notna().any()
    for distance, question in QUESTIONS.items():
        term = advising_term(study, setting, distance, tolerance)
        if term is not None and scope_of(study.settings, setting) is not None:
            answer = needed_width(term, distance, tolerance, shape_note(shape.proportions))
        elif distance in JOINT_DISTANCES and not measured[distance]:
            continue
        else:
            try:
                width = study.width_for(tolerance, distance=distance, setting=setting)
                answer = f"{width}{shape_note(shape.proportions)}."
            except JaxtpError as error:
                answer = f"unknown. {error}"
        yield f"{question.format(tolerance=tolerance, where=where)}: {answer}"


def describe_widths(study: Study, tolerance: float) -> str:
    """How wide is wide enough, by each distance, under the rows that this is for."""
    lines = []
    for heading, settings in itertools.groupby(study.rates, lambda name: _heading(study, name)):
        lines += [""] if heading is None else ["", heading]
        for setting in settings:
            lines += _advice(study, setting, tolerance)
    return "\n".join(lines)
