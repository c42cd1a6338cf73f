"""Elementary functions as polynomials.

In float64 on a CPU, XLA calls the C library once per element for `erf` and `arcsin`,
and those calls dominate the samplers and the kernels. Polynomials vectorise, which makes those
jobs well over 20% faster, and agree with the library to 1e-14 or better.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpy.polynomial import chebyshev

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial with these coefficients, the constant first.

    A long one is split into its even and odd parts, which a CPU computes side by side.
    """
    if len(coefficients) > 5:
        square = x * x
        return polynomial(coefficients[::2], square) + x * polynomial(coefficients[1::2], square)
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def safe_sqrt(x: Array) -> Array:
    """The root of a variance. At zero, or below by rounding, it and its derivative are zero."""
    vanishes = x <= 0
    xp = namespace(x)
    return xp.where(vanishes, 0, xp.sqrt(xp.where(vanishes, 1, x)))


def safe_rsqrt(x: Array) -> Array:
    """`1 / sqrt(x)`, and zero where a variance vanishes."""
    vanishes = x <= 0
    return jnp.where(vanishes, 0, 1 / jnp.sqrt(jnp.where(vanishes, 1, x)))


def reciprocal(x: np.ndarray) -> np.ndarray:
    """`1 / x` on the host, and zero where a variance vanishes."""
    return np.divide(1, x, np.zeros(x.shape), where=x > 0)


def log_gamma_ratio(a: Array, shift: Array | float) -> Array:
    """ln Γ(a + shift) − ln Γ(a), without the cancellation of that difference at large `a`."""
    large = (a > 30) & (a + shift > 30)
    low = jnp.where(large, a, 31)
    high = low + shift

    def series(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * x * x)) / (x * x)) / (x * x)) / x

    stirling = (low - 0.5) * jnp.log1p(shift / low) + shift * (jnp.log(high) - 1)
    direct = gammaln(a + shift) - gammaln(a)
    return jnp.where(large, stirling + series(high) - series(low), direct)


def _fit(fn: Callable[[float], float], degree: int) -> list[float]:
    nodes = chebyshev.chebpts1(256)
    return chebyshev.cheb2poly(chebyshev.chebfit(nodes, [fn(u) for u in nodes], degree)).tolist()


@functools.cache
def _erf_coefficients() -> list[float]:
    def ratio(u: float) -> float:
        x = math.sqrt(416 / (9 * u + 17) - 16)
        return math.erf(x) / x

    return _fit(ratio, 24)


@jax.custom_jvp
def erf(x: Array) -> Array:
    """The error function."""
    x = jnp.asarray(x)
    if x.dtype != np.float64:
        return jax.scipy.special.erf(x)
    x = jnp.clip(x, -6, 6)  # erf(6) rounds to one.
    # This map of [0, 6] onto [-1, 1] halves the degree that erf(x) / x needs.
    return x * polynomial(_erf_coefficients(), (416 / 9) / (16 + x * x) - 17 / 9)


erf.defjvps(lambda dx, _, x: dx * (2 / math.sqrt(math.pi)) * jnp.exp(-x * x))


@functools.cache
def _arcsin_coefficients(degree: int) -> list[float]:
    def remainder(u: float) -> float:
        # (arcsin(x) / x - 1) / x² at x² = (u + 1) / 8, by its series, which does not cancel.
        z = (u + 1) / 8
        return sum(math.comb(2 * n, n) / 4**n / (2 * n + 1) * z ** (n - 1) for n in range(1, 30))

    return _fit(remainder, degree)


@jax.custom_jvp
def arcsin(x: Array) -> Array:
    """The arcsine of a correlation, which rounding may have pushed just past ±1."""
    size = jnp.minimum(jnp.abs(x), 1)
    inner = size <= 0.5
    z = jnp.where(inner, size * size, 0.5 - 0.5 * size)
    root = jnp.sqrt(z)
    coefficients = _arcsin_coefficients(11 if z.dtype == np.float64 else 4)
    factor = 1 + z * polynomial(coefficients, 8 * z - 1)
    value = jnp.where(inner, size * factor, math.pi / 2 - 2 * root * factor)
    return jnp.where(x < 0, -value, value)


arcsin.defjvps(lambda dx, _, x: dx * safe_rsqrt((1 - x) * (1 + x)))
