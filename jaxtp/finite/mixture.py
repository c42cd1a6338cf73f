"""The marginals of a finite network: a mixture with one Student-t for each hidden draw."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from jaxtp.finite.store import Store
from jaxtp.model.standard_laws import StandardLaw
from jaxtp.process.laws import as_probability, as_values

TINY_SCALE = 1e-100  # Stands in for the zero scale of a point that has no variance.


def standard_cdf(df: float, z: np.ndarray) -> np.ndarray:
    """The standard t (or, at infinite `df`, normal) distribution function, in float64."""
    return special.ndtr(z) if math.isinf(df) else special.stdtr(df, z)


def standard_quantile(df: float, q: Any) -> np.ndarray:
    """Its inverse."""
    inner = special.ndtri(q) if math.isinf(df) else special.stdtrit(df, q)
    return np.where(q == 0, -np.inf, np.where(q == 1, np.inf, inner))


def _standard_log_prob(df: float, z: np.ndarray) -> np.ndarray:
    if math.isinf(df):
        return -0.5 * (z * z + math.log(2 * math.pi))
    return -(df + 1) / 2 * np.log1p(z * z / df) - special.betaln(df / 2, 0.5) - math.log(df) / 2


class Mixture:
    """Marginal laws with the methods of `Marginals`, free of the readout's sampling noise.

    It streams over the draws, so its memory does not grow with their number.
    """

    def __init__(
        self, store: Store, law: StandardLaw, shape: tuple[int, ...], order: np.ndarray
    ) -> None:
        self._store, self._law, self._shape, self._order = store, law, shape, order
        self._df = float(law.df)

    def components(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The degrees of freedom, and each draw's location and its scale at each point."""
        loc, scale = (self._store.column(name)[self._order] for name in ("loc", "scale"))
        return self._df, loc.reshape(-1, *self._shape), scale

    def _blocks(self, ndim: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Locations and scales, with the draws on an axis in front of `ndim` others."""
        front = (1,) * (ndim - len(self._shape))
        for loc, scale in self._store.blocks("loc", "scale"):
            scale = np.maximum(scale.astype(np.float64), TINY_SCALE)
            yield (
                loc.astype(np.float64).reshape(len(loc), *front, *self._shape),
                scale.reshape(len(loc), *front, -1, *(1,) * (len(self._shape) - 1)),
            )

    def _average(self, fn: Callable[[np.ndarray, np.ndarray], np.ndarray], ndim: int = 0) -> Any:
        total = sum(fn(*pair).sum(axis=0) for pair in self._blocks(ndim))
        return total / self._store.count

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """The mean."""
        return self._average(lambda loc, _: loc) + float(self._law.mean)

    @functools.cached_property
    def variance(self) -> np.ndarray:
        """The variance."""
        factor = float(self._law.variance)
        return self._average(lambda loc, scale: (loc - self.mean) ** 2 + factor * scale**2)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation."""
        return np.sqrt(self.variance)

    def cdf(self, value: Any) -> np.ndarray:
        """P(f ≤ value)."""
        value = as_values(value, self._shape)
        return self._average(lambda loc, s: standard_cdf(self._df, (value - loc) / s), value.ndim)

    def log_prob(self, value: Any) -> np.ndarray:
        """The log density."""
        value = as_values(value, self._shape)
        blocks = (
            special.logsumexp(_standard_log_prob(self._df, (value - loc) / s) - np.log(s), axis=0)
            for loc, s in self._blocks(value.ndim)
        )
        return functools.reduce(np.logaddexp, blocks) - math.log(self._store.count)

    def quantile(self, q: Any) -> np.ndarray:
        """The value below which f lies with probability `q`."""
        wanted = as_values(as_probability(q, "q"), self._shape).astype(np.float64)
        q = np.where((wanted > 0) & (wanted < 1), wanted, 0.5)
        z = standard_quantile(self._df, q)
        # The components' quantiles bracket the mixture's. Newton's steps stay in the bracket.
        low, high = np.array(np.inf), np.array(-np.inf)
        for loc, scale in self._blocks(q.ndim):
            ends = loc + scale * z
            low, high = np.minimum(low, ends.min(axis=0)), np.maximum(high, ends.max(axis=0))
        value, tolerance = self._average(lambda loc, s: loc + s * z, q.ndim), 1e-9 * (high - low)
        for _ in range(100):
            miss = self.cdf(value) - q
            low, high = np.where(miss < 0, value, low), np.where(miss < 0, high, value)
            step = miss / np.maximum(np.exp(self.log_prob(value)), 1e-300)
            inside = (low <= value - step) & (value - step <= high)
            step = np.where(inside, step, value - (low + high) / 2)
            value = value - step
            if (np.abs(step) <= tolerance).all():
                break
        return np.where(wanted == q, value, standard_quantile(self._df, wanted))

    def interval(self, level: Any = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval with probability `level`."""
        tail = (1 - as_probability(level, "level")) / 2
        return self.quantile(tail), self.quantile(1 - tail)
