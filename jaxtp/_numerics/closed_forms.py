"""Closed forms of T(var1, var2, cov) = E[φ(u) φ(v)] for a centred Gaussian pair (u, v).

Each is named after its φ. The arguments broadcast, so that work on the variances is done once a
row, not once a pair.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array
from jaxtp._numerics.special import arcsin, safe_rsqrt, safe_sqrt

PairKernel = Callable[[Array, Array, Array], Array]
_ROUNDINGS = 16  # A correlation this few units of rounding below one is taken for one.

# tanh(z) = Σ weight erf(scale z) to 4.4e-9 for every z: a minimax fit with weights summing to one.
TANH_SCALES = (
    0.33706196392535354,
    0.43711451066347196,
    0.5608015430184248,
    0.7189795626979741,
    0.9206147959004902,
    1.1751597486292684,
    1.4984914225142185,
    1.9308215165394382,
)
TANH_WEIGHTS = (
    0.0014620751769548028,
    0.02805590154907661,
    0.13139320083743417,
    0.2742657579836215,
    0.3152996251326558,
    0.19481106706463597,
    0.0514653223671415,
    0.0032470498884795695,
)


def _erf_gain(var: Array, scale: Array | float = 1.0) -> Array:
    return 1 / jnp.sqrt(var + 0.5 / scale**2)


def erf(var1: Array, var2: Array, cov: Array) -> Array:
    return (2 / math.pi) * arcsin(cov * (_erf_gain(var1) * _erf_gain(var2)))


def tanh(var1: Array, var2: Array, cov: Array) -> Array:
    scales = jnp.array(TANH_SCALES, cov.dtype)
    weights = jnp.array(TANH_WEIGHTS, cov.dtype)
    gains1 = _erf_gain(var1, scales.reshape(-1, *[1] * var1.ndim))
    gains2 = _erf_gain(var2, scales.reshape(-1, *[1] * var2.ndim))
    count = len(TANH_SCALES)

    @jax.checkpoint  # A gradient recomputes each of the 64 terms instead of storing it.
    def term(index: Array) -> Array:
        i, j = index // count, index % count
        return weights[i] * weights[j] * arcsin(cov * (gains1[i] * gains2[j]))

    total = jax.lax.fori_loop(0, count**2, lambda i, total: total + term(i), jnp.zeros_like(cov))
    return (2 / math.pi) * total


def sigmoid(var1: Array, var2: Array, cov: Array) -> Array:
    return (1 + tanh(var1 / 4, var2 / 4, cov / 4)) / 4


def correlation(var1: Array, var2: Array, cov: Array) -> Array:
    """The correlation, kept in [−1, 1] against rounding; zero where a variance is."""
    return jnp.clip(cov * (safe_rsqrt(var1) * safe_rsqrt(var2)), -1, 1)


def _relu_parts(var1: Array, var2: Array, cov: Array) -> tuple[Array, Array]:
    """P(u > 0, v > 0), and the sine of the angle between u and v over 2π."""
    rho = correlation(var1, var2, cov)
    return 0.25 + arcsin(rho) / (2 * math.pi), safe_sqrt((1 - rho) * (1 + rho)) / (2 * math.pi)


@jax.custom_jvp
def relu(var1: Array, var2: Array, cov: Array) -> Array:
    quadrant, sine = _relu_parts(var1, var2, cov)
    return cov * quadrant + sine * (safe_sqrt(var1) * safe_sqrt(var2))


@functools.partial(relu.defjvp, symbolic_zeros=True)
@usual_promotion()
def _relu_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # The two terms have infinite slopes at repeated and opposite rows; their sum does not.
    (var1, var2, cov), (dvar1, dvar2, dcov) = primals, tangents
    quadrant, sine = _relu_parts(var1, var2, cov)
    # There the slope would magnify rounding to its square root, so equal rows get theirs exactly.
    is_same = correlation(var1, var2, cov) > 1 - _ROUNDINGS * jnp.finfo(cov.dtype).eps
    quadrant, sine = jnp.where(is_same, 0.5, quadrant), jnp.where(is_same, 0, sine)
    terms = [] if isinstance(dcov, SymbolicZero) else [quadrant * dcov]
    for own, other, change in [(var1, var2, dvar1), (var2, var1, dvar2)]:
        if not isinstance(change, SymbolicZero):
            terms.append(sine * (safe_sqrt(other) * (0.5 * safe_rsqrt(own) * change)))
    return relu(var1, var2, cov), sum(terms, start=jnp.zeros_like(quadrant))


def leaky_relu(slope: float, var1: Array, var2: Array, cov: Array) -> Array:
    return slope * cov + (1 - slope) ** 2 * relu(var1, var2, cov)


def gelu(var1: Array, var2: Array, cov: Array) -> Array:
    product = (1 + var1) * (1 + var2)
    gap = product - cov * cov
    gap = jnp.where(gap < 1, 1, gap)  # It is at least one, but for rounding.
    angle = arcsin(cov * (jax.lax.rsqrt(1 + var1) * jax.lax.rsqrt(1 + var2)))
    rest = (cov * cov + var1 * var2 * gap) / (product * jnp.sqrt(gap))
    return cov / 4 + (cov * angle + rest) / (2 * math.pi)


def sin(var1: Array, var2: Array, cov: Array) -> Array:
    # exp(−(var1 + var2) / 2) sinh(cov), in a form that neither overflows nor cancels.
    sign = jnp.where(cov < 0, -jnp.ones_like(cov), 1)
    size = sign * cov
    return -0.5 * sign * jnp.exp(size - (var1 + var2) / 2) * jnp.expm1(-2 * size)


def identity(var1: Array, var2: Array, cov: Array) -> Array:
    return cov
