"""The columns of a sweep's table."""

from collections.abc import Sequence

from jaxtp._core.errors import JaxtpError
from jaxtp.distance.gap import FIRST_DISTANCES, JOINT_DISTANCES, TOTAL_VARIATION
from jaxtp.distance.held_out import SCORES
from jaxtp.io.upgrades import BOUNDS_VERSION

RATED = ("marginal", "max_marginal", "coupling", "sinkhorn", *JOINT_DISTANCES)
VERDICTS = {distance: f"{distance}_resolved" for distance in (*RATED, TOTAL_VARIATION)}
SCORED = (*SCORES, "error_rate", "calibration_error", "log_evidence")
ALIGNMENT = "alignment"
COMPARED = (*SCORED, ALIGNMENT)  # The limit has these too.
_OTHER_FIGURES = (
    "reasons",
    "unresolved",
    "device",
    "versions",
    "effort",
    "shifts",
    *BOUNDS_VERSION,
)


def with_errors(names: Sequence[str]) -> list[str]:
    """Each name, followed by that of its error."""
    return [column for name in names for column in (name, f"{name}_se")]


def numbers_of_score(name: str) -> list[str]:
    """The columns of one of `COMPARED`, but for its verdict."""
    return [*with_errors([name]), f"limit_{name}", *with_errors([f"{name}_shift"])]


def _of_scores(names: Sequence[str]) -> list[str]:
    return [column for name in names for column in [*numbers_of_score(name), f"{name}_resolved"]]


def takes_alignment(observed: Sequence[str]) -> bool:
    """Whether a caller's observables have a column of the alignment's, which then gives way."""
    return not set(with_errors(observed)).isdisjoint(_of_scores([ALIGNMENT]))


def table_columns(observed: Sequence[str], compared: Sequence[str], is_discrete: bool) -> list[str]:
    """A new column comes last, so that no other changes its place."""
    return [
        *("setting", "width", "layer_widths", "seed", "method", "ess"),
        *with_errors(FIRST_DISTANCES),
        *("resolved", "seconds"),
        *with_errors(JOINT_DISTANCES),
        *(VERDICTS[name] for name in RATED),
        "num_samples",
        *([*with_errors([TOTAL_VARIATION]), VERDICTS[TOTAL_VARIATION]] if is_discrete else []),
        *_of_scores([name for name in compared if name in SCORED]),
        *with_errors(observed),
        *_of_scores([name for name in compared if name not in SCORED]),
    ]


def check_observed_names(names: Sequence[str]) -> None:
    """Refuse observables whose columns would replace others."""
    taken = {*table_columns([], SCORED, is_discrete=True), *_OTHER_FIGURES}
    for column in with_errors(names):
        if column in taken:
            raise JaxtpError(f"A sweep has a figure named {column!r}. Rename the observable.")
        taken.add(column)
