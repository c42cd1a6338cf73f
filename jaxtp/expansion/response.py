"""How the moment of a pair of points responds to those of a layer below, to second order."""

import itertools
from typing import NamedTuple

from jaxtp._core.types import Array


class Move(NamedTuple):
    """A change in a pair's correlation, and the relative changes in its two variances."""

    rho: Array | float
    row: Array | float
    column: Array | float


class Response(NamedTuple):
    """The first and the second derivatives in a `Move`."""

    by_rho: Array
    by_row: Array
    by_column: Array
    by_rho_rho: Array
    by_row_row: Array
    by_column_column: Array
    by_rho_row: Array
    by_rho_column: Array
    by_row_column: Array

    def first(self, move: Move) -> Array:
        """The term of first order."""
        return self.by_rho * move.rho + self.by_row * move.row + self.by_column * move.column

    def second(self, move: Move) -> Array:
        """That of second order."""
        rho, row, column = move
        squares = self.by_rho_rho * rho**2 + self.by_row_row * row**2
        squares += self.by_column_column * column**2
        with_rho = rho * (self.by_rho_row * row + self.by_rho_column * column)
        return squares / 2 + with_rho + self.by_row_column * row * column


class Route(NamedTuple):
    """From a change in one layer's moments to that in a later moment of the same pair.

    The next layer's pre-activations have the correlation `rho`. A unit change in a point's own
    moment changes its variance there by the square of `row_root` or `column_root`, as a share.
    """

    response: Response
    rho: Array
    row_root: Array
    column_root: Array

    def _move(self, own: Array, row: Array, column: Array) -> Move:
        row, column = self.row_root**2 * row, self.column_root**2 * column
        rho = self.row_root * self.column_root * own - self.rho * (row + column) / 2
        return Move(rho, row, column)

    def first(self, own: Array, row: Array, column: Array) -> Array:
        """The first-order effect of changes in the pair's moment and in its two points' own."""
        return self.response.first(self._move(own, row, column))

    def second(self, own: Array, row: Array, column: Array) -> Array:
        """Their second-order effect. The correlation is not linear in them."""
        move = self._move(own, row, column)
        bend = (
            self.rho * (move.row - move.column) ** 2 / 8 - move.rho * (move.row + move.column) / 2
        )
        return self.response.by_rho * bend + self.response.second(move)

    def after(self, pair: Response, row: Response, column: Response) -> Response:
        """The response through one more layer: that of the pair, and of each point with itself."""

        def parts(move: Move) -> list[tuple[Response, Move]]:
            of_row, of_column = Move(0, move.row, move.row), Move(0, move.column, move.column)
            return [(pair, move), (row, of_row), (column, of_column)]

        def first(move: Move) -> list[Array]:
            return [response.first(own) for response, own in parts(move)]

        def second(move: Move) -> Array:
            bends = [response.second(own) for response, own in parts(move)]
            return self.first(*bends) + self.second(*first(move))

        units = [Move(1, 0, 0), Move(0, 1, 0), Move(0, 0, 1)]
        sums = [Move(1, 1, 0), Move(1, 0, 1), Move(0, 1, 1)]
        alone = [second(each) for each in units]
        mixed = [
            second(both) - one - other
            for both, (one, other) in zip(sums, itertools.combinations(alone, 2), strict=True)
        ]
        slopes = [self.first(*first(each)) for each in units]
        return Response(*slopes, *(2 * each for each in alone), *mixed)
