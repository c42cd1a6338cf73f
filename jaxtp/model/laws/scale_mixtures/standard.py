"""The standard law of a normal vector times σ, for any law of σ²."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtri

from jaxtp._core.errors import NumericalError
from jaxtp._core.precision import driver_precision, is_traced, namespace, to_host
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Key, Scalar, Shape
from jaxtp._numerics.line_integral import PerNode, reach_of
from jaxtp._numerics.root_search import Trial, find_root
from jaxtp.model.laws.scale_mixtures.atoms import Atoms, TabulatedLaw
from jaxtp.model.laws.scale_mixtures.shapes import ShapeGrid, shapes_around
from jaxtp.model.laws.scale_mixtures.variance import (
    NOT_CONVERGED,
    VarianceLaw,
    elementwise,
    likelihood,
)
from jaxtp.model.laws.standard import Result, StandardLaw

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

_ATOMS_DEPTH = 100.0  # Deep enough for the density of an outlier.


class Given(NamedTuple):
    """The data, their log density, and the posterior mean of ln σ², which sets the unit."""

    num_values: Array
    quadratic: Array
    log_marginal: Array
    log_scale: Array


def _log_tail(prior: VarianceLaw, given: Given, size: Scalar) -> Scalar:
    """ln P(z > size)."""
    of_data = likelihood(given.num_values, given.quadratic)

    def factor(log_sigma2: PerNode) -> PerNode:
        z = size * jnp.exp((given.log_scale - log_sigma2) / 2)
        return of_data(log_sigma2) + log_ndtr(-z)

    return prior.rule(factor, size.dtype).log_integral - given.log_marginal


def _size_with_tail(prior: VarianceLaw, given: Given, tail: Scalar) -> Scalar:
    """The inverse of that, by Newton's method on asinh(size), kept inside a bracket."""
    eps = float(jnp.finfo(tail.dtype).eps)

    def miss(place: Scalar) -> Scalar:
        return _log_tail(prior, given, jnp.sinh(place)) - jnp.log(tail)

    def solve(miss: Callable[[Scalar], Scalar], start: Scalar) -> Scalar:
        def attempt(place: Scalar) -> Trial:
            value, slope = jax.jvp(miss, (place,), (jnp.ones_like(place),))
            ahead = jnp.minimum(place - value / slope, 2 * place + 2)
            return Trial(value, jnp.where(jnp.abs(value) < 10 * eps, place, ahead))

        bracket = 0.0, reach_of(tail.dtype)
        return find_root(attempt, start, bracket, lambda place: eps**0.6 * place)

    start = jnp.arcsinh(-ndtri(jax.lax.stop_gradient(tail)))
    place = jax.lax.custom_root(miss, start, solve, lambda g, y: y / g(jnp.ones_like(y)))
    return jnp.sinh(place)


@jax.jit
@usual_promotion()
def _log_prob(law: "StandardMixture", square: Array, dim: int) -> Array:
    given = law.given
    quadratic = given.quadratic + jnp.exp(given.log_scale) * square
    is_far = jnp.isinf(quadratic)
    joint = law.prior.log_marginal(given.num_values + dim, jnp.where(is_far, 1, quadratic))
    # Where σ is often tiny, the integral diverges at the very centre.
    joint = jnp.where(jnp.isnan(joint) & (quadratic == 0), jnp.inf, joint)
    return jnp.where(is_far, -jnp.inf, joint - given.log_marginal + dim / 2 * given.log_scale)


@jax.jit
@usual_promotion()
def _cdf(law: "StandardMixture", z: Array) -> Array:
    def log_tail(size: Scalar, *given: Scalar) -> Scalar:
        return _log_tail(law.prior, Given(*given), size)

    size = jnp.where(jnp.isinf(z), 1, jnp.where(z > 0, z, -z))
    tail = jnp.where(jnp.isinf(z), 0, jnp.exp(elementwise(log_tail, size, *law.given)))
    return jnp.where(z > 0, 1 - tail, tail)


@jax.jit
@usual_promotion()
def _quantile(law: "StandardMixture", q: Array) -> Array:
    def size_of(tail: Scalar, *given: Scalar) -> Scalar:
        return _size_with_tail(law.prior, Given(*given), tail)

    tail = jnp.where(q > 0.5, 1 - q, q)
    size = elementwise(size_of, jnp.where(tail == 0, 0.25, tail), *law.given)
    size -= jax.lax.stop_gradient(jnp.where(tail == 0.5, size, 0))  # The median is exactly zero.
    size = jnp.where(tail == 0, jnp.inf, size)
    return jnp.where(q > 0.5, size, -size)


