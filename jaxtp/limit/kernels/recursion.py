"""The limit's kernel by the layers' own maps on moments, a block at a time.

The tangent kernel Θ needs no map of its own. Each layer takes it through the derivative of its map
in the covariance, at fixed variances, and a layer that has weights adds its own covariance.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array, Inputs, PerPoint, Scalar
from jaxtp.limit.kernels.blocks import block_side, map_rows, tile
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.moments import Between
from jaxtp.nn.network import Sequential, limit_stack, scaled_inputs
from jaxtp.nn.positions import Layout
from jaxtp.nn.stack import PerLayer, Place

_CLOSED_FORM_SIDE = 256
_QUADRATURE_SIDE = 64
_NUDGE = 4
_SHALLOW = 8

Variances = Float[Array, "*positions points"]


class Entries(NamedTuple):
    """Entries of a kernel, with their errors if the route knows them."""

    value: Array
    error: Array | None


class _Kernels(NamedTuple):
    """Some entries of a layer's covariance, and of its tangent kernel if that is wanted."""

    nngp: Between
    ntk: Array | None


class _Rows(NamedTuple):
    """Inputs, their variances on entering each layer that needs them, and their own kernel.

    Those are computed before the blocks. Inside one, XLA would repeat them for every entry.
    """

    inputs: Inputs
    variances: PerLayer[Float[Array, "points repeats *positions"] | None]
    own: PerPoint


def _pinned(kernel: Array, rows: _Rows, columns: _Rows) -> Array:
    """The kernel, with each row's own value wherever it meets itself.

    In a chaotic network a correlation of one is unstable: rounding grows with every layer, until a
    row seems no more like itself than like any other.
    """
    left, right = (each.inputs.reshape(len(each.inputs), -1) for each in (rows, columns))
    squares = (jnp.sum(left**2, axis=1)[:, None] + jnp.sum(right**2, axis=1)) / 2
    slack = 4 * jnp.finfo(kernel.dtype).eps * left.shape[1] ** 0.5
    is_equal = dot(left, right.T) >= (1 - slack) * squares
    correction = (rows.own[:, None] + columns.own) / 2 - kernel
    return kernel + jax.lax.stop_gradient(jnp.where(is_equal, correction, 0))


def _apart(tree: Tree) -> Tree:
    """Keeps XLA from compiling an activation's kernel again into each user of its values."""
    return jax.lax.optimization_barrier(tree)


def _rows_last(tree: Tree) -> Tree:
    return jax.tree.map(lambda each: jnp.moveaxis(each, 0, -1), tree)


def _ends(block: Between, of_rows: Variances, of_columns: Variances) -> tuple[Array, Array]:
    """The variances at the two ends of each entry of a block."""
    left, right = of_rows[..., :, None], of_columns[..., None, :]
    layout = block.layout
    if block.entries.ndim == len(layout.axes) + 1:  # The pairs of rows are on one axis.
        shape = (*layout.positions, block.entries.shape[-1])
        left, right = (each.reshape(shape) for each in jnp.broadcast_arrays(left, right))
    return layout.on_left(left), right


