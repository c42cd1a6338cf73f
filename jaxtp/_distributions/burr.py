"""A distribution that NumPyro lacks. Import this module on first use, since it loads NumPyro."""

import jax
import jax.numpy as jnp
import numpyro

from jaxtp._core.types import Array, Key, Shape

constraints = numpyro.distributions.constraints


class BurrXII(numpyro.distributions.Distribution):
    """The law with P(X > x) = (1 + (x / scale)^c)^(−k)."""

    arg_constraints = dict.fromkeys(["c", "k", "scale"], constraints.positive)
    support = constraints.positive

    def __init__(self, c: float, k: float, scale: float = 1.0) -> None:
        self.c, self.k, self.scale = c, k, scale
        super().__init__()

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:  # type: ignore[override]
        return self.scale * jnp.expm1(jax.random.exponential(key, sample_shape) / self.k) ** (
            1 / self.c
        )

    def log_prob(self, value: Array) -> Array:  # type: ignore[override]
        log_power = self.c * jnp.log(value / self.scale)
        constant = jnp.log(self.c * self.k)
        return constant + log_power - jnp.log(value) - (self.k + 1) * jax.nn.softplus(log_power)
