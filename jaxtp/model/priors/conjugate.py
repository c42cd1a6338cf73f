"""The built-in priors on σ²."""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_parameter
from jaxtp._core.options.models import FIXED, INVERSE_GAMMA
from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Key, Scalar, Targets
from jaxtp._distributions.uncertain import Setting, as_setting
from jaxtp._numerics.half_normal import sample_modified_half_normal
from jaxtp._numerics.random import log_gamma_draw
from jaxtp._numerics.special import log_gamma_ratio
from jaxtp.model.laws.standard import StandardNormal
from jaxtp.model.laws.student import StandardT
from jaxtp.model.priors.base import ScalePrior


class InverseGamma(ScalePrior):
    """σ² has density ∝ s^(−a−1) exp(−b/s). The limit is a Student-t process.

    Args:
        a: The shape. The prior process has 2a degrees of freedom.
        b: The scale. The mean of σ² is b / (a − 1).
        noise_ratio: The noise variance is noise_ratio × σ².
    """

    name = "inverse_gamma"
    options = INVERSE_GAMMA

    a: Scalar
    b: Scalar
    noise_ratio: Scalar

    def __init__(self, a: ArrayLike, b: ArrayLike, noise_ratio: Setting = 1.0) -> None:
        self.a = as_parameter(a, "a", positive=True)
        self.b = as_parameter(b, "b", positive=True)
        self.noise_ratio = as_setting(noise_ratio, "noise_ratio")

    @property
    def mean(self) -> Array:
        """E[σ²], which is infinite for a ≤ 1."""
        xp = namespace(self)
        return xp.where(self.a > 1, self.b / xp.where(self.a > 1, self.a - 1, 1), np.inf)

    @property
    def scale(self) -> Array:
        return self.b / self.a

    @property
    def standard_law(self) -> StandardT:
        return StandardT(2 * self.a)

    def updated(self, count: Array | float, quadratic: Array | float) -> Self:
        values = self.a + count / 2, self.b + quadratic / 2
        return eqx.tree_at(lambda prior: (prior.a, prior.b), self, values)

    def log_marginal(self, count: Array | float, quadratic: Array) -> Array:
        return (
            log_gamma_ratio(self.a, count / 2)
            - (self.a + count / 2) * jnp.log1p(quadratic / (2 * self.b))
            - count / 2 * jnp.log(2 * math.pi * self.b)
        )

    def sample_log(self, key: Key) -> Scalar:
        return jnp.log(self.b) - log_gamma_draw(key, self.a)

    def log_prob_log(self, log_sigma2: Scalar) -> Scalar:
        shifted = jnp.log(self.b) - log_sigma2
        return self.a * shifted - jnp.exp(shifted) - jax.scipy.special.gammaln(self.a)

    def move_log_given_readout(
        self, key: Key, log_sigma2: Scalar, y: Targets, g: Targets, noise: Scalar
    ) -> Scalar:
        power = 2 * self.a + y.size - 1
        b = self.b + jnp.sum(y * y) / (2 * noise)
        c = jnp.sum(y * g) / noise
        return -2 * jnp.log(sample_modified_half_normal(key, power, b, c))

    def numpyro_site(self, name: str) -> Scalar:
        import numpyro

        return numpyro.sample(name, numpyro.distributions.InverseGamma(self.a, rate=self.b))


class Fixed(ScalePrior):
    """σ² is known. The limit is a Gaussian process.

    Args:
        variance: σ².
        noise_var: The variance of the noise. Labels and counts need none.

    Either may be a NumPyro distribution, which is a prior on it.
    """

    name = "fixed"
    options = FIXED
    noise_field = "noise_var"

    variance: Scalar
    noise_var: Scalar | None

    def __init__(self, variance: Setting, noise_var: "Setting | None" = None) -> None:
        self.variance = as_setting(variance, "variance", positive=True)
        self.noise_var = None if noise_var is None else as_setting(noise_var, "noise_var")

    @property
    def noise_ratio(self) -> Scalar:
        """The noise variance over σ²."""
        return 0 * self.variance if self.noise_var is None else self.noise_var / self.variance

    @property
    def has_noise(self) -> bool:
        return self.noise_var is not None

    @property
    def mean(self) -> Array:
        """E[σ²]."""
        return self.variance

    @property
    def scale(self) -> Array:
        return self.variance

    @property
    def standard_law(self) -> StandardNormal:
        return StandardNormal()

    def updated(self, count: Array | float, quadratic: Array | float) -> Self:
        return self

    def log_marginal(self, count: Array | float, quadratic: Array) -> Array:
        return -0.5 * (quadratic / self.variance + count * jnp.log(2 * math.pi * self.variance))

    def sample_log(self, key: Key) -> Scalar:
        return jnp.log(self.variance)

    def log_prob_log(self, log_sigma2: Scalar) -> Scalar:
        """Zero: σ² is not a random variable."""
        return jnp.zeros_like(log_sigma2)

    def numpyro_site(self, name: str) -> Scalar:
        import numpyro

        return numpyro.deterministic(name, jnp.asarray(self.variance))


def known_at(prior: ScalePrior, sigma2: Scalar) -> Fixed:
    """The same prior, given that σ² has this value."""
    return Fixed(sigma2, sigma2 * prior.noise_ratio)
