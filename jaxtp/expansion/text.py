"""The 1/n term as plain text, for the terminal."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from jaxtp._numerics.estimate import Estimate
from jaxtp._runtime.errors import JaxtpError, SamplerWarning
from jaxtp.expansion.prediction import PREDICTED
from jaxtp.expansion.results import Expansion, Shifts

QUESTIONS = {
    "joint_upper": "Joint W₁ within {tolerance:g} of the limit{where}, by the upper bound",
    "joint_lower": "Joint W₁ within {tolerance:g} of the limit{where}, by the lower bound",
    "marginal": "Marginals within {tolerance:g} of the limit{where}",
}
_CLEAR = 3  # In standard errors.


def _distances(shifts: Shifts) -> dict[str, Estimate | None]:
    return {name: getattr(shifts, name) for name in PREDICTED}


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


def _needed_width(expansion: Expansion, distance: str, tolerance: float) -> str:
    try:
        answer = expansion.width_for(tolerance, distance=distance)
    except JaxtpError as error:
        return f"unknown. {error}"
    doubt = " It is not resolved: see above." if distance in expansion.unresolved else ""
    if answer.width >= expansion.min_width:
        return f"{answer}.{doubt}"
    return (
        f"about width {answer.high:,} or less. The 1/n term gives {answer.width:,}, which is too "
        f"narrow for it to be trusted; a sweep can tell.{doubt}"
    )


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
    expansion: Expansion, tolerance: float, widths: Sequence[int | list[int]]
) -> str:
    """The constants, what they say, the distances at these widths, and the width that is needed."""
    lines = [*_constants(expansion), ""]
    if len(expansion.marginal_by_layer) > 1:
        lines.append(_layers(expansion.marginal_by_layer))
    lines += [_evidence(expansion.log_evidence_shift), ""]
    with warnings.catch_warnings(action="ignore", category=SamplerWarning):  # The text says it.
        lines += [_at(expansion, width) for width in widths]
        for distance, question in QUESTIONS.items():
            answer = _needed_width(expansion, distance, tolerance)
            lines.append(f"{question.format(tolerance=tolerance, where='')}: {answer}")
    return "\n".join(lines)
