"""Standardising columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Scaling(NamedTuple):
    """The centre and unit of each column."""

    mean: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Values in standard units."""
        return (values - self.mean) / self.scale

    def undo(self, values: ArrayLike) -> np.ndarray:
        """Values in the original units."""
        return self.mean + self.scale * np.asarray(values)


def scaling_of(values: np.ndarray) -> Scaling:
    """The scaling to mean zero and variance one. A column constant to rounding keeps its unit."""
    mean, scale = values.mean(axis=0), values.std(axis=0)
    return Scaling(mean, np.where(scale > 1e-13 * np.abs(mean), scale, 1.0))
