"""W_p by Sinkhorn, with its gradient and with bounds that hold whether or not it converged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from jaxtp._core.precision import cast, dot, float_dtype
from jaxtp._core.types import Count
from jaxtp._numerics.special import safe_sqrt
from jaxtp.distance.transport import sinkhorn

Cloud = Float[Array, "points coordinates"]
PerPoint = Float[Array, " points"]
Scalar = Float[Array, ""]
_ROUNDING = 8  # In units of the precision.
_ZOOMED_COST = 0.1


class Transport(NamedTuple):
    """The result of `wasserstein`.

    Attributes:
        value: W_p.
        error_bound: The exact W_p between these clouds is within this of `value`, whether or
            not Sinkhorn converged. It does not cover the clouds' own sampling noise.
        converged: Whether Sinkhorn met its tolerances, with a bound that says something.
    """

    value: Scalar | float
    error_bound: Scalar | float
    converged: Array | bool


def _length(plan: Array, distance: Array, p: Scalar) -> Scalar:
    """(Σ plan × distance^p)^(1/p), which neither overflows nor underflows."""
    longest = stop_gradient(jnp.max(jnp.where(plan > 0, distance, 0)))
    longest = jnp.where(longest > 0, longest, 1)
    cost = jnp.sum(plan * jnp.where(plan > 0, distance / longest, 0) ** p)
    return longest * jnp.where(cost > 0, jnp.where(cost > 0, cost, 1) ** (1 / p), 0)


def _with_exact_marginals(plan: Array, a: PerPoint, b: PerPoint) -> Array:
    """The plan after the rounding of Altschuler et al. (2017)."""
    tiny = jnp.finfo(plan.dtype).tiny
    plan *= jnp.minimum(a / (plan.sum(axis=1) + tiny), 1)[:, None]
    plan *= jnp.minimum(b / (plan.sum(axis=0) + tiny), 1)
    rows, columns = jnp.maximum(a - plan.sum(axis=1), 0), jnp.maximum(b - plan.sum(axis=0), 0)
    return plan + jnp.outer(rows / (rows.sum() + tiny), columns)


class _Attempt(NamedTuple):
    """A plan, and dual potentials for the cost (distance / unit)^p."""

    unit: Scalar
    plan: Array
    f: PerPoint
    g: PerPoint
    iterations: Array
    converged: Array
    next_unit: Scalar  # Zero if this unit was fine enough.


def _solve(
    distance: Array, a: PerPoint, b: PerPoint, p: Scalar, epsilon: Scalar | None, most: Count
) -> _Attempt:
    """Solve in the unit of the typical distance, and again in a finer one if that is needed.

    Far points that stay where they are make the typical distance dwarf the answer.
    """
    dtype = distance.dtype

    def attempt(last: _Attempt) -> _Attempt:
        unit = last.next_unit
        cost = jnp.minimum((distance / unit) ** p, jnp.finfo(dtype).eps ** -2)
        # What a point must pay wherever it goes would only take digits from its potential.
        nearest, rest = sinkhorn.feasible_potentials(cost, jnp.where(b > 0, 0 * b, -jnp.inf))
        solution = sinkhorn.solve(
            cost - nearest[:, None] - rest,
            a,
            b,
            p,
            None if epsilon is None else epsilon / unit**p,
            most - last.iterations,
            offset=dot(a, nearest) + dot(b, rest),
        )
        f, g = sinkhorn.feasible_potentials(cost, solution.scaling + rest)
        iterations = last.iterations + solution.iterations
        value = _length(solution.plan, distance, p)
        is_coarse = (value / unit) ** p <= 2 * sinkhorn.negligible_cost(dtype)
        again = is_coarse & solution.converged & (iterations < most) & (epsilon is None)
        finer = jnp.where(again, value / _ZOOMED_COST ** (1 / p), 0)
        return _Attempt(unit, solution.plan, f, g, iterations, solution.converged, finer)

    typical = _length(jnp.outer(a, b), distance, p)
    unit = jnp.where(typical > 0, typical, 1)
    first = _Attempt(
        unit=unit,
        plan=jnp.zeros_like(distance),
        f=jnp.zeros_like(a),
        g=jnp.zeros_like(b),
        iterations=jnp.array(0),
        converged=jnp.array(False),
        next_unit=unit,
    )
    return jax.lax.while_loop(lambda last: last.next_unit > 0, attempt, first)


@jax.jit
def entropic_distance(
    u: Cloud, v: Cloud, a: PerPoint, b: PerPoint, p: Scalar, epsilon: Scalar | None, most: Count
) -> Transport:
    """W_p between checked clouds whose weights sum to one, in at most `most` iterations."""
    u, v, a, b, p, epsilon = cast((u, v, a, b, p, epsilon), float_dtype(u, v))
    # Differences, not the expanded square, which would cancel between close points.
    distance = jnp.asarray(safe_sqrt(jnp.sum((u[:, None] - v[None]) ** 2, axis=-1)))
    solved = _solve(*stop_gradient((distance, a, b, p, epsilon)), most)

    # At the optimum the plan's own change does not matter to the gradient in the points, and that
    # in the weights is the potentials. `moved` is zero, but has their derivative.
    value = _length(solved.plan, distance, p)
    moved = dot(a - stop_gradient(a), solved.f) + dot(b - stop_gradient(b), solved.g)
    cost = (value / solved.unit) ** p
    value += moved * stop_gradient(value / (p * jnp.where(cost > 0, cost, jnp.inf)))

    # Every weight and every coordinate has been rounded, which the bounds must allow for.
    rounding = _ROUNDING * jnp.finfo(distance.dtype).eps
    stray = rounding * jnp.outer(a, b)
    upper = _length(_with_exact_marginals(solved.plan, a, b) + stray, distance, p)
    floor = _length(stray, distance, p)
    dual = dot(a, solved.f - rounding * jnp.abs(solved.f))
    dual += dot(b, solved.g - rounding * jnp.abs(solved.g))
    lower = solved.unit * jnp.maximum(dual, 0) ** (1 / p)
    sizes = jnp.linalg.norm(u, axis=1)[:, None] + jnp.linalg.norm(v, axis=1)
    blur = rounding / _ROUNDING * _length(jnp.outer(a, b), sizes, p) + rounding * upper
    error = jnp.maximum(value - lower, upper - value) + blur
    converged = solved.converged & (error <= value + 2 * (floor + blur))
    return Transport(value, stop_gradient(error), converged)
