"""Second moments between points, which are all that a dense layer needs of its input.

Given its input, a dense layer's neurons are root(Σ) times standard noise. That is *Gram space*.
The first points, the *anchors*, are drawn jointly; training points come first among them. Any
further point is drawn from its own law given the anchors. That is all its marginal needs, and
takes no points × points matrix.
"""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Inputs, PerPoint
from jaxtp._numerics.closed_forms import PairKernel
from jaxtp._numerics.roots import cholesky, whiten
from jaxtp._numerics.special import safe_sqrt
from jaxtp.nn.positions import VECTOR, Layout


class Moments(eqx.Module):
    """Some entries of a matrix of second moments, with the diagonal entries that they need."""

    layout: Layout = eqx.field(static=True, default=VECTOR, kw_only=True)

    @abc.abstractmethod
    def through(self, pair: PairKernel) -> Self:
        """The moments of φ(z) for a Gaussian z with these, given φ's `pair` kernel."""

    @abc.abstractmethod
    def mapped(self, fn: Callable[[Array], Array], layout: Layout) -> Self:
        """The moments after a map that treats every pair of points alike, and gives this layout."""


class Between(Moments):
    """Any entries. The variances at their two ends are given afresh where a layer needs them."""

    entries: Array
    ends: tuple[Array, Array] | None = None

    def through(self, pair: PairKernel) -> "Between":
        assert self.ends is not None
        return Between(pair(*self.ends, self.entries), layout=self.layout)

    def mapped(self, fn: Callable[[Array], Array], layout: Layout) -> "Between":
        return Between(fn(self.entries), layout=layout)


class Gram(Moments):
    """The moments between every point and the anchors, and of every point with itself."""

    matrix: Float[Array, "*positions points anchors"]
    diagonal: Float[Array, "*positions points"]

    def mapped(self, fn: Callable[[Array], Array], layout: Layout) -> "Gram":
        return Gram(fn(self.matrix), fn(self.diagonal), layout=layout)

    def _through_positions(self, pair: PairKernel) -> "Gram":
        right = self.layout.equal(self.diagonal)
        left, anchors = self.layout.on_left(right), self.matrix.shape[-1]
        matrix = pair(left[..., None], right[..., None, :anchors], self.matrix)
        return Gram(matrix, pair(left, right, self.diagonal), layout=self.layout)

    def through(self, pair: PairKernel) -> "Gram":
        if self.layout.positions:
            return self._through_positions(pair)
        # Each pair of anchors is computed once, in a vector that starts with the diagonal.
        points, anchors = self.matrix.shape
        rows, columns = np.tril_indices(points, -1, anchors)
        every = np.arange(points)
        ends = np.array([np.append(every, rows), np.append(every, columns)])
        entries = np.append(every, points + rows * anchors + columns)
        inputs = _picked(jnp.append(self.diagonal, self.matrix), np.vstack([ends, entries]))
        # Without the barriers, XLA would compile the pair kernel into each user of its values.
        values = optimization_barrier(pair(*optimization_barrier(inputs)))
        place = np.zeros((points, anchors), int)
        place[rows, columns] = points + np.arange(len(rows))
        place[:anchors] += place[:anchors].T + np.diag(every[:anchors])
        return Gram(_picked(values, place), values[:points])


def _picked(values: Array, places: np.ndarray) -> Array:
    return (
        jnp.asarray(values)
        .at[places.astype(np.int32)]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def gram_of(features: Inputs, anchors: int, crossed: bool = False) -> Gram:
    """The moments of features."""
    count = features.shape[-1]
    layout = Layout.of(features, crossed)
    matrix = layout.products(features, features[:anchors]) / count
    if layout == VECTOR and anchors == len(features) <= features.shape[1]:
        return Gram(matrix, jnp.diag(matrix))
    # With few features the diagonal may be all that is used, so it must not need the matrix.
    return Gram(matrix, layout.own_products(features) / count, layout=layout)


def relative_jitter(dtype: np.dtype) -> float:
    """What is added to the diagonal of Σ, relative to it: Σ is often singular to rounding."""
    return 1e-10 if dtype == np.float64 else 3e-5


def jitter(diagonal: PerPoint, train: int) -> PerPoint:
    """The jitter at each point. It depends on no test point but that one."""
    typical = diagonal[:train].sum() / max(train, 1)
    return relative_jitter(diagonal.dtype) * (diagonal + typical) / 2 + 1e-30


class Root(NamedTuple):
    """Turns noise into neurons: `shared` acts on the anchors' noise, `own` on one more row."""

    shared: Float[Array, "points anchors"]
    own: PerPoint | None

    def neurons(self, noise: Float[Array, "rows neurons"]) -> Float[Array, "points neurons"]:
        """Pre-activations from `noise_rows` rows of noise."""
        anchors = self.shared.shape[1]
        z = dot(self.shared, noise[:anchors])
        # All further points share one row, so no point's result depends on which others there are.
        return z if self.own is None else z + self.own[:, None] * noise[anchors]

    @property
    def noise_rows(self) -> int:
        """How many rows of noise a neuron takes."""
        return self.shared.shape[1] + (0 if self.own is None else 1)


def cholesky_root(sigma: Gram, train: int) -> tuple[Root, Gram]:
    """A root of Σ plus its jitter, and that sum."""
    points, anchors = sigma.matrix.shape
    added = jitter(sigma.diagonal, train)
    on_diagonal = added[:, None] * jnp.eye(points, anchors, dtype=added.dtype)
    total = Gram(sigma.matrix + on_diagonal, sigma.diagonal + added)
    lower = cholesky(sigma.matrix[:anchors], added[:anchors])
    if points == anchors:
        return Root(lower, None), total
    further = whiten(lower, sigma.matrix[anchors:].T).T
    own = safe_sqrt(total.diagonal[anchors:] - jnp.sum(further**2, axis=1))
    return Root(jnp.vstack([lower, further]), jnp.pad(own, (anchors, 0))), total
