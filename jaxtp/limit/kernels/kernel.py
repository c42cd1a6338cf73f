"""The kernel of the infinitely wide network."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_inputs, as_key
from jaxtp._core.columns import by_name, names_of
from jaxtp._core.errors import JaxtpError, NumericalError, unknown
from jaxtp._core.memory import require_memory
from jaxtp._core.options.limits import MAX_DRAWS
from jaxtp._core.precision import cast, float_dtype, fresh, is_traced
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array, Inputs, Key, PerPoint, Scalar
from jaxtp._numerics.quadrature import COARSE, FINE, Rule
from jaxtp.limit.kernels.monte_carlo import MonteCarlo
from jaxtp.limit.kernels.recursion import Entries, Recursion
from jaxtp.nn.activations import is_continuous
from jaxtp.nn.layers.base import Integration
from jaxtp.nn.network import Sequential, check_features, check_net, count_activations

KINDS = ("nngp", "ntk")
METHODS = ("auto", "closed_form", "quadrature", "monte_carlo")
NUM_SAMPLES = 32_768


def _check_has_tangent(net: Sequential, method: str) -> None:
    if method == "monte_carlo":
        raise JaxtpError("The tangent kernel has no Monte Carlo route: use method='auto'.")
    with jax.ensure_compile_time_eval():
        jumps = [each for each in dict.fromkeys(net.activation) if not is_continuous(each)]
    if jumps:
        raise JaxtpError(
            f"The activation {jumps[0].name or jumps[0].fn!r} has a jump or no derivative, so the "
            "network has no tangent kernel."
        )


class Kernel(eqx.Module):
    """A network with a way to compute its kernel. It takes checked inputs."""

    net: Sequential
    key: Key | None
    depth: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    num_samples: int = eqx.field(static=True)
    kind: str = eqx.field(static=True, default="nngp")

    def __init__(
        self,
        net: Sequential,
        layer: int | None = None,
        method: str = "auto",
        key: Key | None = None,
        num_samples: int = NUM_SAMPLES,
        kind: str = "nngp",
    ) -> None:
        check_net(net, "A kernel")
        if method not in METHODS:
            raise unknown("kernel method", method, METHODS)
        if method == "monte_carlo" and key is None:
            raise JaxtpError("The Monte Carlo kernel needs a key: pass key=jax.random.key(0).")
        if kind not in KINDS:
            raise unknown("kind of kernel", kind, KINDS)
        if kind == "ntk":
            _check_has_tangent(net, method)
        self.kind = kind
        self.net = fresh(net)
        self.depth = count_activations(net, layer)
        self.method = method
        self.key = as_key(key) if method == "monte_carlo" else None
        self.num_samples = as_count(num_samples, "num_samples", most=MAX_DRAWS)

    def _route(self, rule: Rule = FINE) -> MonteCarlo | Recursion:
        if self.key is not None and self.depth:
            return MonteCarlo(self.key, self.net, self.depth, self.num_samples)
        return Recursion(self.net, self.depth, Integration(self.method, rule), self.kind == "ntk")

    def matrix(self, x1: Inputs, x2: Inputs | None = None) -> Array:
        """The kernel between the rows of `x1` and `x2`."""
        return self._route().matrix(x1, x2).value

    def diagonal(self, x: Inputs) -> PerPoint:
        """The kernel of each row with itself."""
        return self._route().diagonal(x).value

    def rounding(self, x: Inputs) -> Scalar:
        """Roughly the relative error that rounding makes in the kernel between rows like these."""
        route = jax.lax.stop_gradient(self)._route() if self.key is None else None
        if not isinstance(route, Recursion) or not x.size:
            return jnp.array(jnp.finfo(x.dtype).eps)
        return route.rounding(jax.lax.stop_gradient(x))

    def with_error(self, part: Callable[[MonteCarlo | Recursion], Entries]) -> tuple[Array, Array]:
        """Some entries and their error: the route's own, or the change under a coarser rule."""
        value, error = part(self._route())
        if error is None:
            error = jnp.abs(value - part(self._route(COARSE)).value)
        return value, error