class Recursion:
    """The deterministic kernel after the first `depth` hidden layers of a network."""

    def __init__(
        self, net: Sequential, depth: int, integration: Integration, tangent: bool
    ) -> None:
        self._net = net
        self._stack = limit_stack(net, depth)
        self._integration = integration
        self._tangent = tangent
        self._is_deep = depth > _SHALLOW

    def _layout(self, x: Inputs) -> Layout:
        return Layout.of(x, self._stack.is_crossed)

    def _side(self, x: Inputs) -> int:
        """That of a block, in rows. It holds about as many entries whatever the positions."""
        known = all(layer.has_closed_form for layer in self._stack.layers)
        closed = known and self._integration.method != "quadrature"
        side = block_side(_CLOSED_FORM_SIDE if closed else _QUADRATURE_SIDE)
        return max(side // math.isqrt(math.prod(self._layout(x).axes)), 1)

    def _first(self, products: Array, layout: Layout) -> _Kernels:
        zeros = jnp.zeros_like(products) if self._tangent else None
        return _Kernels(Between(products, layout=layout), zeros)

    def _through(self, layer: Layer, now: _Kernels, ends: tuple[Array, Array] | None) -> _Kernels:
        def moved(entries: Array) -> Between:
            return layer.limit(Between(entries, ends, layout=now.nngp.layout), self._integration)

        if now.ntk is None:
            return _Kernels(moved(now.nngp.entries), None)
        after, change = jax.jvp(moved, (now.nngp.entries,), (now.ntk,))
        ntk = change.entries + after.entries if layer.has_weights else change.entries
        return _Kernels(after, ntk)

    def _read_out(self, last: _Kernels) -> Array:
        after = self._through(self._stack.readout, last, None)
        return after.nngp.entries if after.ntk is None else after.ntk

    def _own(self, inputs: Inputs) -> _Rows:
        def step(layer: Layer, now: _Kernels, _: Place, __: None) -> tuple[_Kernels, Array | None]:
            if not layer.needs_gaussian:
                return self._through(layer, now, None), None
            layout = now.nngp.layout
            variances = layout.equal(now.nngp.entries)
            after = self._through(layer, now, (layout.on_left(variances), variances))
            return _apart(after), variances

        layout = self._layout(inputs)
        first = self._first(layout.own_products(inputs) / inputs.shape[-1], layout)
        last, entering = self._stack.fold(step, first, self._stack.no_items)
        by_row = jax.tree.map(lambda variances: jnp.moveaxis(variances, -1, 0), entering)
        return _Rows(inputs, by_row, self._read_out(last))

    def _rows(self, x: Inputs) -> _Rows:
        return map_rows(self._own, scaled_inputs(self._net, x), self._side(x) ** 2)

    def diagonal(self, x: Inputs) -> Entries:
        """The kernel of each row with itself."""
        inputs, most = scaled_inputs(self._net, x), self._side(x) ** 2
        return Entries(map_rows(lambda some: self._own(some).own, inputs, most), None)

    def rounding(self, x: Inputs) -> Scalar:
        """Roughly the relative error that rounding makes in the entries of close rows.

        An activation that bends on a scale far below its input's spread magnifies that of the
        covariance. So each layer is shown the longest row, and a twin that rounding has moved.
        """
        eps = jnp.finfo(x.dtype).eps

        def step(layer: Layer, _: None, __: Place, own: Array | None) -> tuple[None, Scalar | None]:
            if own is None:
                return None, None
            variance = own.max(keepdims=True).ravel()
            twins = Between(variance * jnp.array([1, 1 - _NUDGE * eps], x.dtype), (variance,) * 2)
            same, moved = _apart(layer.limit(twins, self._integration).entries)
            return None, jnp.where(same > 0, 1 - moved / same, 0) / _NUDGE

        inputs = scaled_inputs(self._net, x)
        longest = inputs[jnp.argmax(jnp.sum(inputs.reshape(len(x), -1) ** 2, axis=1))]
        variances = jax.tree.map(lambda each: each[0], self._own(longest[None]).variances)
        _, errors = self._stack.fold(step, None, variances)
        return jnp.concatenate(jax.tree.leaves(errors)).max(initial=eps)

    def _block(self, rows: _Rows, columns: _Rows) -> Array:
        def step(
            layer: Layer, now: _Kernels, _: Place, variances: tuple[Variances, Variances] | None
        ) -> tuple[_Kernels, None]:
            ends = None if variances is None else _ends(now.nngp, *variances)
            after = self._through(layer, now, ends)
            if ends is not None:
                after = _apart(after)
            if layer.ends_positions:
                after = jax.tree.map(lambda entries: entries.reshape(shape), after)
            return after, None

        layout, shape = self._layout(rows.inputs), (len(rows.inputs), len(columns.inputs))
        products = layout.products(rows.inputs / rows.inputs.shape[-1], columns.inputs)
        if layout.crossed:  # Such blocks have few rows, and a core vectorises over the last axis.
            products = products.reshape(*layout.axes, math.prod(shape))
        variances: PerLayer[tuple[Variances, Variances] | None] = [
            None if left is None or right is None else (_rows_last(left), _rows_last(right))
            for left, right in zip(rows.variances, columns.variances, strict=True)
        ]
        last, _ = self._stack.fold(step, self._first(products, layout), variances)
        kernel = self._read_out(last)
        return _pinned(kernel, rows, columns) if self._is_deep and kernel.size else kernel

    def matrix(self, x1: Inputs, x2: Inputs | None) -> Entries:
        """The kernel between the rows of `x1` and `x2`."""
        rows = self._rows(x1)
        matrix = tile(self._block, rows, None if x2 is None else self._rows(x2), self._side(x1))
        if self._is_deep and x2 is None:  # For the derivatives, which pinning leaves as they are.
            matrix = jnp.fill_diagonal(matrix, rows.own, inplace=False)
        return Entries(matrix, None)
