"""A standard law's distribution function, as a table."""

import math

import numpy as np

from jaxtp.model.laws.standard import StandardLaw

_SIZE = 2**16
_FAR = 1000.0  # Beyond it the nodes are too sparse for a heavy tail, which has its own.
_LOG_FAR_NODES = np.linspace(math.log(_FAR), math.log(1e12), 2048)  # Then it is a power law.


class CdfTable:
    """`law.cdf` to 1e-9, by linear interpolation in z / (1 + |z|).

    It is kept because a look-up is fifty times cheaper than the t's incomplete beta function,
    which would take most of a sweep's time.

    Attributes:
        law: The law.
        reach: The distance from zero beyond which there is no mass to speak of, up to 10⁶.
        variance: The law's.
        tail_order: The power of the distance as which the tail's mass falls.
    """

    def __init__(self, law: StandardLaw) -> None:
        self.law = law
        self.reach = min(-float(law.quantile(np.array(1e-8))), 1e6)
        self.variance = float(law.variance)
        nodes = np.linspace(-1, 1, _SIZE + 1)[1:-1]
        self._values = np.concatenate([[0], law.cdf(nodes / (1 - np.abs(nodes))), [1]])
        self._steps = np.append(np.diff(self._values), 0)
        self.tail_order = float(law.df)
        self._log_far_tails = np.log(np.maximum(law.cdf(-np.exp(_LOG_FAR_NODES)), 1e-300))

    def _far_tail(self, z: np.ndarray) -> np.ndarray:
        log_size = np.log(np.abs(z))
        tail = np.exp(np.interp(log_size, _LOG_FAR_NODES, self._log_far_tails))
        return tail * np.exp(np.minimum(_LOG_FAR_NODES[-1] - log_size, 0)) ** self.tail_order

    @property
    def mean_size(self) -> float:
        """E|z|, which is twice the integral of the tail."""
        u = np.linspace(0, math.asinh(_FAR), 2**14)
        near = np.trapezoid(self.cdf(-np.sinh(u)) * np.cosh(u), u)
        far = np.exp(self._log_far_tails + _LOG_FAR_NODES)
        beyond = far[-1] / (self.tail_order - 1)
        return 2 * float(near + np.trapezoid(far, _LOG_FAR_NODES) + beyond)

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
        if self.reach > _FAR:
            far = np.abs(z) > _FAR
            tail = self._far_tail(z[far])
            place[far] = np.where(z[far] < 0, tail, 1 - tail)
        return place

    def density(self, z: np.ndarray) -> np.ndarray:
        """Its slope."""
        slope = self._steps[self._place(z).astype(np.intp)] * (_SIZE / 2) / (1 + np.abs(z)) ** 2
        if self.reach > _FAR:
            far = np.abs(z) > _FAR
            fall = self._far_tail(0.999 * z[far]) - self._far_tail(1.001 * z[far])
            slope[far] = fall / (0.002 * np.abs(z[far]))
        return slope
