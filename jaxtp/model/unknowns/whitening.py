"""A map from standard normal latents to the unknowns, about as their posterior lies in the limit.

It only whitens: each latent's log weight gives the unknowns the law of their prior.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Scalar
from jaxtp.model.unknowns.unknowns import Scores, Unknowns, Values

_BEND = 0.3


class Chosen(NamedTuple):
    """The values that a latent gives, and its log weight."""

    values: Values
    log_weight: Scalar


class Whitening(eqx.Module):
    """The scores are `centre`, plus a step of about `widths` along each of the orthogonal `axes`.

    Along an axis that is narrower than the prior the map bends outwards, which keeps the weights
    bounded. `tail_order` is that from which f may have no moments.
    """

    unknowns: Unknowns
    centre: Scores
    axes: Float[Array, "unknowns unknowns"]
    widths: Scores
    tail_order: Scalar

    @property
    def _bends(self) -> Scores:
        return _BEND * jnp.sqrt(jnp.maximum(1 - self.widths**2, 1e-4))

    def scores(self, latent: Scores) -> Scores:
        """Those of a latent."""
        steps = self.widths * jnp.sinh(self._bends * latent) / self._bends
        return self.centre + dot(self.axes, steps)

    def latent(self, scores: Scores) -> Scores:
        """The inverse of `scores`."""
        steps = dot(scores - self.centre, self.axes)
        return jnp.arcsinh(self._bends * steps / self.widths) / self._bends

    def at(self, latent: Scores) -> Chosen:
        """What a latent gives."""
        found = self.unknowns.at(self.scores(latent))
        log_slopes = jnp.log(self.widths * jnp.cosh(self._bends * latent))
        log_normal = -(latent**2 + math.log(2 * math.pi)) / 2
        return Chosen(found.values, jnp.sum(found.log_densities + log_slopes - log_normal))
