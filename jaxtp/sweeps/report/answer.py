"""What a sweep prints first: the rate, the width that is enough, any doubts, and one table."""

from collections.abc import Iterator, Sequence

from jaxtp._core.errors import JaxtpError
from jaxtp._core.reasons import Cause
from jaxtp.distance.gap import TOTAL_VARIATION
from jaxtp.distance.rates import Rate, shape_note
from jaxtp.expansion.text import QUESTIONS, needed_width, rows_heading
from jaxtp.model.description import Description, build_model
from jaxtp.model.expression import expression_of
from jaxtp.sweeps.cell import Cell
from jaxtp.sweeps.report.columns import ALIGNMENT
from jaxtp.sweeps.report.tables import terminal_table
from jaxtp.sweeps.store.identity import (
    SCALED,
    Settings,
    has_closed_form,
    is_scaled,
    models_by_width,
    scaling_of,
    scope_of,
)
from jaxtp.sweeps.study import Study, advice_of, results_of, shape_of

MAIN = ("joint_lower", "joint_upper", "marginal")
_MOST_DOUBTS = 3
_MEAN_FIELD = (
    "Its readout_weight_var is divided by the last width. The noise is not, so at a great enough "
    "width the network ignores the data."
)


def _model_line(description: Description) -> str:
    """A setting's model as Python, or as its values if a part of it is the user's own."""
    values = dict(description)
    for name in values.keys() & {"weight_var", "bias_var"}:
        if len(set(values[name])) == 1:  # A folder spells it out for each layer.
            values[name] = values[name][0]
    try:
        return f"Model: {expression_of(build_model(values))}"
    except JaxtpError:
        return f"Model, with a part that only your own code can make: {description}"


def model_lines(settings: Settings, setting: str) -> list[str]:
    """A setting's model, and how it follows the width."""
    scaling, shown = scaling_of(settings, setting), settings["models"][setting]
    if scaling == "function":
        by_width = list(models_by_width(settings, setting).items())
        ends = dict([by_width[0], by_width[-1]])
        return [f"At width {width}. {_model_line(own)}" for width, own in ends.items()]
    if scaling == "mean_field":
        return [_model_line(shown), _MEAN_FIELD]
    return [_model_line(shown)]


def _slope(rate: Rate) -> str:
    if rate.reason is not None:
        return f"none ({rate.reason})"
    return f"{rate.estimate} (widths {rate.widths[0]:,} to {rate.widths[-1]:,})"


def _joint_slope(lower: Rate, upper: Rate) -> str:
    if lower.reason is not None and upper.reason is not None:
        return _slope(lower)
    if lower.widths == upper.widths:
        return f"{lower.estimate} by its lower bound, and by its upper {_slope(upper)}"
    return f"{_slope(lower)} by its lower bound, and by its upper {_slope(upper)}"


def _slopes(study: Study, setting: str) -> Iterator[str]:
    lower, upper, marginal = (study.rates[setting][name] for name in MAIN)
    note = shape_note(marginal.proportions)
    if advice_of(study, setting).is_part:
        note += f", on the {study.size('rows', setting):,} sampled rows"
    has_none = lower.reason and upper.reason and marginal.reason
    if _is_discrete(study) and not (has_none and _has_w1(study, setting)):
        rate = study.rates[setting][TOTAL_VARIATION]
        yield f"Slope of the total variation: {_slope(rate)}{note}."
    if not _has_w1(study, setting):
        yield results_of(study, setting)[0].figures["unresolved"]["marginal"][0]
        return
    if has_none:
        yield f"No slope{note}: {marginal.reason}."
        return
    if _has_bracket(study):
        yield f"Slope of the joint W₁: {_joint_slope(lower, upper)}{note}."
    elif _has_joint(study):
        yield f"Slope of the joint W₁'s lower bound: {_slope(lower)}{note}."
    bound = "" if is_scaled(study.settings, setting) else " The paper's bound has slope -0.5."
    yield f"Slope of the marginal W₁: {_slope(marginal)}{note}.{bound}"


def _has_w1(study: Study, setting: str) -> bool:
    """It does not exist where the priors leave f no mean."""
    return all(each.figures["marginal"] is not None for each in results_of(study, setting))


def _has_joint(study: Study) -> bool:
    return not study.settings["sampler"].get("marginals_only")


def _has_bracket(study: Study) -> bool:
    """Whether the joint W₁ has two close bounds. With no closed form the upper one is loose."""
    settings = study.settings
    return _has_joint(study) and any(has_closed_form(settings, each) for each in settings["models"])


def _is_discrete(study: Study) -> bool:
    return TOTAL_VARIATION in study.table


def _main_distances(study: Study) -> list[str]:
    if _has_bracket(study):
        distances = [*MAIN]
    else:
        distances = ["joint_lower", "marginal"] if _has_joint(study) else ["marginal"]
    if _is_discrete(study) and study.table["marginal"].isna().all():
        distances = []
    return [TOTAL_VARIATION, *distances] if _is_discrete(study) else distances


def _heading(study: Study, setting: str) -> Iterator[str]:
    """Which rows a setting's advice is for."""
    scope, sampled = scope_of(study.settings, setting), study.size("rows", setting)
    if scope is None and sampled:
        yield f"For the {sampled:,} training rows that were sampled:"
    elif scope is not None and scope.table_rows is not None:
        yield rows_heading(scope.table_rows if scope.digest else sampled, scope.table_rows)


