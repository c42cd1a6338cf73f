"""Large matrices and long vectors, computed a block at a time."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.devices import on_accelerator
from jaxtp._core.trees import count_rows
from jaxtp._core.types import Array, Count

# Trees of arrays: the rows of the inputs, and what is computed from them.
Rows = TypeVar("Rows")
Result = TypeVar("Result")
_ACCELERATOR_FACTOR = 16


def block_side(on_cpu: int) -> int:
    """The side of a block here. A CPU's stay in its cache, and an accelerator's must fill it."""
    return _ACCELERATOR_FACTOR * on_cpu if on_accelerator() else on_cpu


def _starts(length: int, most: int) -> tuple[list[int], int]:
    """Where equal blocks start, and their size. The last may overlap the one before."""
    count = math.ceil(length / most)
    size = math.ceil(length / count)
    return [min(i * size, length - size) for i in range(count)], size


def _take(rows: Rows, start: Count, size: int) -> Rows:
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size), rows)


@jax.custom_jvp
def _written(output: Array, piece: Array, shares: tuple[Array, Array], corner: Array) -> Array:
    """`output` with `piece` at `corner`.

    The product of a row's and a column's `shares` sums to one over all the writes to an entry.
    """
    return jax.lax.dynamic_update_slice(output, piece, tuple(corner))


@_written.defjvp
def _written_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    # Tangents are added, not written. The gradient of a write would copy the whole matrix.
    (_, _, (of_rows, of_columns), corner), (output, piece, _, _) = primals, tangents
    window = jax.lax.ScatterDimensionNumbers((0, 1), (), (0, 1))
    shared = piece * of_rows[:, None] * of_columns
    added = jax.lax.scatter_add(output, corner, shared, window, mode="promise_in_bounds")
    return _written(*primals), added


def tile(
    block: Callable[[Rows, Rows], Result], rows1: Rows, rows2: Rows | None, side: int
) -> Result:
    """`block(rows1, rows2)` from blocks of about `side`² entries, written in place.

    `rows2=None` means `rows1` again, and then only the upper blocks are computed.
    """
    symmetric = rows2 is None
    others = rows1 if rows2 is None else rows2
    length1, length2 = count_rows(rows1), count_rows(others)
    if max(length1, length2) <= side or not length1 * length2:
        whole = block(rows1, others)
        return jax.tree.map(lambda k: (k + k.T) / 2, whole) if symmetric else whole

    starts1, size1 = _starts(length1, side)
    starts2, size2 = _starts(length2, side)
    corners = np.array(
        [
            (i, j, row * size1 - i, column * size2 - j)
            for row, i in enumerate(starts1)
            for column, j in enumerate(starts2)
            if j >= i or not symmetric
        ]
    )

    @jax.checkpoint  # A gradient recomputes each block instead of storing all its layers.
    def compute(i: Count, j: Count) -> Result:
        return block(_take(rows1, i, size1), _take(others, j, size2))

    def write(outputs: Result, corner: Array) -> tuple[Result, None]:
        i, j, shared_rows, shared_columns = corner

        def place(output: Array, piece: Array) -> Array:
            of_rows = (jnp.arange(size1) >= shared_rows).astype(piece.dtype)
            of_columns = (jnp.arange(size2) >= shared_columns).astype(piece.dtype)
            if not symmetric:
                return _written(output, piece, (of_rows, of_columns), jnp.stack([i, j]))
            of_rows = jnp.where(i == j, of_rows / 2, of_rows)
            output = _written(output, piece, (of_rows, of_columns), jnp.stack([i, j]))
            return _written(output, piece.T, (of_columns, of_rows), jnp.stack([j, i]))

        # The barrier makes XLA compute the block once, apart from its two writes.
        return jax.tree.map(place, outputs, jax.lax.optimization_barrier(compute(i, j))), None

    shapes = jax.eval_shape(compute, 0, 0)
    empty = jax.tree.map(lambda piece: jnp.zeros((length1, length2), piece.dtype), shapes)
    filled, _ = jax.lax.scan(write, empty, corners)
    return filled


def map_rows(fn: Callable[[Rows], Result], rows: Rows, most: int) -> Result:
    """`fn(rows)` for a function that treats each row apart, on at most `most` rows at once."""
    length = count_rows(rows)
    if length <= most:
        return fn(rows)
    starts, size = _starts(length, most)
    pieces = jax.lax.map(jax.checkpoint(lambda i: fn(_take(rows, i, size))), np.array(starts))
    overlap = len(starts) * size - length

    def join(blocks: Array) -> Array:
        earlier = blocks[:-1].reshape(-1, *blocks.shape[2:])
        return jnp.concatenate([earlier, blocks[-1, overlap:]])

    return jax.tree.map(join, pieces)
