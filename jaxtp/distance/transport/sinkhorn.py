"""OTT's Sinkhorn iterations, with ε lowered in stages."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtp._core.memory import require_memory
from jaxtp._core.precision import dot
from jaxtp._core.types import Count

Scalar = Float[Array, ""]
Pairs = Float[Array, "rows columns"]
Rows = Float[Array, " rows"]
Columns = Float[Array, " columns"]

MAX_ITERATIONS = 10_000
_ROUND = 10  # Iterations between checks.
_FIRST_EPSILON = 0.25
_SHRINK = 0.6
_GAP = 0.025  # Stop when the cost is this close to its lower bound; its error is well within.


class TransportPlan(NamedTuple):
    """A transport plan, and its columns' dual potential with ε ln b."""

    plan: Pairs
    scaling: Columns
    iterations: Array
    converged: Array


class _Stage(NamedTuple):
    f: Rows
    g: Columns
    epsilon: Scalar
    next_epsilon: Scalar
    iterations: Array
    converged: Array


def feasible_potentials(cost: Pairs, g: Columns) -> tuple[Rows, Columns]:
    """Dual potentials near `g` whose sum is nowhere above the cost."""
    f = jnp.min(cost - g, axis=1)
    return f, jnp.min(cost - f[:, None], axis=0)


def _lower_bound(cost: Pairs, a: Rows, b: Columns, g: Columns) -> Array:
    f, g = feasible_potentials(cost, g)
    return jnp.maximum(dot(a, f) + dot(b, g), 0)


def negligible_cost(dtype: np.dtype) -> float:
    """The cost, beside a mean cost of one, below which the potentials have too few digits."""
    return 1000 * float(jnp.finfo(dtype).eps)


def require_room(rows: int, columns: int, dtype: np.dtype) -> None:
    """Refuse clouds whose pairs do not fit in memory."""
    job = f"Sinkhorn between {rows:,} and {columns:,} points"
    require_memory(6 * rows * columns * dtype.itemsize, job, "Use fewer points.")


def solve(
    cost: Pairs,
    a: Rows,
    b: Columns,
    p: Scalar,
    epsilon: Scalar | None,
    max_iterations: Count,
    offset: Scalar | float = 0.0,
) -> TransportPlan:
    """Transport `a` to `b` at a cost whose mean is about one.

    ε falls until it reaches `epsilon`, or if that is `None`, until the p-th root of the plan's
    cost is provably close to the optimum. `offset` is a part of every plan's cost that `cost`
    leaves out.
    """
    import ott

    solver = ott.solvers.linear.sinkhorn.Sinkhorn(
        inner_iterations=_ROUND,
        min_iterations=_ROUND,
        max_iterations=_ROUND,
        momentum=ott.solvers.linear.acceleration.Momentum(value=1.6),  # type: ignore[call-arg]
    )

    def plan_of(g: Columns, epsilon: Scalar) -> Array:
        # Normalising the rows makes one marginal exact, so the other measures the error.
        return a[:, None] * jax.nn.softmax((g - cost) / epsilon, axis=1)

    def iterate(stage: _Stage) -> _Stage:
        now = stage.next_epsilon
        geometry = ott.geometry.geometry.Geometry(cost_matrix=cost, epsilon=now)  # type: ignore[arg-type]
        problem = ott.problems.linear.linear_problem.LinearProblem(geometry, a, b)
        f, g = solver(problem, init=(stage.f, stage.g)).potentials
        plan = plan_of(g, now)
        value = jnp.sum(plan * cost) + offset
        # Misplaced mass costs up to the mean cost, so close clouds need a tighter fit.
        settled = jnp.abs(plan.sum(axis=0) - b).sum() < jnp.clip(0.02 * value, 2e-3, 1e-2)
        if epsilon is None:
            close = value <= (1 + _GAP) ** p * (_lower_bound(cost, a, b, g) + offset)
            last, smaller = close | (value <= negligible_cost(cost.dtype)), now * _SHRINK
        else:
            last, smaller = now <= epsilon, jnp.maximum(now * _SHRINK, epsilon)
        following = jnp.where(settled, smaller, now)
        return _Stage(f, g, now, following, stage.iterations + _ROUND, settled & last)

    first = jnp.asarray(_FIRST_EPSILON, cost.dtype)
    first = first if epsilon is None else jnp.maximum(first, epsilon)
    f, g = (jnp.where(weights > 0, jnp.zeros_like(weights), -jnp.inf) for weights in (a, b))
    stage = jax.lax.while_loop(
        lambda stage: ~stage.converged & (stage.iterations < max_iterations),
        iterate,
        _Stage(f, g, first, first, jnp.array(0), jnp.array(False)),
    )
    return TransportPlan(
        plan_of(stage.g, stage.epsilon), stage.g, stage.iterations, stage.converged
    )
