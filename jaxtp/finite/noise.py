"""Standard normal noise for the neurons of wide layers."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array
from jaxtp.model.special import horner

_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(10)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(11)]


def normal_block(key: Array, rows: int, columns: int, dtype: np.dtype) -> Array:
    """A standard normal matrix with an even number of columns.

    In float64 this is Box–Muller on two 32-bit uniforms, at half the cost of
    `jax.random.normal` on a CPU. It omits radii beyond 6.7, which have probability 1e-10.
    """
    if dtype != np.float64 or not rows:
        return jax.random.normal(key, (rows, columns), dtype)
    bits = jax.random.bits(key, (rows, columns // 2), np.uint64)
    u, v = (((b & 0xFFFFFFFF).astype(dtype) + 0.5) * 2.0**-32 for b in (bits >> 32, bits))
    half = math.pi * (v - 0.5)
    sine, cosine = half * horner(_SINE, half * half), horner(_COSINE, half * half)
    radius = jnp.sqrt(-2 * jnp.log(u))
    return jnp.hstack([radius * (1 - 2 * sine * sine), radius * 2 * sine * cosine])
