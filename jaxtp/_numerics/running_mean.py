"""A mean that is summed as its parts come, with its error (Welford's method)."""

from typing import NamedTuple

import numpy as np

from jaxtp._core.types import Array


class Mean(NamedTuple):
    """A mean, and its squared standard error."""

    mean: Array
    variance: Array


class RunningMean(NamedTuple):
    """The mean of independent parts, each itself the mean of `size` like things. It may be traced.

    `scatter` is the sum of the parts' squared deviations from it, times their sizes.
    """

    mean: Array = np.zeros(())
    scatter: Array = np.zeros(())
    size: Array | int = 0
    parts: Array | int = 0

    def including(self, part: Array, size: int = 1) -> "RunningMean":
        """The same with one more part."""
        total, offset = self.size + size, part - self.mean
        scatter = self.scatter + offset**2 * (size * self.size / total)
        return RunningMean(self.mean + offset * (size / total), scatter, total, self.parts + 1)

    def result(self) -> Mean:
        """What two or more parts show."""
        return Mean(self.mean, self.scatter / ((self.parts - 1) * self.size))
