"""The layer recursion of the limit: Σ = weight_var T(previous Σ) + bias_var."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import Array, dot
from jaxtp.kernels import quadrature
from jaxtp.kernels.blocks import map_rows, tile
from jaxtp.kernels.closed_forms import closed_form
from jaxtp.model.activations import Activation, PairKernel
from jaxtp.model.network import MLP, Affine, affine_stack

_CLOSED_FORM_SIDE, _QUADRATURE_SIDE = 256, 64  # Blocks of these sides stay in the cache.
_UNROLLED_LAYERS = 2


def pair_kernel(
    activation: Activation, method: str = "auto", rule: quadrature.Rule = quadrature.FINE
) -> PairKernel:
    """The activation's T by `method`."""
    known = None if method == "quadrature" else closed_form(activation)
    if known is None and method == "closed_form":
        raise JaxtpError(
            f"The activation {activation.name or activation.fn!r} has no closed form. Use "
            "method='auto', or supply one with Activation(fn, kernel=...)."
        )
    return known or functools.partial(quadrature.integrate, activation, rule)


def scan_layers(
    step: Callable[[Activation, Any, Any], tuple[Any, Any]],
    activations: Sequence[Activation],
    carry: Any,
    per_layer: Any,
) -> tuple[Any, list[Any]]:
    """`lax.scan` of `step(activation, carry, item)`, compiled once for each run of like layers."""
    outputs, start = [], 0
    for activation, run in itertools.groupby(activations):
        span = slice(start, start + len(list(run)))
        items = jax.tree.map(lambda leaf, span=span: leaf[span], per_layer)
        # A short run compiles and differentiates faster without a loop around it.
        short = span.stop - start <= _UNROLLED_LAYERS
        layer = functools.partial(step, activation)
        carry, output = jax.lax.scan(layer, carry, items, unroll=short)
        outputs.append(output)
        start = span.stop
    return carry, outputs


class Recursion:
    """The deterministic kernel after the first `depth` activations of a network."""

    def __init__(self, net: MLP, depth: int, method: str, rule: quadrature.Rule) -> None:
        self._activations = net.activation[:depth]
        self._pair = functools.partial(pair_kernel, method=method, rule=rule)
        stack = affine_stack(net)
        self._first = Affine(*(values[0] for values in stack))
        self._later = Affine(*(values[1:] for values in stack))
        self._input_scale = net.input_scale
        closed = method != "quadrature" and all(map(closed_form, self._activations))
        self._side = _CLOSED_FORM_SIDE if closed else _QUADRATURE_SIDE

    def _variances(self, x: Array) -> Array:
        """The variance of each row at each layer: (rows, depth + 1)."""

        def step(activation: Activation, var: Array, affine: Affine) -> tuple[Array, Array]:
            return affine.covariance(self._pair(activation)(var, var, var)), var

        def rows(x: Array) -> Array:
            first = self._first.covariance(jnp.mean((x * self._input_scale) ** 2, axis=1))
            last, earlier = scan_layers(step, self._activations, first, self._later)
            return jnp.concatenate([*earlier, last[None]]).T

        return map_rows(rows, x, self._side**2)

    def diagonal(self, x: Array) -> Array:
        """The kernel of each row with itself."""
        return self._variances(x)[:, -1]

    def matrix(self, x1: Array, x2: Array | None) -> Array:
        """The kernel between the rows of `x1` and `x2`."""

        def step(activation: Activation, cov: Array, layer: Any) -> tuple[Array, None]:
            affine, var1, var2 = layer
            return affine.covariance(self._pair(activation)(var1[:, None], var2[None], cov)), None

        def block(rows1: Any, rows2: Any) -> Array:
            (a, variances1), (b, variances2) = rows1, rows2
            cov = self._first.covariance(dot(a / a.shape[1], b.T))
            layers = self._later, variances1.T, variances2.T
            return scan_layers(step, self._activations, cov, layers)[0]

        def rows(x: Array) -> tuple[Array, Array]:
            return x * self._input_scale, self._variances(x)

        return tile(block, rows(x1), None if x2 is None else rows(x2), self._side)
