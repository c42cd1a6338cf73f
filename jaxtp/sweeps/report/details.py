"""What `--details` adds to a sweep's answer."""

from collections.abc import Iterator

from jaxtp.distance.gap import DISTANCES, TOTAL_VARIATION
from jaxtp.sweeps.cell import Result
from jaxtp.sweeps.report.answer import advice
from jaxtp.sweeps.report.columns import COMPARED
from jaxtp.sweeps.report.tables import terminal_table
from jaxtp.sweeps.study import Study, advice_of, results_of

_OTHER_DISTANCES = ("sinkhorn_signed", "max_marginal", "coupling", "sinkhorn", "sinkhorn_floor")


def _term(study: Study, setting: str) -> Iterator[str]:
    if (prediction := study.predicted.get(setting)) is None:
        return
    if prediction.reason is not None:
        yield f"There is no 1/n term. {prediction.reason}"
        return
    rows = (
        f" on the {study.size('rows', setting):,} sampled rows"
        if advice_of(study, setting).is_part
        else ""
    )
    constants = ", ".join(f"{name} {each}" for name, each in prediction.constants.items())
    yield f"The 1/n term{rows} is c / n from width {prediction.min_width:,}, with c: {constants}."
    if not (checks := advice_of(study, setting).checks()):
        yield "No resolved width is wide enough to check it."
        return
    check = ([each for each in checks if not each.agrees] or checks)[-1]
    verdict = "agrees" if check.agrees else "disagrees"
    yield f"Sampling {verdict}: marginal × width is {check.constant} at width {check.width:,}."


def _reasons(results: list[Result]) -> Iterator[str]:
    """Why figures are missing or not resolved, with each reason given once."""
    several_seeds = len({result.cell.seed for result in results}) > 1
    places: dict[tuple[str, str], list[str]] = {}
    for cell, figures, _ in results:
        if figures["reasons"]:
            yield f"Not resolved at {cell}: {' '.join(figures['reasons'])}"
        subjects: dict[str, list[str]] = {}
        for name in (*DISTANCES, TOTAL_VARIATION, *COMPARED):
            against = figures["unresolved"].get(name, ())
            if own := [reason for reason in against if reason not in figures["reasons"]]:
                subjects.setdefault(" ".join(own), []).append(name)
        place = f"{cell.width_text} (seed {cell.seed})" if several_seeds else cell.width_text
        for reason, names in subjects.items():
            places.setdefault((", ".join(names), reason), []).append(place)
    for (subject, reason), widths in places.items():
        yield f"{subject} at width {', '.join(widths)}: {reason}"


def _of_setting(study: Study, setting: str, tolerance: float) -> Iterator[list[str]]:
    """Its paragraphs, of which some may be empty."""
    pooled = {setting: study.pooled(setting)}
    yield terminal_table(pooled, _OTHER_DISTANCES)
    for name in COMPARED:
        if f"{name}_shift_se" in pooled[setting] and pooled[setting][name].notna().any():
            yield terminal_table(pooled, [name, f"limit_{name}", f"{name}_shift"])
    yield [f"{name:>15}: {rate}" for name, rate in study.rates[setting].items()]
    yield list(_term(study, setting))
    yield list(advice(study, setting, tolerance, ["joint_lower"]))
    yield list(_reasons(results_of(study, setting)))
    if (note := study.settings["notes"].get(setting)) is not None:
        yield [f"Note: {note}."]


def describe_details(study: Study, tolerance: float) -> str:
    """The other distances and the scores, every slope, the 1/n term, and every reason."""
    paragraphs = []
    for setting in study.table.setting.unique():
        if len(study.rates) > 1:
            paragraphs.append([f"[{setting}]"])
        paragraphs += _of_setting(study, setting, tolerance)
    paragraphs.append([f"Failed at {cell}: {reason}" for cell, reason in study.failures.items()])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
