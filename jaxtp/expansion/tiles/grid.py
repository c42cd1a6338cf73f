"""A symmetric matrix as the square tiles of its lower triangle, each of which fits in a cache."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import dot, namespace
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array, Count, Scalar

Tiles = Float[Array, "tiles side side"]
Banded = Float[Array, "bands side *columns"]

Total = TypeVar("Total")

LONGEST_SIDE = 256
_SIDE_STEP = 16


class Place(NamedTuple):
    """A tile's bands of rows and of columns. It counts twice unless it is on the diagonal."""

    row: Count
    column: Count
    copies: Count


class Grid(NamedTuple):
    """The points in `bands` of `side` each. The last band is filled up with blanks."""

    points: int
    bands: int
    side: int

    @classmethod
    def of(cls, points: int) -> "Grid":
        """The grid with the fewest tiles."""
        bands = math.ceil(points / LONGEST_SIDE)
        return cls(points, bands, _SIDE_STEP * math.ceil(points / bands / _SIDE_STEP))

    @property
    def places(self) -> list[Place]:
        """Those of the tiles, in order."""
        rows, columns = np.tril_indices(self.bands)
        return [
            Place(int(i), int(j), 1 if i == j else 2) for i, j in zip(rows, columns, strict=True)
        ]

    def banded(self, values: Array) -> Banded:
        """An array with a row for each point, in bands. The blanks are zero."""
        blanks = [(0, self.bands * self.side - self.points)] + [(0, 0)] * (values.ndim - 1)
        padded = namespace(values).pad(values, blanks)
        return padded.reshape(self.bands, self.side, *values.shape[1:])

    def cut(self, matrix: np.ndarray) -> np.ndarray:
        """The tiles of a symmetric matrix."""
        banded = np.asarray(self.banded(matrix))
        return np.stack([self._tile(banded[at.row], at.column) for at in self.places])

    def _tile(self, band: np.ndarray, column: Count) -> np.ndarray:
        part = band[:, column * self.side : (column + 1) * self.side]
        return np.pad(part, [(0, 0), (0, self.side - part.shape[1])])

    def joined(self, tiles: np.ndarray) -> np.ndarray:
        """The matrix that has these tiles."""
        whole = np.empty((self.bands, self.side, self.bands, self.side), tiles.dtype)
        for at, tile in zip(self.places, tiles, strict=True):
            whole[at.row, :, at.column], whole[at.column, :, at.row] = tile, tile.T
        return whole.reshape(self.bands * self.side, -1)[: self.points, : self.points]

    def diagonal(self, tiles: np.ndarray) -> np.ndarray:
        """Its diagonal, in bands."""
        pairs = zip(self.places, tiles, strict=True)
        return np.stack([tile.diagonal() for at, tile in pairs if at.row == at.column])

    def fold(self, step: Callable[[Total, Place, Tree], Total], total: Total, tiles: Tree) -> Total:
        """`step(total, place, tile)` for each tile in turn, as a loop in a compiled program."""
        places = Place(*np.array(self.places, np.int32).T)
        return jax.lax.scan(lambda now, each: (step(now, *each), None), total, (places, tiles))[0]

    def unbanded(self, values: Banded) -> Array:
        """The inverse of `banded`."""
        return values.reshape(-1, *values.shape[2:])[: self.points]


def quadratic_forms(at: Place, tile: Array, values: Banded) -> Array:
    """What a tile of M adds to vᵀ M v, for each column v."""
    return at.copies * jnp.sum(values[at.row] * dot(tile, values[at.column]), axis=0)


def with_product(total: jax.Array, at: Place, tile: Array, columns: Banded) -> jax.Array:
    """`total`, with what a tile of M adds to M × columns."""
    share: Scalar = jnp.asarray(at.copies, total.dtype) / 2
    along = dot(tile, share * columns[at.column])
    across = dot(share * columns[at.row].T, tile).T
    return total.at[at.row].add(along).at[at.column].add(across)


def apart(at: Place, values: Banded) -> tuple[Array, Array]:
    """One value for each point, as a tile's rows and its columns see them."""
    # Without the barrier, the slicing would keep a pass over the tile from being vectorised.
    return jax.lax.optimization_barrier((values[at.row][:, None], values[at.column]))
