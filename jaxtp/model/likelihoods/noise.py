"""Targets that are f plus noise."""

import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxtp._core.types import Array, PerPoint, Targets
from jaxtp.model.laws.student import StandardT
from jaxtp.model.likelihoods.base import Likelihood, as_setting

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class Noise(Likelihood):
    """y is f plus noise, whose squared scale is the prior's noise variance.

    Your own needs only `log_prob`, for a scale of one.
    """

    _needs_noise = True

    def _of_rows(self, y: Targets, f: Targets, noise_var: Array) -> PerPoint:
        scale = jnp.broadcast_to(jnp.sqrt(noise_var), f.shape)
        return super()._of_rows(y / scale, f / scale, noise_var) - jnp.log(scale).sum(axis=1)

    def _check(self, y: np.ndarray) -> None:
        """Every number is possible."""


class Gaussian(Noise):
    """y is f plus normal noise, whose variance the prior gives as `noise_ratio` or `noise_var`."""

    def log_prob(self, y: Array, f: Array) -> Array:
        return -0.5 * ((y - f) ** 2 + math.log(2 * math.pi))

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.Normal(f, jnp.sqrt(noise_var))


class StudentT(Noise):
    """y is f plus Student-t noise, whose squared scale is the prior's noise variance.

    Args:
        df: The degrees of freedom. The fewer there are, the less an outlier counts.
    """

    df: float = eqx.field(static=True, converter=lambda value: as_setting(value, "df"))

    def log_prob(self, y: Array, f: Array) -> Array:
        peak = float(StandardT(np.array(self.df)).log_prob(np.zeros(())))
        return peak - (self.df + 1) / 2 * jnp.log1p((y - f) ** 2 / self.df)

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.StudentT(self.df, f, jnp.sqrt(noise_var))
