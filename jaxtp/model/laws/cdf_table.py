"""A standard law's distribution function, as a table."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Scalar
from jaxtp.model.laws.standard import StandardLaw

_SIZE = 2**16
_STEEPEST = 1e3  # Stands in for an infinite order.
_FAR = 1000.0  # Beyond it the nodes are too sparse for a heavy tail, which has its own.
_LOG_FAR_NODES = np.linspace(math.log(_FAR), math.log(1e12), 2048)  # Then it is a power law.


def _place(z: Array) -> Array:
    return (z / (1 + namespace(z).abs(z)) + 1) * (_SIZE / 2)


class _FarTail(NamedTuple):
    """The logarithm of a heavy tail's mass at the far nodes, and the power that it falls as."""

    log_masses: Float[Array, " far_nodes"]
    order: Scalar

    def at(self, z: Array) -> Array:
        xp = namespace(self, z)
        log_size = xp.log(xp.maximum(xp.abs(z), 1))
        beyond = xp.minimum(_LOG_FAR_NODES[-1] - log_size, 0) * self.order
        return xp.exp(xp.interp(log_size, _LOG_FAR_NODES, self.log_masses) + beyond)


class Lookup(NamedTuple):
    """A table's arrays, which NumPy and JAX can both read. A light tail needs no `far` part."""

    values: Float[Array, " nodes"]
    far: _FarTail | None

    def cdf(self, z: Array) -> Array:
        """The distribution function."""
        xp, place = namespace(self, z), _place(z)
        index = place.astype(np.int32)
        left, right = (xp.take(self.values, index + step, mode="clip") for step in (0, 1))
        below = left + (place - index) * (right - left)
        if self.far is None:
            return below
        tail = self.far.at(z)
        return xp.where(xp.abs(z) > _FAR, xp.where(z < 0, tail, 1 - tail), below)


class CdfTable:
    """`law.cdf` to 1e-9, by linear interpolation in z / (1 + |z|).

    It is kept because a look-up is fifty times cheaper than the t's incomplete beta function,
    which would take most of a sweep's time.

    Attributes:
        law: The law.
        reach: The distance from zero beyond which there is no mass to speak of, up to 10⁶.
        variance: The law's.
        tail_order: The power of the distance as which the tail's mass falls.
        lookup: Its arrays.
    """

    def __init__(self, law: StandardLaw) -> None:
        self.law = law
        self.reach = min(-float(law.quantile(np.array(1e-8))), 1e6)
        self.variance = float(law.variance)
        self.tail_order = float(law.df)
        nodes = np.linspace(-1, 0, _SIZE // 2 + 1)[1:]
        lower = np.append(0, law.cdf(nodes / (1 + nodes)))
        self._log_far_tails = np.log(np.maximum(law.cdf(-np.exp(_LOG_FAR_NODES)), 1e-300))
        far = _FarTail(self._log_far_tails, np.array(min(self.tail_order, _STEEPEST)))
        values = np.concatenate([lower, 1 - lower[-2::-1], [1]])
        self.lookup = Lookup(values, far if self.reach > _FAR else None)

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

    def cdf(self, z: np.ndarray) -> np.ndarray:
        """The distribution function."""
        return np.asarray(self.lookup.cdf(z))

    def density(self, z: np.ndarray) -> np.ndarray:
        """Its slope."""
        values, index, size = self.lookup.values, _place(z).astype(np.intp), np.abs(z)
        slope = (values[index + 1] - values[index]) * (_SIZE / 2) / (1 + size) ** 2
        if (far := self.lookup.far) is not None:
            is_far = size > _FAR
            fall = far.at(0.999 * size[is_far]) - far.at(1.001 * size[is_far])
            slope[is_far] = fall / (0.002 * size[is_far])
        return slope
