"""Layer normalisation."""

import jax.numpy as jnp

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Array, Inputs
from jaxtp._numerics.special import safe_rsqrt
from jaxtp.nn.layers.base import AnyMoments, Integration, Layer, Parameters


def _correlation(var1: Array, var2: Array, cov: Array) -> Array:
    return cov * (safe_rsqrt(var1) * safe_rsqrt(var2))


class LayerNorm(Layer):
    """Centres and scales the channels at each position, with no gain and no shift.

    Its input must be Gaussian. Channels that are all equal become zero.
    """

    needs_gaussian = True
    ties = True
    normalises = True

    def check_width(self, width: int) -> None:
        if width == 1:
            raise JaxtpError("one channel alone is always made zero. Use a width of 2 or more.")

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        centred = features - features.mean(axis=-1, keepdims=True)
        return centred * safe_rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True))

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        return moments.through(_correlation)
