"""Functions of a positive definite matrix, from one eigendecomposition.

The derivative of `eigh` is infinite at repeated eigenvalues. So the axes are held still, and the
matrix changes within them. That gives each function its exact first derivative, and no second.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, PerPoint, Scalar, Square
from jaxtp._numerics.products import cross_product
from jaxtp._numerics.roots import Axes, add_diagonal

Columns = Float[Array, "size columns"]


@jax.custom_jvp
def _rotated(matrix: Square, axes: Axes) -> Square:
    return jnp.diag(axes.values)


@_rotated.defjvp
@usual_promotion()
def _rotated_jvp(
    primals: tuple[Square, Axes], tangents: tuple[Square, Axes]
) -> tuple[Square, Square]:
    (_, axes), (change, _) = primals, tangents
    return jnp.diag(axes.values), cross_product(axes.vectors, dot(change, axes.vectors))


def _function_of_roots(
    value: Callable[[Array], Array], slope: Callable[[Array, Array], Array]
) -> Callable[[Square, Columns], Columns]:
    """A function of a diagonal matrix, applied to columns.

    Both arguments take square roots of eigenvalues. `slope` is the divided difference.
    """

    @jax.custom_jvp
    def applied(matrix: Square, columns: Columns) -> Columns:
        return value(jnp.sqrt(jnp.diag(matrix)))[:, None] * columns

    @applied.defjvp
    @usual_promotion()
    def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Columns, Columns]:
        (matrix, columns), (change, moved) = primals, tangents
        roots = jnp.sqrt(jnp.diag(matrix))[:, None]
        tangent = value(roots) * moved + dot(slope(roots, roots.T) * change, columns)
        return value(roots) * columns, tangent

    return applied


_root = _function_of_roots(lambda a: a, lambda a, b: 1 / (a + b))
_inverse_root = _function_of_roots(lambda a: 1 / a, lambda a, b: -1 / (a + b) / a / b)


class Spectrum(NamedTuple):
    """A matrix along its own axes. Its value is diagonal, though its derivative is not."""

    matrix: Square

    @classmethod
    def of(cls, matrix: Square, axes: Axes) -> "Spectrum":
        """That of a matrix with these axes."""
        return cls(_rotated(matrix, axes))

    @property
    def values(self) -> PerPoint:
        """The eigenvalues."""
        return jnp.diag(self.matrix)

    def affine(self, factor: Scalar | float, shift: Scalar | float) -> "Spectrum":
        """That of factor × matrix + shift × I."""
        return Spectrum(add_diagonal(factor * self.matrix, shift))

    def root(self, columns: Columns) -> Columns:
        """The symmetric square root, times columns that are along the axes."""
        return _root(self.matrix, columns)

    def inverse_root(self, columns: Columns) -> Columns:
        """The same for its inverse."""
        return _inverse_root(self.matrix, columns)


class FixedSpectrum(NamedTuple):
    """The same for a matrix that stays diagonal, at a cost linear in its size."""

    values: PerPoint

    def affine(self, factor: Scalar | float, shift: Scalar | float) -> "FixedSpectrum":
        """That of factor × matrix + shift × I."""
        return FixedSpectrum(factor * self.values + shift)

    def root(self, columns: Columns) -> Columns:
        """The square root, times columns."""
        return jnp.sqrt(self.values)[:, None] * columns

    def inverse_root(self, columns: Columns) -> Columns:
        """The same for its inverse."""
        return columns / jnp.sqrt(self.values)[:, None]
