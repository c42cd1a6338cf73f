"""The standard Student-t and normal laws. JAX has no t distribution function or quantile."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxtp._runtime.precision import Array, select
from jaxtp._runtime.random import log_gamma


def log_gamma_ratio(a: Array, shift: Array) -> Array:
    """ln Γ(a + shift) − ln Γ(a), without the cancellation of that difference at large `a`."""
    large = (a > 30) & (a + shift > 30)
    low = jnp.where(large, a, 31)
    high = low + shift

    def series(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * x * x)) / (x * x)) / (x * x)) / x

    stirling = (low - 0.5) * jnp.log1p(shift / low) + shift * (jnp.log(high) - 1)
    direct = special.gammaln(a + shift) - special.gammaln(a)
    return jnp.where(large, stirling + series(high) - series(low), direct)


def _t_log_prob(df: Array, square: Array, dim: int) -> Array:
    constant = log_gamma_ratio(df / 2, dim / 2) - dim / 2 * jnp.log(df * math.pi)
    return constant - (df + dim) / 2 * jnp.log1p(square / df)


def _t_tail(df: Array, size: Array) -> Array:
    """P(t > size) for size ≥ 0."""
    square = size * size
    large = df > (1e4 if jnp.result_type(square, df) == np.float64 else 60)
    small_df = jnp.where(large, 1, df)
    # Of the two forms of the incomplete beta function, take the one that does not cancel.
    centre = square < 1
    beta = special.betainc(
        jnp.where(centre, 0.5, small_df / 2),
        jnp.where(centre, small_df / 2, 0.5),
        jnp.where(centre, square, small_df) / (small_df + square),
    )
    # At large df betainc loses digits, while the error of this normal form falls as df⁻⁴.
    shifted = jnp.where(large, df, 1) - 0.5
    z = jnp.sqrt(shifted * jnp.log1p(square / df))
    normal = special.ndtr(-z * (1 + (z * z + 3) / (48 * shifted**2)))
    return jnp.where(large, normal, jnp.where(centre, 1 - beta, beta) / 2)


@jax.custom_jvp
def _t_cdf(df: Array, z: Array) -> Array:
    tail = _t_tail(df, jnp.abs(z))
    return jnp.where(z > 0, 1 - tail, tail)


def _t_cdf_df_slope(df: Array, z: Array) -> Array:
    # betainc has no derivative in its shape parameters: take a fourth-order difference.
    df, z = jnp.broadcast_arrays(df, z)
    step = df * float(jnp.finfo(z.dtype).eps) ** 0.2
    offsets = jnp.array([-2, -1, 1, 2], z.dtype)
    tails = _t_tail(df[..., None] + step[..., None] * offsets, jnp.abs(z)[..., None])
    return -jnp.sign(z) * (tails * jnp.array([1, -8, 8, -1], z.dtype)).sum(-1) / (12 * step)


_t_cdf.defjvps(
    lambda tangent, _, df, z: tangent * jax.lax.stop_gradient(_t_cdf_df_slope(df, z)),
    lambda tangent, _, df, z: tangent * jnp.exp(_t_log_prob(df, z * z, 1)),
)


@jax.custom_jvp
def _t_quantile(df: Array, q: Array) -> Array:
    df, q = jnp.broadcast_arrays(df, q)
    tail = jnp.minimum(q, 1 - q)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        short = _t_tail(df, jnp.sinh(middle)) > tail
        return jnp.where(short, middle, low), jnp.where(short, high, middle)

    info = jnp.finfo(q.dtype)
    bracket = jnp.zeros_like(q), jnp.full_like(q, math.log(info.max) / 2)
    size = jnp.sinh(jax.lax.fori_loop(0, info.nmant + 14, halve, bracket)[1])
    return jnp.sign(q - 0.5) * jnp.where(tail == 0, jnp.inf, size)


_t_quantile.defjvps(
    lambda tangent, z, df, q: (
        -tangent
        * jax.lax.stop_gradient(_t_cdf_df_slope(df, z) / jnp.exp(_t_log_prob(df, z * z, 1)))
    ),
    lambda tangent, z, df, q: tangent / jnp.exp(_t_log_prob(df, z * z, 1)),
)


class StandardT(eqx.Module):
    """The spherical Student-t law with unit scale."""

    df: Array

    @property
    def mean(self) -> Array:
        """Zero, or NaN where df ≤ 1 and there is no mean."""
        return select(self.df > 1, 0 * self.df, np.nan)

    @property
    def variance(self) -> Array:
        """df / (df − 2); infinite for 1 < df ≤ 2, and NaN below."""
        ratio = self.df / select(self.df > 2, self.df - 2, 1)
        return select(self.df > 2, ratio, self.mean + np.inf)

    def log_prob(self, square: Array, dim: int = 1) -> Array:
        """The log density in `dim` dimensions at a point with this squared norm."""
        return _t_log_prob(self.df, square, dim)

    def cdf(self, z: Array) -> Array:
        """The distribution function in one dimension."""
        return _t_cdf(self.df, z)

    def quantile(self, q: Array) -> Array:
        """Its inverse."""
        return _t_quantile(self.df, q)

    def sample_radius(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        """The factor that turns a standard normal vector into a draw of this law."""
        half = jnp.asarray(self.df / 2, dtype)
        return jnp.exp(0.5 * (jnp.log(half) - log_gamma(key, half, shape)))


class StandardNormal(eqx.Module):
    """The standard normal law, with the interface of `StandardT`."""

    df: ClassVar[float] = math.inf
    mean: ClassVar[float] = 0.0
    variance: ClassVar[float] = 1.0

    def log_prob(self, square: Array, dim: int = 1) -> Array:
        """The log density in `dim` dimensions at a point with this squared norm."""
        return -0.5 * (square + dim * math.log(2 * math.pi))

    def cdf(self, z: Array) -> Array:
        """The distribution function in one dimension."""
        return special.ndtr(z)

    def quantile(self, q: Array) -> Array:
        """Its inverse."""
        return special.ndtri(q)

    def sample_radius(self, key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
        """Ones: a standard normal vector is already a draw."""
        return jnp.ones(shape, dtype)


StandardLaw = StandardT | StandardNormal
