"""Targets that are f plus noise."""

import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxtp._core.precision import is_traced
from jaxtp._core.types import Array, PerPoint, Targets
from jaxtp._distributions.uncertain import Setting, as_setting, is_uncertain
from jaxtp._numerics.special import log_gamma_ratio
from jaxtp.model.likelihoods.base import Likelihood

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

    def _count_pinned(self, y: np.ndarray) -> int:
        return y.size


class Gaussian(Noise):
    """y is f plus normal noise, whose variance the prior gives as `noise_ratio` or `noise_var`."""

    def log_prob(self, y: Array, f: Array) -> Array:
        return -0.5 * ((y - f) ** 2 + math.log(2 * math.pi))

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.Normal(f, jnp.sqrt(noise_var))


def _as_df(value: Setting) -> float:
    df = as_setting(value, "df", positive=True)
    return df if is_uncertain(df) or is_traced(df) else float(df)  # type: ignore[return-value]


class StudentT(Noise):
    """y is f plus Student-t noise, whose squared scale is the prior's noise variance.

    Args:
        df: The degrees of freedom. The fewer there are, the less an outlier counts. A NumPyro
            distribution is a prior on them.
    """

    df: float = eqx.field(converter=_as_df)

    def log_prob(self, y: Array, f: Array) -> Array:
        df = jnp.asarray(self.df, jnp.result_type(y, f))
        peak = log_gamma_ratio(df / 2, 0.5) - jnp.log(math.pi * df) / 2
        return peak - (df + 1) / 2 * jnp.log1p((y - f) ** 2 / df)

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.StudentT(self.df, f, jnp.sqrt(noise_var))
