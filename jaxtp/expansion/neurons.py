"""Weighted neurons of one layer of the limit, with more of those that the data respond to.

Most of the noise in the 1/n term comes from the few neurons whose activations line up with α. So
many candidates are drawn, along the longest axes of Σ alone, which is cheap. They are resampled by
that alignment, and only the chosen ones get their other coordinates. Weights undo the choice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.special import ndtr
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Scalar, Shape
from jaxtp._numerics.special import reciprocal
from jaxtp.nn.activations import Activation, roughly

LEADING_AXES = 32
_ROUNDS = 4
_RANK_STEP = 256  # Ranks are rounded up, so that the layers can share a compilation.


class Neurons(NamedTuple):
    """Activations, whose weighted means are unbiased for a neuron's expectations."""

    values: Float[Array, "points neurons"]
    weights: Float[Array, " neurons"]


class NeuronLaw(eqx.Module):
    """φ(z) for z ~ N(0, Σ). The columns of `leading` and `others` together are a root of Σ."""

    activation: Activation = eqx.field(static=True)
    leading: Float[Array, "points leading"]
    others: Float[Array, "points others"]

    def noise_shapes(self, count: int, candidates: int) -> list[Shape]:
        """Those of the standard normal noise for `count` neurons, each from so many candidates."""
        return [(self.leading.shape[1], count * candidates), (self.others.shape[1], count), ()]

    def draw(self, noise: Sequence[Array], alpha: Float[Array, "points outputs"]) -> Neurons:
        """The neurons that this noise gives."""
        leading, others, offset = noise
        count = others.shape[1]
        weights: Array = jnp.ones(count, leading.dtype)
        if leading.shape[1] > count:
            alignments = dot(alpha.T, roughly(self.activation)(dot(self.leading, leading)))
            chosen, weights = _choose(jnp.sum(alignments**2, axis=0), count, ndtr(offset))
            leading = leading[:, chosen]
        z = dot(self.leading, leading) + dot(self.others, others)
        return Neurons(self.activation(z), weights)


def _choose(
    squares: Float[Array, " candidates"], count: int, offset: Scalar
) -> tuple[Array, Array]:
    """Systematic resampling by about the cube of the alignment, and the weights that undo it."""
    typical = squares.mean()
    # The one keeps every weight bounded, where the alignment is a poor guide.
    relative = 1 + squares / jnp.where(typical > 0, typical, 1)
    score = relative * jnp.sqrt(relative)
    edges = jnp.cumsum(score)
    levels = (jnp.arange(count) + offset) / count * edges[-1]
    chosen = jnp.searchsorted(edges, levels).clip(max=len(score) - 1)
    return chosen, score.mean() / score[chosen]


def _root(sigma: np.ndarray) -> np.ndarray:
    """One with about as many columns as Σ has directions, the most telling first."""
    scales = np.sqrt(sigma.diagonal())
    inverse = reciprocal(scales)
    # Of the correlations, so that a point with a small variance keeps its digits.
    correlations = sigma * inverse[:, None]
    correlations *= inverse
    lower, order, rank, _ = scipy.linalg.lapack.dpstrf(correlations.T, lower=True, overwrite_a=True)
    root = np.zeros((len(sigma), min(rank + -rank % _RANK_STEP, len(sigma))))
    root[order - 1, :rank] = np.tril(lower[:, :rank])
    root *= scales[:, None]
    return root


def neuron_law(activation: Activation, sigma: np.ndarray) -> NeuronLaw:
    """The law of a neuron whose pre-activations have this covariance, which may be singular."""
    root = _root(sigma)
    if root.shape[1] <= LEADING_AXES:
        return NeuronLaw(activation, root, root[:, :0])
    # The law is exact for any orthonormal axes. A few rounds turn them towards the longest.
    axes = np.eye(root.shape[1], LEADING_AXES)
    for _ in range(_ROUNDS):
        axes, _ = np.linalg.qr(root.T @ (root @ axes))
    leading = root @ axes
    root -= leading @ axes.T
    return NeuronLaw(activation, leading, root)
