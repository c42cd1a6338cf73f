"""What a sweep keeps of the 1/n term: the distances' constants for networks of one shape."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtp._numerics.estimate import Estimate

PREDICTED = ("joint_lower", "joint_upper", "marginal", "max_marginal")
ERROR_AT_MIN_WIDTH = 0.2  # The most by which the later terms change `marginal` there.


def proportions_of(widths: Sequence[int]) -> tuple[int, ...]:
    """The shape of a network: its widths over their greatest common divisor."""
    return tuple(width // math.gcd(*widths) for width in widths)


def proportions_in(layer_widths: str) -> tuple[int, ...]:
    """The same from a sweep's column of that name, such as `64x512`."""
    return proportions_of([int(width) for width in layer_widths.split("x")])


class Prediction(NamedTuple):
    """Each distance is about its constant over the width of the narrowest layer.

    Attributes:
        constants: By distance. One that is not clear of its own noise is left out.
        min_width: The narrowest width at which they hold.
        reason: Why there are none; otherwise `None`.
    """

    constants: dict[str, Estimate]
    min_width: int = 1
    reason: str | None = None


def prediction_values(prediction: Prediction) -> dict[str, Any]:
    """A prediction as JSON values."""
    constants = {name: each._asdict() for name, each in prediction.constants.items()}
    return prediction._asdict() | {"constants": constants}


def prediction_from(values: dict[str, Any]) -> Prediction:
    """The inverse of `prediction_values`."""
    constants = {name: Estimate(**each) for name, each in dict(values["constants"]).items()}
    return Prediction(constants, values["min_width"], values["reason"])


def agrees(constant: Estimate, sampled: Estimate) -> bool:
    """Whether a sampled distance times its width is as near the constant as it should be."""
    allowed = ERROR_AT_MIN_WIDTH * sampled.value + 4 * math.hypot(constant.se, sampled.se)
    return abs(constant.value - sampled.value) <= allowed
