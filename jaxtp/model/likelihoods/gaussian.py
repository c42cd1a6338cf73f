"""Gaussian noise."""

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp

from jaxtp._core.types import Array, Scalar, Targets
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.priors.base import ScalePrior

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class Gaussian(Likelihood):
    """y is f plus normal noise, whose variance the prior gives as `noise_ratio` or `noise_var`."""

    def noise_ratio(self, prior: ScalePrior) -> Scalar:
        return prior.noise_ratio

    def log_prob(self, prior: ScalePrior, y: Targets, g: Targets, log_sigma2: Scalar) -> Scalar:
        noise = self.noise_ratio(prior)
        misfit = y * jnp.exp(-log_sigma2 / 2) - g
        log_noise = jnp.log(2 * math.pi * noise) + log_sigma2
        return -0.5 * (jnp.sum(misfit**2) / noise + y.size * log_noise)

    def to_numpyro(self, prior: ScalePrior, f: Array, sigma2: Scalar) -> "Distribution":
        import numpyro

        return numpyro.distributions.Normal(f, jnp.sqrt(self.noise_ratio(prior) * sigma2))