@functools.partial(jax.jit, static_argnames="return_error")
@usual_promotion()
def _matrix(
    source: Kernel, x1: Inputs, x2: Inputs | None, return_error: bool
) -> Array | tuple[Array, Array]:
    source, x1, x2 = cast((source, x1, x2), float_dtype(x1, x2))
    if return_error:
        return source.with_error(lambda route: route.matrix(x1, x2))
    return source.matrix(x1, x2)


@functools.partial(jax.jit, static_argnames="return_error")
@usual_promotion()
def _diagonal(source: Kernel, x: Inputs, return_error: bool) -> Array | tuple[Array, Array]:
    source, x = cast((source, x), float_dtype(x))
    if return_error:
        return source.with_error(lambda route: route.diagonal(x))
    return source.diagonal(x)


def check_kernel(result: Tree) -> Tree:
    """Return a kernel, unless it can be seen not to be finite."""
    if not is_traced(result) and not _is_finite(jax.tree.leaves(result)[0]):
        raise NumericalError(
            "The kernel is not finite: it overflowed, or the activation returned NaN. Standardise "
            "the inputs, lower weight_var, or use float64."
        )
    return result


def _is_finite(values: Array) -> bool:
    # A small array is summed on the host, which compiles nothing.
    with np.errstate(all="ignore"):
        total = np.asarray(values).sum() if values.size < 2**20 else values.sum()
    return math.isfinite(float(total))


def kernel(
    net: Sequential,
    x1: ArrayLike,
    x2: ArrayLike | None = None,
    *,
    kind: str = "nngp",
    layer: int | None = None,
    method: str = "auto",
    key: Key | None = None,
    num_samples: int = NUM_SAMPLES,
    return_error: bool = False,
) -> Any:
    """The covariance of the infinitely wide network's readout g, or of a hidden layer.

    Args:
        net: The network.
        x1: Inputs of shape (rows, features), or (rows,) for one feature. Sequences and images
            have shape (rows, length, channels) and (rows, height, width, channels).
        x2: Other inputs; by default `x1`.
        kind: `nngp` for the covariance, or `ntk` for the tangent kernel in the whitened weights.
        layer: A hidden layer, from 1, for the covariance of its pre-activations.
        method: `closed_form`, `quadrature` or `monte_carlo`. `auto` takes the closed form in
            each layer that has one, and quadrature in the others.
        key: The random key for `monte_carlo`.
        num_samples: The neurons per layer for `monte_carlo`.
        return_error: Also return each entry's error: the standard error of Monte Carlo, the
            change under a coarser quadrature rule, or zero for closed forms.

    Returns:
        An array of shape (rows of x1, rows of x2), or the pair (kernel, error).

    Example:
        ```python
        k, error = jaxtp.kernel(jaxtp.MLP(2, "elu"), x, return_error=True)
        ```
    """
    source = Kernel(net, layer, method, key, num_samples, kind)
    x2 = by_name(x2, names_of(x1), "x2")
    x1 = as_inputs(x1, "x1")
    x2 = None if x2 is None else as_inputs(x2, "x2", like=x1)
    check_features(net, x1)
    rows = len(x1)
    columns = rows if x2 is None else len(x2)
    matrices = 3 if return_error else 1
    require_memory(
        matrices * rows * columns * float_dtype(x1, x2).itemsize,
        f"A kernel of {rows:,} x {columns:,} entries",
        "Compute it in blocks of rows, or use kernel_diag.",
    )
    return check_kernel(_matrix(source, x1, x2, return_error))


def kernel_diag(
    net: Sequential,
    x: ArrayLike,
    *,
    kind: str = "nngp",
    layer: int | None = None,
    method: str = "auto",
    key: Key | None = None,
    num_samples: int = NUM_SAMPLES,
    return_error: bool = False,
) -> Any:
    """The diagonal of `kernel(net, x)`, with shape (rows,), in linear time."""
    source = Kernel(net, layer, method, key, num_samples, kind)
    x = as_inputs(x, "x")
    check_features(net, x)
    return check_kernel(_diagonal(source, x, return_error))
