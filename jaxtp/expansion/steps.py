"""How a small change in one hidden layer's moments reaches the next, in the limit.

An entry of the next layer's moments depends on three of this layer's: that of its pair of points,
and the two on the diagonal. So the derivatives are a few matrices, the same for every change.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.precision import dot, namespace
from jaxtp._core.types import Array, PerPoint, Square


class Linear(NamedTuple):
    """The map δ_ij ↦ own_ij δ_ij + by_diagonal_ij δ_ii + by_diagonal_ji δ_jj."""

    own: Square
    by_diagonal: Square

    @property
    def on_diagonal(self) -> PerPoint:
        """The factor by which it takes the diagonal to the diagonal."""
        return self.own.diagonal() + 2 * self.by_diagonal.diagonal()

    def of(self, change: Square) -> Square:
        """Its value."""
        diagonal = change.diagonal()
        return (
            self.own * change + self.by_diagonal * diagonal[:, None] + self.by_diagonal.T * diagonal
        )

    def after(self, first: "Linear") -> "Linear":
        """This map of the result of `first`."""
        by_diagonal = self.own * first.by_diagonal + self.by_diagonal * first.on_diagonal[:, None]
        return Linear(self.own * first.own, by_diagonal)

    def pull_back(self, gradient: Square) -> Square:
        """From a symmetric gradient in the result, that in the change."""
        diagonal = 2 * (self.by_diagonal * gradient).sum(axis=1)
        return self.own * gradient + namespace(gradient).diag(diagonal)


class Fluctuation(NamedTuple):
    """The posterior law of δ, the change in a layer's moments. Each is the coefficient of 1/n.

    Attributes:
        mean: E[δ_ij].
        squares: E[δ_ij²].
        with_diagonal: E[δ_ij δ_ii].
        diagonals: E[δ_ii δ_jj].
    """

    mean: Square
    squares: Square
    with_diagonal: Square
    diagonals: Square

    @classmethod
    def of(cls, probes: Float[Array, "probes points points"], mean: Square) -> "Fluctuation":
        """That with this mean, and the second moments of these probes."""
        diagonals = jnp.diagonal(probes, axis1=1, axis2=2)
        return cls(
            mean=mean,
            squares=jnp.mean(probes**2, axis=0),
            with_diagonal=jnp.mean(probes * diagonals[:, :, None], axis=0),
            diagonals=dot(diagonals.T, diagonals) / len(probes),
        )


class Derivatives(NamedTuple):
    """The derivatives of a layer's moments T(Σ), entry by entry.

    They are in the correlation `rho` of Σ, and in relative changes of the row's and the column's
    variance. `unit` is the relative change of each variance for a unit change in the layer below.
    """

    unit: PerPoint
    rho: Square
    by_rho: Square
    by_row: Square
    by_rho_rho: Square
    by_rho_row: Square
    by_row_row: Square
    by_row_column: Square

    @property
    def linear(self) -> Linear:
        """The first derivative."""
        root = self.unit**0.5
        by_diagonal = (self.by_row - self.rho * self.by_rho / 2) * self.unit[:, None]
        return Linear(self.by_rho * root[:, None] * root, by_diagonal)

    def _curvature(self, below: Fluctuation) -> Square:
        """The mean of the second-order term."""
        rho, root = self.rho, jnp.sqrt(self.unit)
        pair_unit = root[:, None] * root
        # Mean products of the relative changes in the covariance and in the two variances.
        cov_cov = below.squares * pair_unit**2
        cov_row = below.with_diagonal * pair_unit * self.unit[:, None]
        row_column = below.diagonals * pair_unit**2
        row_row = row_column.diagonal()[:, None]
        rho_row = cov_row - rho * (row_row + row_column) / 2
        # Each sum below is the row's half. The transpose adds the column's.
        rho_rho = cov_cov / 2 - rho * cov_row + rho**2 * (row_row + row_column) / 4
        rho_mean = rho * (row_row - row_column) / 8 - rho_row / 2
        half = (
            self.by_rho * rho_mean
            + self.by_rho_rho * rho_rho / 2
            + self.by_rho_row * rho_row
            + (self.by_row_row * row_row + self.by_row_column * row_column) / 2
        )
        return half + half.T


@jax.jit
def carry_up(step: Derivatives, below: Fluctuation) -> Fluctuation:
    """The fluctuation of a layer's moments that one in the layer below causes."""
    linear = step.linear
    own, by_row, by_column = linear.own, linear.by_diagonal, linear.by_diagonal.T
    gain = linear.on_diagonal
    # The mean products of the new δ_ij with the old δ_ij, and with the old δ_ii.
    with_own = own * below.squares + by_row * below.with_diagonal
    with_own += by_column * below.with_diagonal.T
    with_row = own * below.with_diagonal + by_column * below.diagonals
    with_row += by_row * below.diagonals.diagonal()[:, None]
    return Fluctuation(
        mean=linear.of(below.mean) + step._curvature(below),
        squares=own * with_own + by_row * with_row + by_column * with_row.T,
        with_diagonal=gain[:, None] * with_row,
        diagonals=gain[:, None] * gain * below.diagonals,
    )
