"""The 1/n term as plain text, for the terminal."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from jaxtp._core.errors import JaxtpError, SamplerWarning
from jaxtp._numerics.estimate import Estimate
from jaxtp.expansion.prediction import Prediction
from jaxtp.expansion.results import Expansion, Shifts, prediction_of
from jaxtp.expansion.widths import width_from

QUESTIONS = {
    "joint_upper": "Joint W₁ within {tolerance:g} of the limit, by the upper bound",
    "joint_lower": "Joint W₁ within {tolerance:g} of the limit, by the lower bound",
    "marginal": "Marginals within {tolerance:g} of the limit",
    "total_variation": "Predictions within {tolerance:g} of the limit's, in total variation",
}
_CLEAR = 3  # In standard errors.


def _distances(shifts: Shifts) -> dict[str, Estimate | None]:
    return {name: getattr(shifts, name) for name in shifts._distances}


def _constants(expansion: Expansion) -> Iterator[str]:
    yield f"At width n each distance is about c / n, from width {expansion.min_width:,} on. c is:"
    for name, constant in _distances(expansion).items():
        own = [each for each in expansion.unresolved.get(name, ()) if each not in expansion.reasons]
        yield f"{name:>15}: {constant or 'missing'}{'. ' if own else ''}{' '.join(own)}"
    yield from (f"Not resolved: {reason}" for reason in expansion.reasons)


def _layers(shares: Sequence[Estimate]) -> str:
    first, second = sorted(shares, reverse=True)[:2]
    most = shares.index(first) + 1
    if first.value - second.value > _CLEAR * np.hypot(first.se, second.se):
        verdict = f"Hidden layer {most} matters most."
    else:
        verdict = f"Hidden layer {most} seems to matter most, but its lead may be noise."
    rows = [f"{f'layer {number}':>15}: {share}" for number, share in enumerate(shares, 1)]
    return "\n".join([f"{verdict} With one layer finite at a time, c of marginal is:", *rows, ""])


def _evidence(shift: Estimate) -> str:
    change = f"the log evidence changes by ({shift}) / n"
    if abs(shift.value) <= _CLEAR * shift.se:
        return f"It is not clear whether a finite network or the limit has more evidence: {change}."
    more = "more" if shift.value > 0 else "less"
    return f"A wide finite network has {more} evidence than the limit: {change}."


def needed_width(prediction: Prediction, distance: str, tolerance: float, shape: str = "") -> str:
    """The 1/n term's answer to one of `QUESTIONS`, with any note on the network's `shape`."""
    try:
        answer = width_from(prediction, distance, tolerance)
    except JaxtpError as error:
        return f"unknown. {error}"
    if answer.width >= prediction.min_width:
        return f"{answer}{shape}."
    return (
        f"about width {answer.high:,} or less{shape}. The 1/n term gives {answer.width:,}, which "
        "is too narrow for it to be trusted; a sweep that trains on the same rows can tell."
    )


def rows_heading(rows: int, table_rows: int) -> str:
    """Which rows the advice on width is for. The table could offer `table_rows` for training."""
    if rows >= table_rows:
        return f"For the whole table, with {rows:,} training rows:"
    return f"For {rows:,} of the table's {table_rows:,} training rows, and not for the whole table:"


def _at(expansion: Expansion, width: int | list[int]) -> str:
    shifts = expansion.at(width)
    figures = ", ".join(
        f"{name} {each}{'?' if name in shifts.unresolved else ''}"
        for name, each in _distances(shifts).items()
        if each is not None
    )
    line = f"At width {'x'.join(map(str, np.ravel(width)))}: {figures}."
    if np.min(width) < expansion.min_width:
        return f"{line} It is too narrow for the 1/n term."
    return f"{line} ? is not resolved." if "?" in figures else line


def describe_expansion(
    expansion: Expansion,
    tolerance: float,
    widths: Sequence[int | list[int]],
    heading: str | None = None,
) -> str:
    """The width that is needed, the distances at these widths, and the constants behind them."""
    depth = len(expansion.marginal_by_layer)
    lines = [] if heading is None else [heading]
    prediction = prediction_of(expansion, (1,) * depth)
    for distance, question in QUESTIONS.items():
        if distance not in expansion._distances:
            continue
        answer = needed_width(prediction, distance, tolerance)
        lines.append(f"{question.format(tolerance=tolerance)}: {answer}")
    with warnings.catch_warnings(action="ignore", category=SamplerWarning):  # The text says it.
        lines += [_at(expansion, width) for width in widths]
    lines += ["", *_constants(expansion), ""]
    if depth > 1:
        lines.append(_layers(expansion.marginal_by_layer))
    return "\n".join([*lines, _evidence(expansion.log_evidence_shift)])
