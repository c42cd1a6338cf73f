"""Square roots of covariance matrices, which may be singular."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxtp._core.precision import dot
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, PerPoint, Square
from jaxtp._numerics.special import safe_sqrt


def add_diagonal(matrix: Square, diagonal: Array | float) -> jax.Array:
    """`matrix + diag(diagonal)`, where `diagonal` may be one number."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), diagonal, 0) + matrix


def cholesky(matrix: Square, diagonal: Array | float) -> Square:
    """The lower Cholesky factor of `matrix + diag(diagonal)`."""
    return jax.lax.linalg.cholesky(add_diagonal(matrix, diagonal), symmetrize_input=False)


def whiten(lower: Square, values: Array) -> Array:
    """`lower⁻¹ values`."""
    return solve_triangular(lower, values, lower=True)


class Inverse(NamedTuple):
    """U = L⁻ᵀ, and U Uᵀ, the inverse of L Lᵀ."""

    upper: Square
    square: Square


def invert(lower: Square) -> Inverse:
    """The inverse of a Cholesky factor. Halving skips the zero blocks, most of the arithmetic.

    It works with U since on a CPU a product is half as fast if its left factor is transposed.
    """
    if len(lower) <= 300:
        upper = whiten(lower, jnp.eye(len(lower), dtype=lower.dtype)).T
        return Inverse(upper, dot(upper, upper.T))
    half = len(lower) // 2
    top, top_square = invert(lower[:half, :half])
    bottom, bottom_square = invert(lower[half:, half:])
    corner = -dot(dot(top, lower[half:, :half].T), bottom)
    cross = dot(corner, bottom.T)
    return Inverse(
        jnp.block([[top, corner], [jnp.zeros_like(corner.T), bottom]]),
        jnp.block([[top_square + dot(corner, corner.T), cross], [cross.T, bottom_square]]),
    )


class Axes(NamedTuple):
    """A symmetric matrix's eigenvalues, none below zero, and its eigenvectors as columns."""

    values: PerPoint
    vectors: Square


def axes_of(matrix: Square) -> Axes:
    """NaN for a matrix that is not finite. A GPU's solver may raise on one, so it gets none."""
    is_finite = jnp.isfinite(matrix + matrix.T).all()  # `eigh` forms this sum, which may overflow.
    values, vectors = jnp.linalg.eigh(jnp.where(is_finite, matrix, 0))
    return Axes(jnp.where(is_finite, jnp.maximum(values, 0), jnp.nan), vectors)


def _spectrum(matrix: Square) -> tuple[PerPoint, Square]:
    values, vectors = axes_of(matrix)
    return safe_sqrt(values), vectors


@jax.custom_jvp
def symmetric_root(matrix: Square) -> Square:
    """The symmetric square root.

    Its derivative stays bounded where Cholesky's explodes at a tiny pivot, and is defined at
    repeated eigenvalues, where that of `eigh` is not.
    """
    roots, vectors = _spectrum(matrix)
    return dot(vectors * roots, vectors.T)


@symmetric_root.defjvp
@usual_promotion()
def _symmetric_root_jvp(primals: tuple[Square], tangents: tuple[Square]) -> tuple[Square, Square]:
    roots, vectors = _spectrum(primals[0])
    sums = roots[:, None] + roots
    rotated = dot(dot(vectors.T, tangents[0]), vectors) / jnp.where(sums > 0, sums, jnp.inf)
    return dot(vectors * roots, vectors.T), dot(dot(vectors, rotated), vectors.T)


def triangular_root(matrix: Square) -> Square:
    """A lower-triangular root, which exists even where Cholesky's algorithm fails."""
    lower = jnp.linalg.qr(symmetric_root(matrix), mode="r").T
    return lower * jnp.where(jnp.diag(lower) < 0, -1, 1)
