"""A law of f for NumPyro. Import this module on first use, since it loads NumPyro."""

import math

import jax.numpy as jnp
import numpyro
from jax.scipy.linalg import solve_triangular

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Key, Shape
from jaxtp.model.laws.standard import StandardLaw

constraints = numpyro.distributions.constraints


class Elliptical(numpyro.distributions.Distribution):
    """The law of `loc + scale_tril @ t`, for t from a standard law."""

    pytree_data_fields = ("law", "loc", "scale_tril")
    support = constraints.real_vector

    def __init__(self, law: StandardLaw, loc: Array, scale_tril: Array) -> None:
        self.law, self.loc, self.scale_tril = law, loc, scale_tril
        super().__init__(event_shape=loc.shape)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:  # type: ignore[override]
        count = math.prod(sample_shape)
        standard = self.law.sample(key, count, self.loc.shape, self.loc.dtype)
        return (self.loc + dot(standard, self.scale_tril.T)).reshape(*sample_shape, len(self.loc))

    def log_prob(self, value: Array) -> Array:  # type: ignore[override]
        residuals = (value - self.loc).reshape(-1, len(self.loc))
        square = jnp.sum(solve_triangular(self.scale_tril, residuals.T, lower=True) ** 2, axis=0)
        log_det = jnp.log(jnp.diag(self.scale_tril)).sum()
        return (self.law.log_prob(square, len(self.loc)) - log_det).reshape(value.shape[:-1])

    @property
    def mean(self) -> Array:
        return self.loc + self.law.mean

    @property
    def variance(self) -> Array:
        return self.law.variance * jnp.sum(self.scale_tril**2, axis=1)