@jax.jit
def _atoms(prior: VarianceLaw, count: Scalar, quadratic: Scalar) -> tuple[Atoms, Scalar, Scalar]:
    """The nodes and the weights of σ² in its unit, the degrees of freedom, and the variance."""
    rule = prior.rule(likelihood(count, quadratic), quadratic.dtype, _ATOMS_DEPTH)
    log_sigma2, weights = prior.log_sigma2(rule.nodes), rule.weights
    log_scale = jnp.sum(weights * log_sigma2)
    df = prior.tail_order(quadratic.dtype) + count
    fewer = prior.log_marginal(jnp.where(df > 2, count - 2, count), quadratic)
    variance = _second_moment(fewer, rule.log_integral, log_scale)
    variance = jnp.where(df > 2, variance, jnp.where(df > 1, jnp.inf, jnp.nan))
    return Atoms(log_sigma2 - log_scale, weights), df, variance


def _second_moment(fewer: Array, own: Array, log_scale: Array) -> Array:
    """E[σ²] in its unit, from the log densities of two values fewer and of the values."""
    return jnp.exp(fewer - own - log_scale) / (2 * math.pi)


def _tabulated(prior: VarianceLaw, count: float, quadratic: float) -> tuple[Atoms, float, float]:
    with driver_precision() as dtype:
        atoms, df, variance = to_host(
            _atoms(prior, np.array(count, dtype), np.array(quadratic, dtype))
        )
    if np.isnan(atoms.weights).any() or (df > 2 and np.isnan(variance)):
        raise NumericalError(NOT_CONVERGED)
    return Atoms(*(np.asarray(each, np.float64) for each in atoms)), float(df), float(variance)


def shape_grid(prior: VarianceLaw, count: float, base: float, low: float, high: float) -> ShapeGrid:
    """The laws given `count` values, at shapes that span `low` to `high`."""
    shapes = shapes_around(base, low, high)
    atoms, _, variances = zip(
        *(_tabulated(prior, count, math.exp(shape)) for shape in shapes), strict=True
    )
    return ShapeGrid(
        shapes, Atoms(*map(np.array, zip(*atoms, strict=True))), np.array(variances), base
    )


class StandardMixture(StandardLaw):
    """σ z over the geometric mean of σ. Each value of each function is an integral of its own.

    The data in `given` may be arrays, as they are when each row is left out in turn.
    """

    prior: VarianceLaw
    given: Given
    df: Array
    second_moment: Array

    @classmethod
    def of(cls, prior: VarianceLaw, count: Array | float, quadratic: Array) -> "StandardMixture":
        """The law given `count` values whose squares sum to `quadratic`."""
        return _standard_mixture(prior, count, quadratic)

    def __repr__(self) -> str:
        return f"<a scale mixture of normals, from {type(self.prior.distribution).__name__}>"

    @property
    def mean(self) -> Array:
        return namespace(self.df).where(self.df > 1, 0 * self.given.log_scale, np.nan)

    @property
    def variance(self) -> Array:
        self.checked(self.second_moment)
        return namespace(self.df).where(self.df > 2, self.second_moment, self.mean + np.inf)

    def log_prob(self, square: Array, dim: int = 1) -> Array:
        return self.checked(_log_prob(self, square, dim), square)

    def cdf(self, z: Array) -> Array:
        return self.checked(_cdf(self, z), z)

    def quantile(self, q: Array) -> Array:
        return self.checked(_quantile(self, q), q)

    def checked(self, result: Result, argument: Array | float = 0.0) -> Result:
        if is_traced(result, argument):
            return result
        if (np.isnan(np.asarray(result)) & ~np.isnan(np.asarray(argument))).any():
            raise NumericalError(NOT_CONVERGED)
        return result

    def sample_radius(self, key: Key, shape: Shape, dtype: np.dtype) -> Array:
        given = Given(*(jnp.asarray(each, dtype) for each in self.given))
        rule = self.prior.rule(likelihood(given.num_values, given.quadratic), dtype)
        levels = jax.random.uniform(key, (math.prod(shape),), dtype)
        log_sigma2 = self.prior.log_sigma2(jax.lax.map(rule.quantile, levels, batch_size=1024))
        return jnp.exp((log_sigma2 - given.log_scale) / 2).reshape(shape)

    def to_numpyro(self, loc: Array, lower: Array) -> "Distribution":
        from jaxtp.model.laws.numpyro_laws import Elliptical

        return Elliptical(self, loc, lower)

    def tabulated(self) -> TabulatedLaw:
        count, quadratic = float(self.given.num_values), float(self.given.quadratic)
        return TabulatedLaw(*_tabulated(to_host(self.prior), count, quadratic))


@jax.jit
@usual_promotion()
def _standard_mixture(prior: VarianceLaw, count: Array, quadratic: Array) -> StandardMixture:
    dtype = jnp.result_type(float, quadratic)
    # Leaving out a row can round the rest below zero.
    count, quadratic = jnp.asarray(count, dtype), jnp.maximum(jnp.asarray(quadratic, dtype), 0)
    df = prior.tail_order(dtype) + count
    counts = jnp.stack(jnp.broadcast_arrays(count, jnp.where(df > 2, count - 2, count), quadratic))
    own, fewer = prior.log_marginal(counts[:2], quadratic)
    log_scale = prior.log_scale(count, quadratic)
    second_moment = _second_moment(fewer, own, log_scale)
    return StandardMixture(prior, Given(count, quadratic, own, log_scale), df, second_moment)
