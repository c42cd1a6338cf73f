"""The limit's kernel by the layers' own maps on moments, a block at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._runtime.precision import dot
from jaxtp._runtime.types import Array, Inputs, PerPoint, Scalar
from jaxtp.kernels.blocks import block_side, map_rows, tile
from jaxtp.layers.layer import Integration, Layer
from jaxtp.layers.moments import Block, Variances
from jaxtp.layers.stack import PerLayer, Place
from jaxtp.model.network import MLP, limit_stack, scaled_inputs

_CLOSED_FORM_SIDE = 256
_QUADRATURE_SIDE = 64
_NUDGE = 4
_SHALLOW = 8


class Entries(NamedTuple):
    """Entries of a kernel, with their errors if the route knows them."""

    value: Array
    error: Array | None


class _Rows(NamedTuple):
    """Inputs, and their variances on entering each layer and on leaving the last.

    Those are computed before the blocks. Inside one, XLA would repeat them for every entry.
    """

    inputs: Inputs
    variances: PerLayer[Float[Array, "points repeats"]]
    last: PerPoint


def _variances(inputs: Inputs) -> Variances:
    return Variances(jnp.mean(inputs**2, axis=1))


def _pinned(last: Array, products: Array, rows: _Rows, columns: _Rows) -> Array:
    """The moments `last`, with each row's own variance wherever it meets itself.

    In a chaotic network a correlation of one is unstable: rounding grows with every layer, until a
    row seems no more like itself than like any other.
    """
    first = (_variances(rows.inputs).diagonal[:, None] + _variances(columns.inputs).diagonal) / 2
    slack = 4 * jnp.finfo(last.dtype).eps * rows.inputs.shape[1] ** 0.5
    correction = (rows.last[:, None] + columns.last) / 2 - last
    return last + jax.lax.stop_gradient(jnp.where(products >= (1 - slack) * first, correction, 0))


class Recursion:
    """The deterministic kernel after the first `depth` hidden layers of a network."""

    def __init__(self, net: MLP, depth: int, integration: Integration) -> None:
        self._net = net
        self._stack = limit_stack(net, depth)
        self._integration = integration
        self._is_deep = depth > _SHALLOW
        known = all(layer.has_closed_form for layer in self._stack.layers)
        closed = known and integration.method != "quadrature"
        self._side = block_side(_CLOSED_FORM_SIDE if closed else _QUADRATURE_SIDE)

    def diagonal(self, x: Inputs) -> Entries:
        """The kernel of each row with itself."""

        def rows(inputs: Inputs) -> PerPoint:
            return self._stack.limit(_variances(inputs), self._integration).diagonal

        return Entries(map_rows(rows, scaled_inputs(self._net, x), self._side**2), None)

    def rounding(self, x: Inputs) -> Scalar:
        """Roughly the relative error that rounding makes in the entries of close rows.

        An activation that bends on a scale far below its input's spread magnifies that of the
        covariance. So each layer is shown the longest row, and a twin that rounding has moved.
        """
        eps = jnp.finfo(x.dtype).eps

        def step(layer: Layer, now: Variances, _: Place, __: None) -> tuple[Variances, Scalar]:
            twins = now.diagonal[:, None] * jnp.array([1, 1 - _NUDGE * eps], x.dtype)
            same, moved = layer.limit(Block(twins, now, now), self._integration).matrix[0]
            return Variances(same[None]), jnp.where(same > 0, 1 - moved / same, 0) / _NUDGE

        longest = _variances(scaled_inputs(self._net, x)).diagonal.max(keepdims=True)
        _, errors = self._stack.fold(step, Variances(longest), self._stack.no_items)
        return jnp.concatenate(errors).max(initial=eps)

    def _with_variances(self, x: Inputs) -> _Rows:
        def step(layer: Layer, now: Variances, _: Place, __: None) -> tuple[Variances, PerPoint]:
            return layer.limit(now, self._integration), now.diagonal

        def rows(inputs: Inputs) -> _Rows:
            last, entering = self._stack.fold(step, _variances(inputs), self._stack.no_items)
            return _Rows(inputs, [variances.T for variances in entering], last.diagonal)

        return map_rows(rows, scaled_inputs(self._net, x), self._side**2)

    def matrix(self, x1: Inputs, x2: Inputs | None) -> Entries:
        """The kernel between the rows of `x1` and `x2`."""

        def step(
            layer: Layer, matrix: Array, _: Place, variances: tuple[PerPoint, PerPoint]
        ) -> tuple[Array, None]:
            of_rows, of_columns = map(Variances, variances)
            return layer.limit(Block(matrix, of_rows, of_columns), self._integration).matrix, None

        def block(rows: _Rows, columns: _Rows) -> Array:
            products: Array = dot(rows.inputs / rows.inputs.shape[1], columns.inputs.T)
            pairs = zip(rows.variances, columns.variances, strict=True)
            last, _ = self._stack.fold(step, products, [(a.T, b.T) for a, b in pairs])
            if self._is_deep:
                last = _pinned(last, products, rows, columns)
            return self._stack.readout.covariance(last)

        own = self._with_variances(x1)
        others = None if x2 is None else self._with_variances(x2)
        matrix = tile(block, own, others, self._side)
        if self._is_deep and x2 is None:  # For the derivatives, which pinning leaves as they are.
            diagonal = self._stack.readout.covariance(own.last)
            matrix = jnp.fill_diagonal(matrix, diagonal, inplace=False)
        return Entries(matrix, None)
