"""A standard law's distribution function, as a table."""

import numpy as np

from jaxtp.laws.standard import StandardLaw

_SIZE = 2**16


class CdfTable:
    """`law.cdf` to 1e-9, by linear interpolation in z / (1 + |z|).

    It is kept because a look-up is fifty times cheaper than the t's incomplete beta function,
    which would take most of a sweep's time.

    Attributes:
        reach: The distance from zero beyond which there is no mass to speak of.
        variance: The law's.
    """

    def __init__(self, law: StandardLaw) -> None:
        self.reach = min(-float(law.quantile(np.array(1e-8))), 1e6)
        self.variance = float(law.variance)
        nodes = np.linspace(-1, 1, _SIZE + 1)[1:-1]
        self._values = np.concatenate([[0], law.cdf(nodes / (1 - np.abs(nodes))), [1]])
        self._steps = np.append(np.diff(self._values), 0)

    @property
    def has_variance(self) -> bool:
        """Whether the law's variance is finite."""
        return bool(np.isfinite(self.variance))

    @staticmethod
    def _place(z: np.ndarray) -> np.ndarray:
        place = np.abs(z)  # In place from here on, which is twice as fast.
        place += 1
        np.divide(z, place, out=place)
        place += 1
        place *= _SIZE / 2
        return place

    def cdf(self, z: np.ndarray) -> np.ndarray:
        """The distribution function."""
        place = self._place(z)
        index = place.astype(np.intp)
        place -= index
        place *= self._steps.take(index)
        place += self._values.take(index)
        return place

    def density(self, z: np.ndarray) -> np.ndarray:
        """Its slope."""
        return self._steps[self._place(z).astype(np.intp)] * (_SIZE / 2) / (1 + np.abs(z)) ** 2
