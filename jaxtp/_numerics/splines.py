"""Functions of one and of two numbers, as tables that NumPy and JAX can both read."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Scalar

STEP = 2.0**-5  # A power of two, so that float32 finds a place between nodes exactly.


def spline_nodes(start: float, count: int) -> Float[np.ndarray, " nodes"]:
    """The nodes of a `Spline` that begins at `start`, or just before it."""
    return (np.floor(start / STEP) + np.arange(count)) * STEP


class Spline(NamedTuple):
    """Cubic pieces, each `STEP` long, which go on as straight lines beyond the ends."""

    start: Scalar
    coefficients: Float[Array, "pieces 4"]

    @classmethod
    def through(cls, nodes: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> "Spline":
        """The one with these values and slopes. A NaN spoils only the pieces beside it."""
        rise = np.diff(values) / STEP
        square = (3 * rise - 2 * slopes[:-1] - slopes[1:]) / STEP
        cube = (slopes[:-1] + slopes[1:] - 2 * rise) / STEP**2
        return cls(np.array(nodes[0]), np.column_stack([values[:-1], slopes[:-1], square, cube]))

    def at(self, x: Array) -> Array:
        """Its value."""
        xp, last = namespace(self, x), len(self.coefficients) - 1
        piece = xp.clip(xp.floor((xp.nan_to_num(x) - self.start) / STEP), 0, last)
        offset = x - (self.start + piece * STEP)
        inside = xp.where(offset < 0, 0, xp.where(offset > STEP, STEP, offset))
        own = xp.asarray(self.coefficients)[piece.astype(np.int32)]
        value, slope, square, cube = (own[..., power] for power in range(4))
        end_slope = slope + inside * (2 * square + 3 * inside * cube)
        cubic = value + inside * (slope + inside * (square + inside * cube))
        return cubic + (offset - inside) * end_slope


class Surface(NamedTuple):
    """A function of a number from `low` to `high`, and of a radius. It is linear between nodes.

    The columns are evenly spaced in radius / (radius + `middle`), and so reach every radius.
    """

    low: Scalar
    high: Scalar
    middle: Scalar
    values: Float[Array, "rows columns"]

    @staticmethod
    def radii(middle: float, columns: int) -> Float[np.ndarray, " columns"]:
        """The radius of each column."""
        shares = np.arange(columns) / columns
        return middle * shares / (1 - shares)

    def at(self, number: Array, radius: Array) -> Array:
        """Its value. The two arguments broadcast."""
        xp, (rows, columns) = namespace(self, number, radius), self.values.shape

        def placed(place: Array, count: int) -> tuple[Array, Array]:
            place = xp.clip(place, 0, count - 1)
            cell = xp.clip(place.astype(np.int32), 0, count - 2)
            return cell, place - cell.astype(place.dtype)

        row, down = placed((number - self.low) / (self.high - self.low) * (rows - 1), rows)
        column, across = placed(columns - columns * self.middle / (radius + self.middle), columns)
        flat, corner = xp.ravel(self.values), row * columns + column

        def along(start: Array) -> Array:
            left = flat[start]
            return left + across * (flat[start + 1] - left)

        upper = along(corner)
        return upper + down * (along(corner + columns) - upper)
