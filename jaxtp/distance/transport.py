"""The Wasserstein distance between two clouds of points."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._numerics.special import safe_sqrt
from jaxtp._runtime.checks import as_count, as_floats, as_parameter, check_finite
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.precision import cast, dot, float_dtype, is_traced
from jaxtp._runtime.types import Array, Inputs, PerPoint, Scalar
from jaxtp.distance import sinkhorn


class Transport(NamedTuple):
    """The result of `wasserstein`.

    Attributes:
        value: W_p.
        error_bound: The exact W_p between these clouds is within this of `value`, whether or
            not Sinkhorn converged. It does not cover the clouds' own sampling noise.
        converged: Whether Sinkhorn met its tolerances.
    """

    value: Scalar | float
    error_bound: Scalar | float
    converged: Array | bool


def _as_cloud(points: ArrayLike, name: str) -> Inputs:
    array = as_floats(points, name)
    if array.ndim == 0 or array.size == 0:
        raise JaxtpError(f"{name} must have shape (points, …) and not be empty, got {array.shape}.")
    check_finite(array, name)
    return array.reshape(len(array), -1)


def _as_weights(weights: ArrayLike | None, name: str, count: int) -> PerPoint:
    array = as_parameter(np.ones(count) if weights is None else weights, name, vector=True)
    if array.shape != (count,):
        raise JaxtpError(f"{name} must have shape ({count},), one per point, got {array.shape}.")
    if not is_traced(array) and not array.any():
        raise JaxtpError(f"{name} are all zero.")
    return array / array.sum()


def _root(cost: Array, p: Array) -> Array:
    return jnp.where(cost <= 0, 0, jnp.where(cost <= 0, 1, cost) ** (1 / p))


@functools.partial(jax.jit, static_argnums=6)
def _entropic(
    u: Inputs, v: Inputs, a: PerPoint, b: PerPoint, p: Scalar, epsilon: Scalar | None, most: int
) -> Transport:
    u, v, a, b, p, epsilon = cast((u, v, a, b, p, epsilon), float_dtype(u, v))
    # Differences, not the expanded square, which would cancel between close points.
    distance = safe_sqrt(jnp.sum((u[:, None] - v[None]) ** 2, axis=-1))
    unit = jax.lax.stop_gradient(dot(a, dot(distance, b)))
    unit = jnp.where(unit > 0, unit, 1)
    cost = (distance / unit) ** p
    epsilon = None if epsilon is None else epsilon / unit**p
    # At the optimum the plan's own change does not matter to the gradient in the points.
    held = jax.tree.map(jax.lax.stop_gradient, (cost, a, b, p, epsilon))
    solution = sinkhorn.solve(*held, max_iterations=most)  # type: ignore[misc]
    value = unit * _root(jnp.sum(solution.plan * cost), p)
    lower = unit * _root(solution.lower, p)
    upper = unit * _root(solution.upper, p)
    rounding = 32 * jnp.finfo(cost.dtype).eps * unit
    return Transport(
        value, jnp.maximum(value - lower, upper - value) + rounding, solution.converged
    )


def wasserstein(
    u: ArrayLike,
    v: ArrayLike,
    *,
    p: float = 1,
    method: str = "sinkhorn",
    u_weights: ArrayLike | None = None,
    v_weights: ArrayLike | None = None,
    epsilon: float | None = None,
    max_iterations: int = sinkhorn.MAX_ITERATIONS,
) -> Transport:
    """The p-Wasserstein distance between two clouds, under the Euclidean norm.

    Args:
        u: Points with shape (count, …); further axes are flattened.
        v: Other points, of any count.
        p: The order, at least 1.
        method: `sinkhorn`, which can be traced and differentiated in `u` and `v`, or `exact`,
            which runs on the host.
        u_weights: Non-negative weights, which are normalised.
        v_weights: The same for `v`.
        epsilon: Sinkhorn's regularisation, in units of distance^p. By default it is lowered
            until the value is provably within 2.5% of a lower bound.
        max_iterations: The most Sinkhorn iterations.

    Example:
        ```python
        jaxtp.wasserstein([0.0, 1.0], [5.0, 6.0], p=2, method="exact").value  # 5.0
        ```
    """
    if method not in ("sinkhorn", "exact"):
        raise unknown("method", method, ["sinkhorn", "exact"])
    left, right = _as_cloud(u, "u"), _as_cloud(v, "v")
    order = as_parameter(p, "p")
    if left.shape[1] != right.shape[1]:
        raise JaxtpError(f"The points of u {np.shape(u)} and v {np.shape(v)} differ in size.")
    if not is_traced(order) and order < 1:
        raise JaxtpError(f"p must be at least 1, got {p}.")
    a = _as_weights(u_weights, "u_weights", len(left))
    b = _as_weights(v_weights, "v_weights", len(right))
    if method == "exact":
        if is_traced(left, right, a, b, order):
            raise JaxtpError("method='exact' runs on the host. Inside a transform use 'sinkhorn'.")
        from jaxtp.distance.exact import exact_cost

        cost = exact_cost(
            np.asarray(left, float),
            np.asarray(right, float),
            np.asarray(a),
            np.asarray(b),
            float(order),
        )
        return Transport(float(cost ** (1 / order)), 0.0, True)
    sinkhorn.require_room(len(left), len(right), float_dtype(left, right))
    fixed = None if epsilon is None else as_parameter(epsilon, "epsilon", positive=True)
    return _entropic(left, right, a, b, order, fixed, as_count(max_iterations, "max_iterations"))
