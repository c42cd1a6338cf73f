"""The one marginal law: a weighted mixture of shifted and scaled copies of a standard law.

The limit has one component, and a finite network has one for each draw of its hidden layers.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array
from jaxtp._numerics.root_search import Trial, find_root
from jaxtp._numerics.special import safe_sqrt
from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.scale_mixtures.shapes import Shapes
from jaxtp.model.laws.standard import StandardLaw


class Components(NamedTuple):
    """Some of a law's components. One of scale zero is a point, as where there is no noise."""

    weights: Float[Array, " components"]
    loc: Float[Array, " components *shape"]
    scale: Float[Array, "components *#shape"]
    own_shape: Float[Array, " components"] | None = None  # As in `Shapes`.

    def before(self, ndim: int) -> "Components":
        """The same with the components' axis in front of `ndim` others, or of `shape`."""
        ndim = max(ndim, self.loc.ndim - 1)

        def padded(values: Array) -> Array:
            front = (1,) * (ndim + 1 - values.ndim)
            return values.reshape(len(values), *front, *values.shape[1:])

        return jax.tree.map(padded, self)

    def standardise(self, value: Array) -> tuple[Array, Array]:
        """(value − loc) / scale and that scale, with one for a scale of zero."""
        scale = namespace(self, value).where(self.scale == 0, 1, self.scale)
        return (value - self.loc) / scale, scale

    def cdf(self, value: Array, standard: StandardLaw | CdfTable, shapes: Shapes | None) -> Array:
        """Each one's P(f ≤ value)."""
        z, _ = self.standardise(value)
        below = standard.cdf(z)  # type: ignore[arg-type]
        if shapes is not None and self.own_shape is not None:
            below = shapes.cdf(self.own_shape, z, below)
        return namespace(z).where(self.scale == 0, z >= 0, below)

    def log_prob(self, value: Array, standard: StandardLaw, shapes: Shapes | None) -> Array:
        """Each one's log density."""
        z, scale = self.standardise(value)
        xp = namespace(z)
        density = standard.log_prob(z * z) - xp.log(scale)
        if shapes is not None and self.own_shape is not None:
            density += shapes.log_ratio(1).at(self.own_shape, np.abs(z))
        return xp.where(self.scale == 0, xp.where(z == 0, np.inf, -np.inf), density)


@dataclasses.dataclass(frozen=True)
class Law:
    """A law at each of several places. Arguments broadcast against their shape.

    It computes in NumPy or in JAX, as its arrays do. Only a law of one component has `quantile`
    and `log_prob` in JAX.

    Attributes:
        standard: The law of (f − loc) / scale in every component.
        blocks: The components, whose weights sum to one. They may be read from a file a block
            at a time, so that memory does not grow with their number.
        count: The number of components.
        shapes: How the components' standard laws differ from `standard`, if they do.
    """

    standard: StandardLaw
    blocks: Iterable[Components]
    count: int
    shapes: Shapes | None = None

    @classmethod
    def of(
        cls, standard: StandardLaw, components: Components, shapes: Shapes | None = None
    ) -> "Law":
        """The law of components that are in memory."""
        return cls(standard, (components,), len(components.weights), shapes)

    @classmethod
    def single(cls, standard: StandardLaw, loc: Array, scale: Array) -> "Law":
        """The law of `loc + scale × t`."""
        return cls.of(standard, Components(np.ones(1, loc.dtype), loc[None], scale[None]))

    def _average(self, fn: Callable[[Components], Array], ndim: int = 0) -> Array:
        blocks = (block.before(ndim) for block in self.blocks)
        sums = ((block.weights * fn(block)).sum(axis=0) for block in blocks)
        return functools.reduce(lambda total, more: total + more, sums)

    @functools.cached_property
    def centre(self) -> Array:
        """The mean of the locations, which exists even where the law has no mean."""
        return self._average(lambda block: block.loc)

    @property
    def mean(self) -> Array:
        """The mean, or NaN."""
        return self.centre + self.standard.mean

    @functools.cached_property
    def variance(self) -> Array:
        """The variance, which may be infinite or NaN."""

        def each(block: Components) -> Array:
            ratio = self.standard.variance
            if self.shapes is not None and block.own_shape is not None:
                ratio = self.shapes.variance(block.own_shape)
            return (block.loc - self.centre) ** 2 + ratio * block.scale**2

        return self._average(each)

    @property
    def std(self) -> Array:
        """The standard deviation."""
        return safe_sqrt(self.variance)

    def cdf(self, value: Array) -> Array:
        """P(f ≤ value)."""
        return self._average(lambda block: block.cdf(value, self.standard, self.shapes), value.ndim)

    def log_prob(self, value: Array) -> Array:
        """The log density."""
        total = np.array(-np.inf)
        for block in self.blocks:
            block = block.before(value.ndim)
            density = block.log_prob(value, self.standard, self.shapes)
            if self.count == 1:
                return density[0]
            weighted = density + np.log(block.weights)
            total = np.logaddexp(total, scipy.special.logsumexp(weighted, axis=0))
        return total

    def quantile(self, q: Array) -> Array:
        """The value below which f lies with probability `q`."""
        z = self.standard.quantile(q)
        if self.count == 1:
            return self._average(lambda block: block.loc + block.scale * z, q.ndim)
        inner = (q > 0) & (q < 1)
        return np.where(inner, self._solve(np.where(inner, q, 0.5)), z)

    def _solve(self, q: np.ndarray) -> np.ndarray:
        """Newton's method, kept within the bracket that the components' quantiles give."""
        z = self.standard.quantile(q)
        low, high = np.array(np.inf), np.array(-np.inf)
        for block in self.blocks:
            block = block.before(q.ndim)
            ends = block.loc + block.scale * z
            low, high = np.minimum(low, ends.min(axis=0)), np.maximum(high, ends.max(axis=0))
        if self.shapes is not None:  # A component's own quantile may lie outside.
            margin = high - low + self._average(lambda block: block.scale, q.ndim) * (1 + np.abs(z))
            while (self.cdf(low) > q).any() or (self.cdf(high) < q).any():
                low, high, margin = low - margin, high + margin, 2 * margin
        start = np.asarray(self._average(lambda block: block.loc + block.scale * z, q.ndim))

        def attempt(value: Array) -> Trial:
            miss = q - self.cdf(value)
            return Trial(miss, value + miss / np.maximum(np.exp(self.log_prob(value)), 1e-300))

        return np.asarray(find_root(attempt, start, (low, high), lambda _: 1e-9 * (high - low)))