def advice(study: Study, setting: str, tolerance: float, distances: Sequence[str]) -> Iterator[str]:
    """How wide is wide enough by each of these distances."""
    if is_scaled(study.settings, setting):
        return
    advised = advice_of(study, setting)
    if advised.is_part:
        whole = advised.term("marginal", tolerance)
        assert whole is not None
        if whole.reason is not None:
            yield f"No advice on width: there is no 1/n term. {whole.reason}"
            return
    shape = shape_of(study, setting)
    for distance in distances:
        term = advised.term(distance, tolerance)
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


def _at_widths(examples: Sequence[tuple[Cell, str]]) -> str:
    """Where some cells are, and the words of the first."""
    first, *others = dict.fromkeys(cell.width_text for cell, _ in examples)
    texts = list(dict.fromkeys(text for _, text in examples))
    where = f"at widths {', '.join([first, *others])}" if others else f"at width {first}"
    return f"{where}: {texts[0]}" if len(texts) == 1 else f"{where}. At width {first}: {texts[0]}"


def _unresolved(study: Study, setting: str, columns: Sequence[str]) -> Iterator[str]:
    """A line for each kind of reason against the figures of the table."""
    examples: dict[Cause, list[tuple[Cell, str]]] = {}
    subjects: dict[Cause, dict[str, None]] = {}
    for cell, figures, _ in results_of(study, setting):
        for name in columns:
            reasons = figures["unresolved"].get(name.removesuffix("_shift"), ())
            for reason in reasons[:1]:  # The first explains the others.
                examples.setdefault(reason.code, []).append((cell, reason))
                subjects.setdefault(reason.code, {})[name] = None
    for code, names in subjects.items():
        yield f"Do not rely on {', '.join(names)} {_at_widths(examples[code])}"


def _doubts(study: Study, setting: str, columns: Sequence[str]) -> Iterator[str]:
    if failed := sorted(each for each in study.failures.items() if each[0].setting == setting):
        yield f"Failed {_at_widths(failed)}"
    if contrary := [check for check in advice_of(study, setting).checks() if not check.agrees]:
        yield (
            f"Sampling disagrees with the 1/n term at width {contrary[-1].width:,}. One of the two "
            "is wrong, so no width comes from that term."
        )
    shape, fitted = shape_of(study, setting), study.rates[setting]["joint_upper"].widths
    rows = shape.rows[shape.rows.width.isin(fitted)]
    if _has_bracket(study) and (rows.joint_upper == rows.coupling).any():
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


def _answer(study: Study, setting: str, tolerance: float, columns: Sequence[str]) -> Iterator[str]:
    doubts = list(_doubts(study, setting, columns))
    if not results_of(study, setting):
        yield from ["No cell has finished.", *doubts]
        return
    yield from _slopes(study, setting)
    if is_scaled(study.settings, setting):
        yield "The model follows the width, so each width is measured to a limit of its own."
    else:
        yield from _heading(study, setting)
        asked = ["joint_upper"] if has_closed_form(study.settings, setting) else []
        asked += [TOTAL_VARIATION] if _is_discrete(study) else []
        asked += ["marginal"] if _has_w1(study, setting) else []
        yield from advice(study, setting, tolerance, asked)
    yield from doubts or ["Every figure in the table passed its checks."]


def _key(study: Study, columns: Sequence[str]) -> Iterator[str]:
    if "marginal" not in columns:
        yield "total_variation is between the predictions of the network and of the limit,"
        yield "± one standard error."
    elif _is_discrete(study):
        yield "total_variation is between the predictions of the network and of the limit."
        yield "The others are W₁ to the limit, in units of f. Each is ± one standard error."
    else:
        yield (
            "Each is W₁ to the limit, ± one standard error, in units of y (standardised in a "
            "table)."
        )
    if "joint_upper" in columns:
        yield "The joint W₁ is from joint_lower to joint_upper. marginal is for one point."
    elif "joint_lower" in columns:
        yield "The joint W₁ is at least joint_lower. marginal is for one point."
    if "nll_shift" in columns:
        yield "nll_shift is the held-out NLL less the limit's: below zero is better."
    if ALIGNMENT in columns:
        yield "alignment is the last kernel's with y. An excess over the limit's shows learning."
    own = [name for name in columns if not name.startswith("limit_")]
    verdicts = [f"{name.removesuffix('_shift')}_resolved" for name in own]
    if not study.table[verdicts].all(axis=None):
        yield "? is not resolved, and - is missing."


def describe_answer(study: Study, tolerance: float) -> str:
    """Each setting's answer, the table of the main distances, and the models."""
    models = study.settings["models"]
    titles = {setting: [f"[{setting}]"] if len(models) > 1 else [] for setting in models}
    columns = _main_distances(study)
    if "nll" in study.table and len(models) == 1:
        columns.append("nll_shift")
    if SCALED in study.settings and f"{ALIGNMENT}_resolved" in study.table:
        columns = [
            *(name for name in columns if name != "joint_upper"),
            ALIGNMENT,
            f"limit_{ALIGNMENT}",
        ]
    paragraphs = [[*titles[name], *_answer(study, name, tolerance, columns)] for name in models]
    if len(study.table):
        paragraphs.append(terminal_table({name: study.pooled(name) for name in models}, columns))
        paragraphs.append(list(_key(study, columns)))
    paragraphs += [[*titles[name], *model_lines(study.settings, name)] for name in models]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)
