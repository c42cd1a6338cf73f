"""Square roots of covariance matrices that may be singular."""

import jax
import jax.numpy as jnp

from jaxtp._runtime.precision import Array, dot
from jaxtp.model.special import safe_sqrt


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return safe_sqrt(values), vectors


@jax.custom_jvp
def symmetric_root(matrix: Array) -> Array:
    """The symmetric square root.

    Its derivative stays bounded where Cholesky's explodes at a tiny pivot, and is defined at
    repeated eigenvalues, where that of `eigh` is not.
    """
    roots, vectors = _spectrum(matrix)
    return dot(vectors * roots, vectors.T)


@symmetric_root.defjvp
def _symmetric_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    roots, vectors = _spectrum(primals[0])
    sums = roots[:, None] + roots
    rotated = dot(dot(vectors.T, tangents[0]), vectors) / jnp.where(sums > 0, sums, jnp.inf)
    return dot(vectors * roots, vectors.T), dot(dot(vectors, rotated), vectors.T)


def triangular_root(matrix: Array) -> Array:
    """A lower-triangular root, which exists even where Cholesky's algorithm fails."""
    lower = jnp.linalg.qr(symmetric_root(matrix), mode="r").T
    return lower * jnp.where(jnp.diag(lower) < 0, -1, 1)
