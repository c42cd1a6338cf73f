"""A standard law's distribution function, as a table."""

import numpy as np

from jaxtp.laws.standard import StandardLaw

_SIZE = 2**16


class CdfTable:
    """`law.cdf` to 1e-9, by linear interpolation in z / (1 + |z|).

    It is kept because a look-up is fifty times cheaper than the t's incomplete beta function,
    which would take most of a sweep's time.
    """

    def __init__(self, law: StandardLaw) -> None:
        nodes = np.linspace(-1, 1, _SIZE + 1)[1:-1]
        self._values = np.concatenate([[0], law.cdf(nodes / (1 - np.abs(nodes))), [1]])
        self._steps = np.append(np.diff(self._values), 0)

    @staticmethod
    def _place(z: np.ndarray) -> np.ndarray:
        return (z / (1 + np.abs(z)) + 1) * (_SIZE / 2)

    def cdf(self, z: np.ndarray) -> np.ndarray:
        """The distribution function."""
        place = self._place(z)
        index = place.astype(np.intp)
        return self._values[index] + (place - index) * self._steps[index]

    def density(self, z: np.ndarray) -> np.ndarray:
        """Its slope."""
        return self._steps[self._place(z).astype(np.intp)] * (_SIZE / 2) / (1 + np.abs(z)) ** 2
