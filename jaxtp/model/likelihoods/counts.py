"""Targets that are counts."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxtp._core.types import Array
from jaxtp.model.likelihoods.base import Likelihood, refuse_rows

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class Poisson(Likelihood):
    """Counts with the rate exp(f)."""

    def log_prob(self, y: Array, f: Array) -> Array:
        return y * f - jnp.exp(f) - gammaln(y + 1.0)

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.Poisson(jnp.exp(f))

    def _check(self, y: np.ndarray) -> None:
        refuse_rows((y < 0) | (y % 1 != 0), y, "Poisson counts are whole numbers from 0 up")

    def _count_pinned(self, y: np.ndarray) -> int:
        return int(np.count_nonzero(y))
