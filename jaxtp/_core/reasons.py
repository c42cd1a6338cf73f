"""Why a figure is absent or not to be trusted. Code tests the value, and people read the text."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias


class Cause(enum.StrEnum):
    """The kinds of reason."""

    BUDGET_SPENT = enum.auto()  # Before the draws were complete.
    MISSED_RTOL = enum.auto()
    FEW_PROPOSALS = enum.auto()  # The search of `importance` found too few effective ones.
    UNEVEN_WEIGHTS = enum.auto()
    FEW_DRAWS = enum.auto()
    UNJUDGED_CHAINS = enum.auto()  # They are too few or too short for R-hat.
    CHAINS_DISAGREE = enum.auto()
    DIVERGED = enum.auto()
    ANNEALING_DISAGREES = enum.auto()
    HEAVY_TAILS = enum.auto()
    ROUNDING = enum.auto()
    NOISE = enum.auto()  # The figure is not clear of its own.
    NOT_CONVERGED = enum.auto()
    MISSED_MASS = enum.auto()  # Too few of the points lie where the laws differ.
    TOO_NARROW = enum.auto()  # For the 1/n term.
    TOO_LARGE = enum.auto()
    NOT_APPLICABLE = enum.auto()
    OTHER = enum.auto()


class Reason(str):
    """A sentence for the user, which also knows what it says.

    Attributes:
        code: Its kind, such as `"budget_spent"` or `"noise"`.
        remedies: The options that may mend it if they are raised.
    """

    code: Cause
    remedies: tuple[str, ...]

    def __new__(cls, code: Cause | str, text: str, remedies: tuple[str, ...] = ()) -> Self:
        reason = super().__new__(cls, text)
        reason.code, reason.remedies = Cause(code), remedies
        return reason

    def __reduce__(self) -> tuple[type[Self], tuple[Cause, str, tuple[str, ...]]]:
        return type(self), (self.code, str(self), self.remedies)


Reasons: TypeAlias = tuple[Reason, ...]


def has_cause(reasons: Reasons, code: Cause) -> bool:
    """Whether any of them is of this kind."""
    return any(reason.code is code for reason in reasons)


def causes_of(*groups: Iterable[Reason]) -> dict[str, dict[str, object]]:
    """What JSON would lose of these reasons, by their text. A file keeps it beside them."""
    return {
        str(reason): {"code": reason.code, "remedies": reason.remedies}
        for reasons in groups
        for reason in reasons
    }


def with_causes(texts: Iterable[str], causes: Mapping[str, Mapping[str, Any]]) -> Reasons:
    """The reasons that were stored as these texts."""
    return tuple(
        Reason(Cause(causes[text]["code"]), text, tuple(causes[text]["remedies"])) for text in texts
    )
