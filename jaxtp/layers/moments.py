"""Second moments between points, which are all that a dense layer needs of its input.

Given its input, a dense layer's neurons are root(Σ) times standard noise. That is *Gram space*.
The first points, the *anchors*, are drawn jointly; training points come first among them. Any
further point is drawn from its own law given the anchors. That is all its marginal needs, and
takes no points × points matrix.
"""

import abc
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._numerics.closed_forms import PairKernel
from jaxtp._numerics.roots import cholesky, whiten
from jaxtp._numerics.special import safe_sqrt
from jaxtp._runtime.precision import dot
from jaxtp._runtime.types import Array, Inputs, PerPoint, Scalar


class Moments(eqx.Module):
    """Some entries of a matrix of second moments, with the diagonal entries that they need."""

    @abc.abstractmethod
    def through(self, pair: PairKernel) -> Self:
        """The moments of φ(z) for a Gaussian z with these, given φ's `pair` kernel."""


class Variances(Moments):
    """The moment of each point with itself."""

    diagonal: PerPoint

    def through(self, pair: PairKernel) -> "Variances":
        return Variances(pair(self.diagonal, self.diagonal, self.diagonal))


class Block(Moments):
    """The moments between two sets of points."""

    matrix: Float[Array, "rows columns"]
    rows: Variances
    columns: Variances

    def through(self, pair: PairKernel) -> "Block":
        matrix = pair(self.rows.diagonal[:, None], self.columns.diagonal[None], self.matrix)
        return Block(matrix, self.rows.through(pair), self.columns.through(pair))


class Gram(Moments):
    """The moments between every point and the anchors, and of every point with itself."""

    matrix: Float[Array, "points anchors"]
    diagonal: PerPoint

    def through(self, pair: PairKernel) -> "Gram":
        # Each pair of anchors is computed once, in a vector that starts with the diagonal.
        points, anchors = self.matrix.shape
        rows, columns = np.tril_indices(points, -1, anchors)
        every = np.arange(points)
        values = pair(
            self.diagonal[np.append(every, rows)],
            self.diagonal[np.append(every, columns)],
            jnp.append(self.diagonal, self.matrix[rows, columns]),
        )
        place = np.zeros((points, anchors), int)
        place[rows, columns] = points + np.arange(len(rows))
        place[:anchors] += place[:anchors].T + np.diag(every[:anchors])
        return Gram(values[place], values[:points])


def gram_of(features: Inputs, anchors: int, width: Scalar | None = None) -> Gram:
    """The moments of features, which may be just one block of `width` neurons."""
    count = features.shape[1] if width is None else width
    matrix = dot(features, features[:anchors].T) / count
    if anchors == len(features) <= features.shape[1]:
        return Gram(matrix, jnp.diag(matrix))
    # With few features the diagonal may be all that is used, so it must not need the matrix.
    return Gram(matrix, jnp.sum(features**2, axis=1) / count)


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
