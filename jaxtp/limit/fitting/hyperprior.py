"""The prior on θ, which keeps a fit from following the accidents of a few rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxtp.limit.fitting.evidence import Theta

_DEGREES = 4  # Heavy tails: enough data can take a parameter anywhere.


class Hyperprior(NamedTuple):
    """Each θ is Student-t about `centre`, but the features' scales share one such value.

    Attributes:
        centre: The likeliest θ.
        alone: The parameters that have a Student-t of their own.
        widths: The scale of each one's Student-t.
        tied: The features' scales. They are normal about their mean, which is Student-t.
        spread: The standard deviation of those normals.
    """

    centre: Theta
    alone: Bool[np.ndarray, " parameters"]
    widths: Theta
    tied: Bool[np.ndarray, " parameters"]
    spread: float

    def penalty(self, theta: Theta) -> tuple[float, Theta]:
        """Minus the log density, less its least value, and the gradient of that."""
        moved = theta - self.centre
        share = self.tied / max(self.tied.sum(), 1)
        mean = moved @ share
        of_alone, by_alone = _student(self.alone * moved / self.widths)
        of_mean, by_mean = _student(mean)
        apart = self.tied * (moved - mean) / self.spread
        gradient = by_alone / self.widths + by_mean * share + apart / self.spread
        return of_alone + of_mean + float(apart @ apart) / 2, gradient.astype(theta.dtype)

    def common_axes(self) -> Float[np.ndarray, "axes parameters"]:
        """A step of one prior width in each parameter that is alone, and in the scales' mean."""
        return np.vstack([np.diag(self.widths)[self.alone], self.tied])


def _student(values: np.ndarray) -> tuple[float, np.ndarray]:
    """The penalty of standard Student-t values, and its gradient."""
    total = (_DEGREES + 1) / 2 * np.sum(np.log1p(values**2 / _DEGREES))
    return float(total), (_DEGREES + 1) * values / (_DEGREES + values**2)
