"""What a standard law is, and the normal one."""

import abc
import math
from typing import TYPE_CHECKING, TypeVar

import equinox as eqx
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from jaxtp._core.display import with_numbers
from jaxtp._core.precision import float_dtype, on_host, to_host
from jaxtp._core.types import Array, Key, Shape

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

Result = TypeVar("Result", bound=Array)


class RadialDensity(eqx.Module):
    """A standard law's density in some number of dimensions."""

    @abc.abstractmethod
    def log_kernel(self, square: Array) -> Array:
        """The log density at a point with this squared norm, up to a constant."""


class _NormalDensity(RadialDensity):
    def log_kernel(self, square: Array) -> Array:
        return -square / 2


class _AnyDensity(RadialDensity):
    law: "StandardLaw"
    dim: int = eqx.field(static=True)

    def log_kernel(self, square: Array) -> Array:
        return self.law.log_prob(square, self.dim)


class StandardLaw(eqx.Module):
    """A spherical law with unit scale: a standard normal vector times a random radius.

    Its functions answer in NumPy when the law and the argument are both NumPy's, and otherwise
    in JAX, where they can be traced and differentiated.

    Attributes:
        df: Moments exist up to, but not at, this order. It is for users, and for messages.
    """

    if TYPE_CHECKING:  # A type checker lets a field or a constant override only a property.

        @property
        def df(self) -> Array | float: ...

    else:
        df: eqx.AbstractVar[Array | float]

    def __repr__(self) -> str:
        return with_numbers(self)

    @property
    @abc.abstractmethod
    def mean(self) -> Array | float:
        """Zero, or NaN if there is no mean."""

    @property
    @abc.abstractmethod
    def variance(self) -> Array | float:
        """The variance of one coordinate."""

    @abc.abstractmethod
    def log_prob(self, square: Array, dim: int = 1) -> Array:
        """The log density in `dim` dimensions at a point with this squared norm."""

    @abc.abstractmethod
    def cdf(self, z: Array) -> Array:
        """The distribution function of one coordinate."""

    @abc.abstractmethod
    def quantile(self, q: Array) -> Array:
        """The inverse of `cdf`."""

    @abc.abstractmethod
    def sample_radius(self, key: Key, shape: Shape, dtype: np.dtype) -> Array:
        """The factor that turns a standard normal vector into a draw of this law."""

    @abc.abstractmethod
    def to_numpyro(self, loc: Array, lower: Array) -> "Distribution":
        """The law of `loc + lower @ t` in NumPyro."""

    def tabulated(self) -> "StandardLaw":
        """The same law on the host, in a form that answers quickly in NumPy."""
        return to_host(self)

    def in_dimensions(self, dim: int) -> RadialDensity:
        """Its density in this many dimensions, in a form that is quick under `jit`."""
        return _AnyDensity(self, dim)

    def checked(self, result: Result, argument: Array | float = 0.0) -> Result:
        """A function's result, unless that can be seen to have failed."""
        return result

    def sample(self, key: Key, count: int, shape: Shape, dtype: np.dtype) -> Array:
        """`count` draws of this shape, each with a radius of its own."""
        normal_key, radius_key = jax.random.split(key)
        radius = self.sample_radius(radius_key, (count,), dtype).reshape(count, *[1] * len(shape))
        return radius * jax.random.normal(normal_key, (count, *shape), dtype)

    def sample_on_host(self, random: np.random.Generator, count: int, shape: Shape) -> np.ndarray:
        """The same in NumPy."""
        radius = self._host_radius(random, count).reshape(count, *[1] * len(shape))
        return radius * random.standard_normal((count, *shape))

    def _host_radius(self, random: np.random.Generator, count: int) -> np.ndarray:
        """A law overrides this only to save the compilation of `sample_radius`."""
        key = jax.random.key(random.integers(2**31))
        return np.asarray(self.sample_radius(key, (count,), float_dtype()), np.float64)


class StandardNormal(StandardLaw):
    """The standard normal law."""

    df = math.inf

    @property
    def mean(self) -> float:
        return 0.0

    @property
    def variance(self) -> float:
        return 1.0

    def log_prob(self, square: Array, dim: int = 1) -> Array:
        return -0.5 * (square + dim * math.log(2 * math.pi))

    def in_dimensions(self, dim: int) -> RadialDensity:
        return _NormalDensity()

    def cdf(self, z: Array) -> Array:
        return scipy.special.ndtr(z) if on_host(z) else jax.scipy.special.ndtr(z)

    def quantile(self, q: Array) -> Array:
        return scipy.special.ndtri(q) if on_host(q) else jax.scipy.special.ndtri(q)

    def sample_radius(self, key: Key, shape: Shape, dtype: np.dtype) -> Array:
        return jnp.ones(shape, dtype)

    def _host_radius(self, random: np.random.Generator, count: int) -> np.ndarray:
        return np.ones(count)

    def to_numpyro(self, loc: Array, lower: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.MultivariateNormal(loc, scale_tril=lower)
