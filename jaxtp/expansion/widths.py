"""At which widths the 1/n term holds, and the width at which it falls to a tolerance."""

import math

import numpy as np

from jaxtp._core.errors import MAX_PREDICTED_WIDTH, JaxtpError
from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.rates import Z_95, WidthEstimate
from jaxtp.expansion.effects import Effects
from jaxtp.expansion.prediction import ERROR_AT_MIN_WIDTH, Prediction


def min_width_of(effects: Effects, scale: np.ndarray, marginal: float, depth: int) -> int:
    """The width from which the later terms are small, given the effects at equal widths.

    Each of four sizes, over the width, must be small. The later terms compound over the first few
    layers. The factors are fitted to sampled distances, on the safe side, and
    `benchmarks.min_width` checks them.
    """
    tilt = math.sqrt(max(float(np.mean(effects.evidence_variance)), 0))
    location = float(np.mean(effects.loc_variance / scale**2))
    spread = float(np.mean(effects.square_variance[..., None] / scale**2 / scale**2))
    distance = marginal / float(scale.mean())
    factor = 1.9 * min(max(depth, 2), 5)
    return math.ceil(factor * (tilt + location + spread + distance) + 2 * depth)


def width_to_part_points(steepness: float) -> int:
    """The width at which several neurons tell any two points apart.

    It matters for close points under an activation that jumps or saturates. The share of neurons
    that part them is then about 0.1 / steepness². A gentle activation has a steepness below 3.
    """
    return math.ceil(80 * max(steepness - 3, 0) ** 2)


class PredictedWidth(WidthEstimate):
    """A width from the 1/n term. It adds no field, so that it unpacks like any other."""

    __slots__ = ()

    @property
    def predicted(self) -> bool:
        return True

    def __str__(self) -> str:
        beyond = " beyond the resolved widths" if self.extrapolated else ""
        return f"{self._with_interval}, from the 1/n term{beyond}"


def predicted_width(
    constant: Estimate, min_width: int, tolerance: float, extrapolated: bool = False
) -> WidthEstimate:
    """Where constant / n falls to `tolerance`. The interval allows for the later terms too."""
    if constant.value > MAX_PREDICTED_WIDTH * tolerance:
        raise JaxtpError(
            f"A distance of {tolerance:g} needs a width above {MAX_PREDICTED_WIDTH:g}, where "
            "rounding decides. Raise the tolerance."
        )
    width = constant.value / tolerance
    # The next term, of order 1/n², moves the answer by the same number of neurons at any width.
    reach = Z_95 * constant.se / tolerance + ERROR_AT_MIN_WIDTH * min_width
    low = width - reach if width >= min_width else 1
    return PredictedWidth(
        width=max(math.ceil(width), 1),
        low=max(math.ceil(low), 1),
        high=max(math.ceil(width + reach), min_width),
        extrapolated=extrapolated,
    )


def width_from(
    prediction: Prediction, distance: str, tolerance: float, extrapolated: bool = False
) -> WidthEstimate:
    """Where a prediction has a distance fall to `tolerance`."""
    if prediction.reason is not None:
        raise JaxtpError(f"There is no 1/n term. {prediction.reason}")
    if distance not in prediction.constants:
        raise JaxtpError(f"The 1/n term has no resolved {distance}.")
    constant = prediction.constants[distance]
    return predicted_width(constant, prediction.min_width, tolerance, extrapolated)
