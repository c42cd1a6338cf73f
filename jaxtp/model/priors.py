"""Laws of σ², the variance shared by the readout and the noise.

Each class is both a prior and a posterior, and holds all that is particular to its law.
Data enter through `count` values that are N(0, σ²) and the sum of their squares, `quadratic`.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array, select
from jaxtp._runtime.random import log_gamma
from jaxtp.model.checks import as_parameter
from jaxtp.model.half_normal import sample_modified_half_normal
from jaxtp.model.standard_laws import StandardNormal, StandardT, log_gamma_ratio


class InverseGamma(eqx.Module):
    """σ² has density ∝ s^(−a−1) exp(−b/s). The limit is a Student-t process.

    Args:
        a: The shape. The prior process has 2a degrees of freedom.
        b: The scale. The mean of σ² is b / (a − 1).
        noise_ratio: The noise variance is noise_ratio × σ².
    """

    a: Array
    b: Array
    noise_ratio: Array

    def __init__(self, a: Any, b: Any, noise_ratio: Any = 1.0) -> None:
        self.a = as_parameter(a, "a", positive=True)
        self.b = as_parameter(b, "b", positive=True)
        self.noise_ratio = as_parameter(noise_ratio, "noise_ratio")

    @property
    def mean(self) -> Array:
        """E[σ²], which is infinite for a ≤ 1."""
        return select(self.a > 1, self.b / select(self.a > 1, self.a - 1, 1), np.inf)

    @property
    def scale(self) -> Array:
        """σ z, for standard normal z, is √scale times a draw of `standard_law`."""
        return self.b / self.a

    @property
    def standard_law(self) -> StandardT:
        """The law of σ z at unit scale."""
        return StandardT(2 * self.a)

    def updated(self, count: Array, quadratic: Array) -> "InverseGamma":
        """The posterior."""
        values = self.a + count / 2, self.b + quadratic / 2
        return eqx.tree_at(lambda prior: (prior.a, prior.b), self, values)

    def log_marginal(self, count: Array, quadratic: Array) -> Array:
        """The log density of the values, with σ² integrated out."""
        return (
            log_gamma_ratio(self.a, count / 2)
            - (self.a + count / 2) * jnp.log1p(quadratic / (2 * self.b))
            - count / 2 * jnp.log(2 * math.pi * self.b)
        )

    def sample_log(self, key: Array) -> Array:
        """A draw of ln σ²."""
        return jnp.log(self.b) - log_gamma(key, self.a, ())

    def log_prob_log(self, log_sigma2: Array) -> Array:
        """The log density of ln σ²."""
        shifted = jnp.log(self.b) - log_sigma2
        return self.a * shifted - jnp.exp(shifted) - jax.scipy.special.gammaln(self.a)

    def sample_log_given_readout(self, key: Array, y: Array, g: Array) -> Array:
        """A draw of ln σ² given the data `y` and the readout `g` of the whitened weights."""
        power = 2 * self.a + y.size - 1
        b = self.b + jnp.sum(y * y) / (2 * self.noise_ratio)
        c = jnp.sum(y * g) / self.noise_ratio
        return -2 * jnp.log(sample_modified_half_normal(key, power, b, c))

    def numpyro_site(self, name: str) -> Array:
        """σ² as a site of a NumPyro model."""
        import numpyro

        return numpyro.sample(name, numpyro.distributions.InverseGamma(self.a, rate=self.b))


class Fixed(eqx.Module):
    """σ² is known. The limit is a Gaussian process.

    Args:
        variance: σ².
        noise_var: The variance of the noise.
    """

    variance: Array
    noise_var: Array

    def __init__(self, variance: Any, noise_var: Any) -> None:
        self.variance = as_parameter(variance, "variance", positive=True)
        self.noise_var = as_parameter(noise_var, "noise_var")

    @property
    def noise_ratio(self) -> Array:
        """The noise variance over σ²."""
        return self.noise_var / self.variance

    @property
    def mean(self) -> Array:
        """E[σ²]."""
        return self.variance

    @property
    def scale(self) -> Array:
        """σ z, for standard normal z, is √scale times a draw of `standard_law`."""
        return self.variance

    @property
    def standard_law(self) -> StandardNormal:
        """The law of σ z at unit scale."""
        return StandardNormal()

    def updated(self, count: Array, quadratic: Array) -> "Fixed":
        """The posterior, which is the prior."""
        return self

    def log_marginal(self, count: Array, quadratic: Array) -> Array:
        """The log density of the values."""
        return -0.5 * (quadratic / self.variance + count * jnp.log(2 * math.pi * self.variance))

    def sample_log(self, key: Array) -> Array:
        """ln σ²."""
        return jnp.log(self.variance)

    def log_prob_log(self, log_sigma2: Array) -> Array:
        """Zero: σ² is not a random variable."""
        return jnp.zeros_like(log_sigma2)

    def sample_log_given_readout(self, key: Array, y: Array, g: Array) -> Array:
        """ln σ²."""
        return self.sample_log(key)

    def numpyro_site(self, name: str) -> Array:
        """σ² as a site of a NumPyro model."""
        import numpyro

        return numpyro.deterministic(name, jnp.asarray(self.variance))


Prior = InverseGamma | Fixed
PRIORS: dict[str, type[Prior]] = {"inverse_gamma": InverseGamma, "fixed": Fixed}
