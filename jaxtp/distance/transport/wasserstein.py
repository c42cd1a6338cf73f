"""The Wasserstein distance between two clouds of points."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_floats, as_parameter, check_finite
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.precision import float_dtype, is_traced
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Inputs, PerPoint, Scalar
from jaxtp.distance.transport import sinkhorn
from jaxtp.distance.transport.entropic import Transport, entropic_distance

_LOOSE = 0.1
_MOST_ITERATIONS = 10**9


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


class _Problem(NamedTuple):
    """Checked clouds and weights, the order, and the precision in which the weights came."""

    u: Inputs
    v: Inputs
    a: PerPoint
    b: PerPoint
    p: Scalar
    weights_eps: float

    def exact(self) -> Transport:
        from jaxtp.distance.transport.exact import exact_distance

        u, v, a, b = (np.asarray(each, float) for each in (self.u, self.v, self.a, self.b))
        value, error = exact_distance(u, v, a, b, float(self.p), self.weights_eps)
        return Transport(value, error, converged=True)

    def exact_if_loose(self, result: Transport) -> Transport:
        """Sinkhorn fits the masses only roughly, which will not do where a little goes far."""
        if float(result.error_bound) <= _LOOSE * float(result.value):
            return result
        from jaxtp.distance.transport.exact import NEGLIGIBLE, is_within_limits

        if not is_within_limits(np.asarray(self.a), np.asarray(self.b), self.u.shape[1]):
            return result
        value, error, _ = self.exact()
        dtype = float_dtype(self.u, self.v)
        error += (NEGLIGIBLE + np.finfo(dtype).eps) * (value + error)
        return Transport(jnp.asarray(value, dtype), jnp.asarray(error, dtype), jnp.asarray(True))


@usual_promotion()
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
        method: `sinkhorn`, which can be traced and differentiated in the points and their
            weights, or `exact`, which runs on the host.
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
    is_single = any(getattr(each, "dtype", None) == np.float32 for each in (u_weights, v_weights))
    problem = _Problem(left, right, a, b, order, float(np.finfo("f4" if is_single else "f8").eps))
    if method == "exact":
        if is_traced(left, right, a, b, order):
            raise JaxtpError("method='exact' runs on the host. Inside a transform use 'sinkhorn'.")
        return problem.exact()
    sinkhorn.require_room(len(left), len(right), float_dtype(left, right))
    fixed = None if epsilon is None else as_parameter(epsilon, "epsilon", positive=True)
    most = as_count(max_iterations, "max_iterations", most=_MOST_ITERATIONS)
    result = entropic_distance(left, right, a, b, order, fixed, most)
    if is_traced(result) or epsilon is not None or most < sinkhorn.MAX_ITERATIONS:
        return result
    return problem.exact_if_loose(result)
