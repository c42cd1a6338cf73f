"""What a cell found, as the JSON values that its file holds."""

from typing import Any, TypeAlias

import numpy as np

from jaxtp._core.reasons import causes_of, with_causes
from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.gap import Gap, estimates_of
from jaxtp.distance.held_out import Score
from jaxtp.finite.diagnostics import watched_points
from jaxtp.io.upgrades import BOUNDS_VERSION

Figures: TypeAlias = dict[str, Any]


def _with_error(name: str, estimate: Estimate | None) -> Figures:
    value, se = (None, None) if estimate is None else estimate
    return {name: value, f"{name}_se": se}


def gap_figures(gap: Gap) -> Figures:
    """The distances and the observables, with the sampler's account."""
    figures: Figures = {"method": gap.diagnostics.method, "ess": gap.diagnostics.ess}
    for name, estimate in estimates_of(gap).items():
        figures |= _with_error(name, estimate)
    return figures | {
        "resolved": gap.resolved,
        "num_samples": gap.num_samples,
        "reasons": gap.reasons,
        "unresolved": dict(gap.unresolved),
        **BOUNDS_VERSION,
    }


def header_of(figures: Figures) -> Figures:
    """What a cell's file holds of its figures."""
    causes = causes_of(figures["reasons"], *figures["unresolved"].values())
    return {"figures": figures, "causes": causes}


def figures_from(header: Figures) -> Figures:
    """The inverse of `header_of`."""
    figures, causes = header["figures"], header["causes"]
    unresolved = {name: with_causes(texts, causes) for name, texts in figures["unresolved"].items()}
    return figures | {"reasons": with_causes(figures["reasons"], causes), "unresolved": unresolved}


def score_figures(name: str, score: Score | None) -> Figures:
    """A score beside the limit's."""
    if score is None:
        return _with_error(name, None)
    shift = _with_error(f"{name}_shift", score.shift)
    return _with_error(name, score.finite) | {f"limit_{name}": score.limit} | shift


def shift_figures(gap: Gap, limit_std: np.ndarray, x_test: np.ndarray) -> Figures:
    """The first output's shifts at some test points, in standard deviations of the limit.

    A limit with no variance has its scale for a unit. `along` is x, or the points' numbers.
    """
    points = watched_points(len(x_test))

    def chosen(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(x_test), -1)[points, 0]

    unit = chosen(limit_std)
    is_x = x_test.shape[1:] == (1,)
    along = x_test[points, 0] if is_x else points + 1
    figures: Figures = {"along": along.tolist(), "is_x": is_x}
    for name in ("mean_shift", "mean_shift_se", "std_shift", "std_shift_se"):
        values = vars(gap)[name]
        figures[name] = None if values is None else (chosen(values) / unit).tolist()
    if gap.probability_shift is not None and gap.probability_shift_se is not None:
        figures["probability_shift"] = chosen(gap.probability_shift).tolist()
        figures["probability_shift_se"] = chosen(gap.probability_shift_se).tolist()
    return figures
