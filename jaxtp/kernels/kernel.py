"""The kernel of the infinitely wide network."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxtp._runtime.errors import JaxtpError, NumericalError, unknown
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import Array, cast, float_dtype, fresh, is_traced
from jaxtp.kernels.monte_carlo import MonteCarlo
from jaxtp.kernels.quadrature import COARSE, FINE
from jaxtp.kernels.recursion import Recursion
from jaxtp.model.checks import as_count, as_inputs, as_key
from jaxtp.model.model import check_net
from jaxtp.model.network import MLP, check_features, count_activations

METHODS = ("auto", "closed_form", "quadrature", "monte_carlo")
NUM_SAMPLES = 32_768


class Kernel(eqx.Module):
    """A network with a way to compute its kernel. It takes checked inputs."""

    net: MLP
    key: Array
    depth: int = eqx.field(static=True)
    method: str = eqx.field(static=True)
    num_samples: int = eqx.field(static=True)

    def __init__(
        self,
        net: MLP,
        layer: int | None = None,
        method: str = "auto",
        key: Array = None,
        num_samples: int = NUM_SAMPLES,
    ) -> None:
        check_net(net)
        if method not in METHODS:
            raise unknown("kernel method", method, METHODS)
        if method == "monte_carlo" and key is None:
            raise JaxtpError("The Monte Carlo kernel needs a key: pass key=jax.random.key(0).")
        self.net = fresh(net)
        self.depth = count_activations(net, layer)
        self.method = method
        self.key = as_key(key) if method == "monte_carlo" else None
        self.num_samples = as_count(num_samples, "num_samples")

    def evaluate(self, part: str, *inputs: Array, with_error: bool = False) -> tuple[Array, Array]:
        """The `matrix` or the `diagonal`, and on request its error."""
        if self.key is not None and self.depth:
            sampled = MonteCarlo(self.key, self.net, self.depth, self.num_samples)
            return getattr(sampled, part)(*inputs)
        fine, coarse = (
            getattr(Recursion(self.net, self.depth, self.method, rule), part)
            for rule in (FINE, COARSE)
        )
        value = fine(*inputs)
        return value, jnp.abs(value - coarse(*inputs)) if with_error else None

    def matrix(self, x1: Array, x2: Array = None) -> Array:
        """The kernel between the rows of `x1` and `x2`."""
        return self.evaluate("matrix", x1, x2)[0]

    def diagonal(self, x: Array) -> Array:
        """The kernel of each row with itself."""
        return self.evaluate("diagonal", x)[0]


@functools.partial(jax.jit, static_argnames=("part", "return_error"))
def _compute(source: Kernel, inputs: tuple[Array, ...], part: str, return_error: bool) -> Any:
    source, inputs = cast((source, inputs), float_dtype(*inputs))
    result = source.evaluate(part, *inputs, with_error=return_error)
    return result if return_error else result[0]


def check_kernel(result: Any) -> Any:
    """Return a kernel, unless it can be seen not to be finite."""
    if not is_traced(result) and not _is_finite(jax.tree.leaves(result)[0]):
        raise NumericalError(
            "The kernel is not finite: it overflowed, or the activation returned NaN. Standardise "
            "the inputs, lower weight_var, or use float64."
        )
    return result


@jax.jit
def _is_finite(values: Array) -> Array:
    return jnp.isfinite(values.sum())


def kernel(
    net: MLP,
    x1: Any,
    x2: Any = None,
    *,
    layer: int | None = None,
    method: str = "auto",
    key: Array = None,
    num_samples: int = NUM_SAMPLES,
    return_error: bool = False,
) -> Any:
    """The covariance of the infinitely wide network's readout g, or of a hidden layer.

    Args:
        net: The network.
        x1: Inputs of shape (rows, features), or (rows,) for one feature.
        x2: Other inputs; by default `x1`.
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
    source = Kernel(net, layer, method, key, num_samples)
    x1 = as_inputs(x1, "x1")
    x2 = None if x2 is None else as_inputs(x2, "x2", like=x1)
    check_features(net, x1)
    shape = len(x1), len(x1 if x2 is None else x2)
    require_memory(
        shape[0] * shape[1] * float_dtype(x1, x2).itemsize * (1 + 2 * return_error),
        f"A kernel of {shape[0]:,} x {shape[1]:,} entries",
        "Compute it in blocks of rows, or use kernel_diag.",
    )
    return check_kernel(_compute(source, (x1, x2), "matrix", return_error))


def kernel_diag(
    net: MLP,
    x: Any,
    *,
    layer: int | None = None,
    method: str = "auto",
    key: Array = None,
    num_samples: int = NUM_SAMPLES,
    return_error: bool = False,
) -> Any:
    """The diagonal of `kernel(net, x)`, with shape (rows,), in linear time."""
    source = Kernel(net, layer, method, key, num_samples)
    x = as_inputs(x, "x")
    check_features(net, x)
    return check_kernel(_compute(source, (x,), "diagonal", return_error))
