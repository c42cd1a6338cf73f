"""The limit's kernel by the layers' own maps on moments, a block at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._runtime.precision import dot
from jaxtp._runtime.types import Array, Inputs, PerPoint
from jaxtp.kernels.blocks import map_rows, tile
from jaxtp.layers.layer import Integration, Layer
from jaxtp.layers.moments import Block, Variances
from jaxtp.layers.stack import PerLayer, Place
from jaxtp.model.network import MLP, limit_stack, scaled_inputs

# Blocks of these sides stay in the cache.
_CLOSED_FORM_SIDE = 256
_QUADRATURE_SIDE = 64


class Entries(NamedTuple):
    """Entries of a kernel, with their errors if the route knows them."""

    value: Array
    error: Array | None


class _Rows(NamedTuple):
    """Inputs, and their variances on entering each layer.

    Those are computed before the blocks. Inside one, XLA would repeat them for every entry.
    """

    inputs: Inputs
    variances: PerLayer[Float[Array, "points repeats"]]


def _variances(inputs: Inputs) -> Variances:
    return Variances(jnp.mean(inputs**2, axis=1))


class Recursion:
    """The deterministic kernel after the first `depth` hidden layers of a network."""

    def __init__(self, net: MLP, depth: int, integration: Integration) -> None:
        self._net = net
        self._stack = limit_stack(net, depth)
        self._integration = integration
        known = all(layer.has_closed_form for layer in self._stack.layers)
        closed = known and integration.method != "quadrature"
        self._side = _CLOSED_FORM_SIDE if closed else _QUADRATURE_SIDE

    def diagonal(self, x: Inputs) -> Entries:
        """The kernel of each row with itself."""

        def rows(inputs: Inputs) -> PerPoint:
            return self._stack.limit(_variances(inputs), self._integration).diagonal

        return Entries(map_rows(rows, scaled_inputs(self._net, x), self._side**2), None)

    def _with_variances(self, x: Inputs) -> _Rows:
        def step(layer: Layer, now: Variances, _: Place, __: None) -> tuple[Variances, PerPoint]:
            return layer.limit(now, self._integration), now.diagonal

        def rows(inputs: Inputs) -> _Rows:
            _, entering = self._stack.fold(step, _variances(inputs), self._stack.no_items)
            return _Rows(inputs, [variances.T for variances in entering])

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
            return self._stack.readout.covariance(last)

        others = None if x2 is None else self._with_variances(x2)
        return Entries(tile(block, self._with_variances(x1), others, self._side), None)
