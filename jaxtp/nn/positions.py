"""Where the positions of a sequence or an image stand in an array of second moments.

They come first, and the points last. So a layer that averages over positions adds up slices,
whichever pairs of points the array holds.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Inputs, Shape


class Layout(NamedTuple):
    """The shape of the positions, and whether moments between different ones are kept.

    Those are needed only ahead of a pool. A vector has no positions.
    """

    positions: Shape = ()
    crossed: bool = False

    @classmethod
    def of(cls, features: Inputs, crossed: bool) -> "Layout":
        """That of these features' moments."""
        return cls(features.shape[1:-1], crossed and features.ndim > 2)

    @property
    def axes(self) -> Shape:
        """The leading axes of an array: the positions, twice if `crossed`."""
        return self.positions * 2 if self.crossed else self.positions

    @property
    def size(self) -> int:
        """The number of positions."""
        return math.prod(self.positions)

    def equal(self, entries: Array) -> Array:
        """The entries between equal positions."""
        if not self.crossed:
            return entries
        others = entries.shape[len(self.axes) :]
        flat = entries.reshape(self.size**2, *others)
        return flat[:: self.size + 1].reshape(*self.positions, *others)

    def on_left(self, values: Array) -> Array:
        """Values at each position, shaped to broadcast along the first of two positions."""
        rank = len(self.positions)
        ones = (1,) * rank if self.crossed else ()
        return values.reshape(*self.positions, *ones, *values.shape[rank:])

    def _flat(self, features: Inputs) -> Array:
        return features.reshape(len(features), self.size, features.shape[-1])

    def products(self, rows: Inputs, columns: Inputs) -> Array:
        """The sums over channels for each pair of points, of shape (*axes, rows, columns)."""
        if not self.positions:
            return dot(rows, columns.T)
        formula = "ipc,jqc->pqij" if self.crossed else "ipc,jpc->pij"
        sums = jnp.einsum(formula, self._flat(rows), self._flat(columns), precision="highest")
        return sums.reshape(*self.axes, len(rows), len(columns))

    def own_products(self, rows: Inputs) -> Array:
        """The same for each point with itself, of shape (*axes, rows)."""
        if not self.crossed:
            return jnp.moveaxis(jnp.sum(rows**2, axis=-1), 0, -1)
        sums = jnp.einsum("ipc,iqc->pqi", self._flat(rows), self._flat(rows), precision="highest")
        return sums.reshape(*self.axes, len(rows))

    def to_matrices(self, entries: Array) -> Array:
        """Entries of shape (*axes, points, points) as a stack of symmetric matrices.

        There is one for each position or, if `crossed`, one for all the positions of all points.
        """
        count, points = self.size, entries.shape[-1]
        if not self.crossed:
            return entries.reshape(count, points, points)
        by_position = entries.reshape(count, count, points, points).swapaxes(1, 2)
        return by_position.reshape(1, count * points, count * points)

    def from_matrices(self, matrices: Array) -> Array:
        """The inverse of `to_matrices`."""
        points = matrices.shape[-1]
        if self.crossed:
            points //= self.size
            matrices = matrices.reshape(self.size, points, self.size, points).swapaxes(1, 2)
        return matrices.reshape(*self.axes, points, points)


VECTOR = Layout()
