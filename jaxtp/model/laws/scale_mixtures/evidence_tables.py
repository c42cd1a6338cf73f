"""A prior's integrals as splines in ln q, for samplers, which need them at every step.

A look-up takes a thousandth of the time of an integral, and agrees with it to about 1e-8.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.precision import cast, to_host
from jaxtp._core.types import Array, Scalar
from jaxtp._numerics.splines import STEP, Spline, spline_nodes
from jaxtp.model.laws.scale_mixtures.variance import VarianceLaw, likelihood

_SPAN = 36.0  # Of ln q. Further down, q is lost in the rounding of the kernel.


class Tables(NamedTuple):
    """The log density of the values, and the posterior mean of ln σ²."""

    log_marginal: Spline
    log_scale: Spline

    def place(self, quadratic: Array) -> Array:
        """Where to read them."""
        return jnp.log(quadratic + jnp.finfo(quadratic.dtype).tiny)


@jax.jit
def _values_and_slopes(law: VarianceLaw, count: Scalar, nodes: Array) -> tuple[Array, ...]:
    def at(log_quadratic: Scalar) -> tuple[Scalar, ...]:
        quadratic = jnp.exp(log_quadratic)
        rule = law.rule(likelihood(count, quadratic), nodes.dtype)
        log_sigma2, weights = law.log_sigma2(rule.nodes), rule.weights
        pull = -quadratic / 2 * jnp.exp(-log_sigma2)  # The slope of the log likelihood.
        slope, log_scale = jnp.sum(weights * pull), jnp.sum(weights * log_sigma2)
        covariance = jnp.sum(weights * (pull - slope) * (log_sigma2 - log_scale))
        return rule.log_integral, slope, log_scale, covariance

    return jax.lax.map(at, nodes)


def tables_for(law: VarianceLaw, count: float, most: float, dtype: np.dtype) -> Tables:
    """The tables for this many values, whose squares sum to at most `most`."""
    nodes = spline_nodes(math.log(most) - _SPAN, int(_SPAN / STEP) + 4)
    found = _values_and_slopes(law, np.array(count, dtype), nodes.astype(dtype))
    value, slope, log_scale, covariance = (np.asarray(each, np.float64) for each in found)
    tables = Tables(
        Spline.through(nodes, value, slope), Spline.through(nodes, log_scale, covariance)
    )
    return to_host(cast(tables, dtype))
