"""The law of σ² under any prior, given normal values, as an integrand on the real line."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.devices import on_accelerator
from jaxtp._core.precision import cast
from jaxtp._core.types import Array, Scalar
from jaxtp._numerics.line_integral import DEPTH, LineRule, PerNode, reach_of, rule_for, tolerance_of

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

# The logarithm of a factor on the prior, as a function of ln σ².
Factor = Callable[[PerNode], PerNode]
NOT_CONVERGED = (
    "The integral over σ² has not converged. If every target is zero, or a very vague prior has no "
    "data, σ² has mass beyond 10^±130 (10^±17 in float32): give a tighter prior. If the density "
    "has a kink or narrow modes, raise num_nodes in ScaleMixture. If it is infinite at an end "
    "above zero, rounding loses the mass there: use float64, or a milder density."
)
_AT_ONCE = 4096
_NEAR_END = 1000  # In units of rounding.
_MARGIN = 10  # On the change of a density within one such unit of an end.


class _Point(NamedTuple):
    """A value of the distribution, ln σ² there, and the logarithm of the value's slope in v."""

    value: PerNode
    log_sigma2: PerNode
    log_slope: PerNode


class VarianceLaw(eqx.Module):
    """A prior on σ², whose support is mapped onto the line so that integrands are smooth.

    Attributes:
        distribution: The law of σ², or of σ.
        power: That to which its values are raised to give σ².
        is_bounded: Whether its support has an upper end.
        num_nodes: The nodes of each integral.
    """

    distribution: "Distribution"
    power: int = eqx.field(static=True)
    is_bounded: bool = eqx.field(static=True)
    num_nodes: int = eqx.field(static=True)

    def in_dtype(self, dtype: np.dtype) -> "VarianceLaw":
        """The same with its parameters in this precision."""
        return dataclasses.replace(self, distribution=cast(self.distribution, dtype))

    def _point(self, v: PerNode) -> _Point:
        support = self.distribution.support
        low, eps = jnp.asarray(support.lower_bound, v.dtype), jnp.finfo(v.dtype).eps
        if self.is_bounded:
            high = jnp.asarray(support.upper_bound, v.dtype)
            value = jnp.minimum(low + (high - low) * jax.nn.sigmoid(v), high * (1 - eps))
            log_slope = jnp.log(high - low) - jax.nn.softplus(v) - jax.nn.softplus(-v)
        else:
            value, log_slope = low + jnp.exp(v), jnp.asarray(v)
        # A density may be infinite at an end, onto which a value must not be rounded.
        value = jnp.maximum(value, low * (1 + eps))
        return _Point(value, self.power * jnp.log(value), log_slope)

    def log_sigma2(self, v: Array) -> Array:
        """ln σ² at a place on the line."""
        return self.in_dtype(v.dtype)._point(v).log_sigma2

    def log_density(self, v: Array) -> Array:
        """That of a place on the line."""
        own = self.in_dtype(v.dtype)
        point = own._point(v)
        return own.distribution.log_prob(point.value).astype(v.dtype) + point.log_slope

    def on_line(self, place: Array) -> tuple[Array, Array]:
        """Both of those."""
        return self.log_sigma2(place), self.log_density(place)

    def rule(self, factor: Factor, dtype: np.dtype, depth: float = DEPTH) -> LineRule:
        """The rule for the prior's mean of exp(factor)."""
        own = self.in_dtype(dtype)

        def integrand(v: PerNode) -> PerNode:
            return own.log_density(v) + factor(own.log_sigma2(v))

        rule = rule_for(integrand, dtype, self.num_nodes, depth)
        low = self.distribution.support.lower_bound
        if not self.is_bounded and isinstance(low, float) and not low:
            return rule
        is_spoilt = jax.lax.stop_gradient(own)._lost_at_ends(rule) > tolerance_of(dtype)
        return rule._replace(log_terms=jnp.where(is_spoilt, jnp.nan, rule.log_terms))

    def _lost_at_ends(self, rule: LineRule) -> Scalar:
        """A bound on the share of an integral that is wrong because values round near an end."""
        rule = jax.lax.stop_gradient(rule)
        value, support = self._point(rule.nodes).value, self.distribution.support
        eps = jnp.finfo(value.dtype).eps
        inwards = jnp.where(value < support.lower_bound * (1 + _NEAR_END * eps), 2 * eps, 0)
        if self.is_bounded:
            inwards -= jnp.where(value > support.upper_bound * (1 - _NEAR_END * eps), 2 * eps, 0)
        nudged = (value * (1 + inwards)).astype(value.dtype)
        change = self.distribution.log_prob(nudged) - self.distribution.log_prob(value)
        return _MARGIN * jnp.sum(jnp.where(inwards != 0, rule.weights * jnp.abs(change), 0))

    def log_marginal(self, count: Array, quadratic: Array) -> Array:
        """The log density of `count` normal values whose squares sum to `quadratic`."""

        def one(count: Scalar, quadratic: Scalar) -> Scalar:
            return self.rule(likelihood(count, quadratic), quadratic.dtype).log_integral

        return elementwise(one, count, quadratic)

    def log_scale(self, count: Array, quadratic: Array) -> Array:
        """The posterior mean of ln σ², which exists whatever the tails."""

        def one(count: Scalar, quadratic: Scalar) -> Scalar:
            rule = self.rule(likelihood(count, quadratic), quadratic.dtype)
            return jnp.sum(rule.weights * self.log_sigma2(rule.nodes))

        return elementwise(one, count, quadratic)

    def tail_order(self, dtype: np.dtype) -> Scalar:
        """The order from which σ has no moments, from the density's slope far out."""
        if self.is_bounded:
            return jnp.array(jnp.inf, dtype)
        own = jax.lax.stop_gradient(self.in_dtype(dtype))
        v = reach_of(dtype) * jnp.array([0.2, 0.4, 0.6, 0.8, 1.0], dtype)
        slopes = -jnp.diff(own.distribution.log_prob(jnp.exp(v)) + v) / jnp.diff(v)
        # The furthest two that are finite, since a density of a small scale overflows early.
        last = jnp.max(jnp.where(jnp.isfinite(slopes), jnp.arange(len(slopes)), 1)).clip(1)
        nearer, further = slopes[last - 1], slopes[last]
        # Rounded, since an order such as the Cauchy's is just that at which a moment is lost.
        order = jnp.round(2 * further / self.power, 8 if dtype == np.float64 else 2)
        is_power_law = jnp.isfinite(further) & (further < 1.1 * nearer)
        return jnp.where(is_power_law, order, jnp.inf).astype(dtype)


def likelihood(count: Scalar | float, quadratic: Scalar) -> Factor:
    """That of `count` values that are N(0, σ²), whose squares sum to `quadratic`."""

    def factor(log_sigma2: PerNode) -> PerNode:
        misfit = quadratic * jnp.exp(-log_sigma2)
        return -0.5 * (count * (log_sigma2 + math.log(2 * math.pi)) + misfit)

    return factor


def elementwise(fn: Callable[..., Scalar], *arrays: Array) -> Array:
    """A function of scalars, over arrays that broadcast. It holds few integrals at a time."""
    dtype = jnp.result_type(float, *arrays)
    spread = jnp.broadcast_arrays(*(jnp.asarray(array, dtype) for array in arrays))
    if not spread[0].ndim:
        return fn(*spread)
    values = jax.lax.map(
        lambda scalars: fn(*scalars),
        [array.ravel() for array in spread],
        batch_size=_AT_ONCE if on_accelerator() and spread[0].size else None,
    )
    return values.reshape(spread[0].shape)
