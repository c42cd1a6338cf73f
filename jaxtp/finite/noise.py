"""Standard normal noise for the neurons of wide layers."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array
from jaxtp._runtime.random import random_bits
from jaxtp.model.special import horner, log_of_uniform

_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(10)]


def normal_block(key: Array, rows: int, columns: int, dtype: np.dtype) -> Array:
    """A standard normal matrix.

    In float64 this is Box–Muller on two 32-bit uniforms, in one vectorised pass, and on a CPU
    several times faster than `jax.random.normal`. It omits radii beyond 6.7, which have
    probability 1e-10.
    """
    if dtype != np.float64 or not rows:
        return jax.random.normal(key, (rows, columns), dtype)
    bits = random_bits(key, (rows, columns))
    u, v = (((b & 0xFFFFFFFF).astype(dtype) + 0.5) * 2.0**-32 for b in (bits >> 32, bits))
    angle = math.pi * (v - 0.5)
    return jnp.sqrt(-2 * log_of_uniform(u)) * angle * horner(_SINE, angle * angle)
