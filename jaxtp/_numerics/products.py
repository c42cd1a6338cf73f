"""Matrix products whose left factor is never a transposed view.

On a CPU, XLA takes about twice as long over such a product. Moving the entries first costs far
less, but the compiler folds a transposition back into the product unless it is stopped.
"""

import jax

from jaxtp._core.precision import dot
from jaxtp._core.types import Array


def cross_product(a: Array, b: Array) -> jax.Array:
    """`a.T @ b`."""
    return dot(jax.lax.optimization_barrier(a.T), b)


@jax.custom_vjp
def product(a: Array, b: Array) -> jax.Array:
    """`a @ b` of two matrices, with a fast gradient. It has no forward derivative."""
    return dot(a, b)


product.defvjp(
    lambda a, b: (dot(a, b), (a, b)),
    lambda kept, change: (dot(change, kept[1].T), cross_product(kept[0], change)),
)


@jax.custom_vjp
def row_products(a: Array) -> jax.Array:
    """`a @ a.T`, whose gradient takes one product and not two. It has no forward derivative."""
    return dot(a, a.T)


row_products.defvjp(lambda a: (dot(a, a.T), a), lambda a, change: (dot(change + change.T, a),))
