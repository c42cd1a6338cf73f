"""The standard Student-t law. JAX has no t distribution function or quantile, so they are here."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.scipy import special

from jaxtp._core.precision import namespace, on_host
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Key, Shape
from jaxtp._numerics.root_search import Trial, find_root
from jaxtp._numerics.special import log_gamma_ratio
from jaxtp.model.laws.standard import RadialDensity, StandardLaw

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


@usual_promotion()
def _t_log_prob(df: Array, square: Array, dim: int) -> Array:
    xp = namespace(df, square)
    if on_host(df, square):
        ratio = math.lgamma(dim / 2) - scipy.special.betaln(df / 2, dim / 2)
    else:
        ratio = log_gamma_ratio(df / 2, dim / 2)
    return ratio - dim / 2 * xp.log(df * math.pi) - (df + dim) / 2 * xp.log1p(square / df)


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


@usual_promotion()
def _t_cdf_df_slope(df: Array, z: Array) -> Array:
    # betainc has no derivative in its shape parameters: take a fourth-order difference.
    df, z = jnp.broadcast_arrays(df, z)
    step = df * float(jnp.finfo(z.dtype).eps) ** 0.2
    offsets = jnp.array([-2, -1, 1, 2], z.dtype)
    sign = jnp.where(z < 0, -jnp.ones_like(z), 1)
    # Through `_t_cdf`, whose own derivatives then give those of higher order.
    shifted = df[..., None] + step[..., None] * offsets
    tails = _t_cdf(*jnp.broadcast_arrays(shifted, (-sign * z)[..., None]))
    return -sign * (tails * jnp.array([1, -8, 8, -1], z.dtype)).sum(-1) / (12 * step)


_t_cdf.defjvps(
    lambda tangent, _, df, z: tangent * _t_cdf_df_slope(df, z),
    lambda tangent, _, df, z: tangent * jnp.exp(_t_log_prob(df, z * z, 1)),
)


@jax.custom_jvp
def _t_quantile(df: Array, q: Array) -> Array:
    df, q = jnp.broadcast_arrays(df, q)
    tail = jnp.minimum(q, 1 - q)

    def attempt(place: Array) -> Trial:
        return Trial(_t_tail(df, jnp.sinh(place)) - tail)

    info = jnp.finfo(q.dtype)
    bracket = 0.0, math.log(info.max) / 2
    size = jnp.sinh(find_root(attempt, jnp.ones_like(q), bracket, most_steps=info.nmant + 16))
    return jnp.sign(q - 0.5) * jnp.where(tail == 0, jnp.inf, size)


_t_quantile.defjvps(
    lambda tangent, z, df, q: (
        -tangent * _t_cdf_df_slope(df, z) / jnp.exp(_t_log_prob(df, z * z, 1))
    ),
    lambda tangent, z, df, q: tangent / jnp.exp(_t_log_prob(df, z * z, 1)),
)


class _TDensity(RadialDensity):
    df: Array
    dim: Array  # An array, so that one program serves every number of dimensions.

    def log_kernel(self, square: Array) -> Array:
        return -(self.df + self.dim) / 2 * jnp.log1p(square / self.df)


class StandardT(StandardLaw):
    """The spherical Student-t law with unit scale."""

    df: Array

    @property
    def mean(self) -> Array:
        """Zero, or NaN where df ≤ 1 and there is no mean."""
        return namespace(self.df).where(self.df > 1, 0 * self.df, np.nan)

    @property
    def variance(self) -> Array:
        """df / (df − 2); infinite for 1 < df ≤ 2, and NaN below."""
        xp = namespace(self.df)
        ratio = self.df / xp.where(self.df > 2, self.df - 2, 1)
        return xp.where(self.df > 2, ratio, self.mean + np.inf)

    def log_prob(self, square: Array, dim: int = 1) -> Array:
        return _t_log_prob(self.df, square, dim)

    def in_dimensions(self, dim: int) -> RadialDensity:
        return _TDensity(self.df, np.array(float(dim)))

    def cdf(self, z: Array) -> Array:
        return scipy.special.stdtr(self.df, z) if on_host(self.df, z) else _t_cdf(self.df, z)

    def quantile(self, q: Array) -> Array:
        if not on_host(self.df, q):
            return _t_quantile(self.df, q)
        # Some versions of SciPy give NaN, or the wrong sign, at the two ends.
        return np.select([q == 0, q == 1], [-np.inf, np.inf], scipy.special.stdtrit(self.df, q))

    def sample_radius(self, key: Key, shape: Shape, dtype: np.dtype) -> Array:
        half = jnp.asarray(self.df / 2, dtype)
        return jnp.exp(0.5 * (jnp.log(half) - jax.random.loggamma(key, half, shape, dtype)))

    def _host_radius(self, random: np.random.Generator, count: int) -> np.ndarray:
        return np.sqrt(float(self.df) / random.chisquare(float(self.df), count))

    def to_numpyro(self, loc: Array, lower: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.MultivariateStudentT(self.df, loc, lower)
