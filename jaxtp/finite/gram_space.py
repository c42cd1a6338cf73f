"""A layer in Gram space: on a set of points its neurons are root(Σ) times standard noise.

The first points, the *anchors*, are drawn jointly; training points come first among them. Any
further point is drawn from its own law given the anchors. That is all its marginal needs, and
takes no points × points matrix.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array, dot
from jaxtp.model.network import Affine
from jaxtp.model.special import safe_sqrt
from jaxtp.process.gram import cholesky, whiten


class Gram(NamedTuple):
    """Second moments between every point and the anchors, and of every point with itself."""

    matrix: Array
    diagonal: Array


def gram_of(features: Array, anchors: int, width: Array = None) -> Gram:
    """The moments of (points, neurons) features, which may be one block of `width` neurons."""
    width = features.shape[1] if width is None else width
    matrix = dot(features, features[:anchors].T) / width
    joint = anchors == len(features)
    return Gram(matrix, jnp.diag(matrix) if joint else jnp.sum(features**2, axis=1) / width)


def covariance(affine: Affine, moments: Gram) -> Gram:
    """The next layer's Σ."""
    return Gram(*map(affine.covariance, moments))


def relative_jitter(dtype: Any) -> float:
    """What is added to the diagonal of Σ, relative to it: Σ is often singular to rounding."""
    return 1e-10 if dtype == np.float64 else 3e-5


def jitter(diagonal: Array, train: int) -> Array:
    """The jitter at each point. It depends on no test point but that one."""
    typical = jnp.sum(diagonal[:train]) / max(train, 1)
    return relative_jitter(diagonal.dtype) * (diagonal + typical) / 2 + 1e-30


class Root(NamedTuple):
    """Turns noise into neurons: `shared` acts on the anchors' noise, `own` on one more row."""

    shared: Array
    own: Array

    def neurons(self, noise: Array) -> Array:
        """Pre-activations from `noise_rows` rows of noise."""
        anchors = self.shared.shape[1]
        z = dot(self.shared, noise[:anchors])
        # All further points share one row, so no point's result depends on which others there are.
        return z if self.own is None else z + self.own[:, None] * noise[anchors]

    @property
    def noise_rows(self) -> int:
        """How many rows of noise a neuron takes."""
        return self.shared.shape[1] + (self.own is not None)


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
