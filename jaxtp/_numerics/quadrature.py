"""T for any activation that is smooth away from zero, by quadrature in polar coordinates.

With u = √var1 r sin ψ and v = √var2 r sin(ψ + θ), a kink at zero lies on two lines through the
origin. Gauss–Legendre rules on the sectors between them converge quickly, and put their nodes
near those lines, which is also where a smooth activation bends when the variance is large.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.promotion import usual_promotion
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array
from jaxtp._numerics.closed_forms import correlation
from jaxtp._numerics.special import arcsin, safe_sqrt

Function = Callable[[Array], Array]
_RADIUS = 8.5  # The Gaussian mass beyond it is 2e-16.


class Rule(NamedTuple):
    """The number of nodes across each sector and along each ray."""

    angles: int
    radii: int


FINE = Rule(angles=24, radii=32)
COARSE = Rule(angles=18, radii=24)


def _unit_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


def _expect(
    integrand: Callable[[Array, Array], Tree], rule: Rule, var1: Array, var2: Array, cov: Array
) -> Tree:
    """E[integrand(u, v)]. The integrand may return a tuple."""
    dtype = cov.dtype
    nodes, weights = _unit_rule(rule.radii)
    radii = _RADIUS * nodes
    masses = _RADIUS * weights * radii * np.exp(-(radii**2) / 2) / (2 * math.pi)
    radii, masses = np.append(radii, -radii).astype(dtype), np.tile(masses, 2).astype(dtype)
    theta = math.pi / 2 - arcsin(correlation(var1, var2, cov))
    std1, std2 = safe_sqrt(var1), safe_sqrt(var2)

    def ray(node: Array) -> Tree:
        place, weight, same_sign = node
        span = jnp.where(same_sign, math.pi - theta, theta)
        u = std1 * jnp.sin(span * place)
        v = std2 * jnp.sin(span * (1 - place)) * (2 * same_sign - 1)
        values = integrand(u[..., None] * radii, v[..., None] * radii)
        return jax.tree.map(lambda value: weight * span * (value * masses).sum(-1), values)

    places, weights = _unit_rule(rule.angles)
    rays = np.array(
        [np.tile(places, 2), np.tile(weights, 2), np.repeat([1, 0], rule.angles)], dtype
    )
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(ray, rays[:, 0]))

    def add_ray(total: Tree, node: Array) -> tuple[Tree, None]:
        return jax.tree.map(jnp.add, total, ray(node)), None

    total, _ = jax.lax.scan(add_ray, zeros, rays.T)
    return total


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def integrate(activation: Function, rule: Rule, var1: Array, var2: Array, cov: Array) -> Array:
    """E[φ(u) φ(v)]."""
    return _expect(lambda u, v: activation(u) * activation(v), rule, var1, var2, cov)


@integrate.defjvp
@usual_promotion()
def _integrate_jvp(
    activation: Function, rule: Rule, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    # The angle has no derivative at repeated or opposite rows, so differentiate the expectation:
    # ∂/∂cov = E[φ′(u) φ′(v)] (Price's theorem), and the variances follow by rescaling u or v.
    (var1, var2, cov), (dvar1, dvar2, dcov) = primals, tangents
    # At a zero variance the slope is the limit from above.
    least = float(jnp.finfo(cov.dtype).eps)
    var1, var2 = jnp.where(var1 > 0, var1, least), jnp.where(var2 > 0, var2, least)

    def with_slope(z: Array) -> tuple[Array, Array]:
        return jax.jvp(activation, (z,), (jnp.ones_like(z),))

    # Subtracting φ′(0) changes no expectation, and stops cancellation at small variances.
    _, origin = with_slope(jnp.zeros((), cov.dtype))

    def slopes(u: Array, v: Array) -> tuple[Array, Array, Array]:
        (fu, du), (fv, dv) = with_slope(u), with_slope(v)
        c = cov[..., None]
        return du * dv, (du - origin) * (u * fv - c * dv), (dv - origin) * (v * fu - c * du)

    by_cov, by_var1, by_var2 = _expect(slopes, rule, var1, var2, cov)
    tangent = by_cov * dcov + by_var1 / (2 * var1) * dvar1 + by_var2 / (2 * var2) * dvar2
    return integrate(activation, rule, *primals), tangent
