"""Large matrices and long vectors, computed a block at a time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _length(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def _starts(length: int, most: int) -> tuple[list[int], int]:
    """Where equal blocks start, and their size. The last may overlap the one before."""
    count = math.ceil(length / most)
    size = math.ceil(length / count)
    return [min(i * size, length - size) for i in range(count)], size


def _take(rows: Any, start: Any, size: int) -> Any:
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size), rows)


def tile(block: Callable[[Any, Any], Any], rows1: Any, rows2: Any, side: int) -> Any:
    """`block(rows1, rows2)` from blocks of about `side`² entries, written in place.

    `rows2=None` means `rows1` again, and then only the upper blocks are computed.
    """
    symmetric = rows2 is None
    rows2 = rows1 if symmetric else rows2
    length1, length2 = _length(rows1), _length(rows2)
    if max(length1, length2) <= side or not length1 * length2:
        whole = block(rows1, rows2)
        return jax.tree.map(lambda k: (k + k.T) / 2, whole) if symmetric else whole

    (starts1, size1), (starts2, size2) = _starts(length1, side), _starts(length2, side)
    corners = np.array([(i, j) for i in starts1 for j in starts2 if j >= i or not symmetric])

    @jax.checkpoint  # A gradient recomputes each block instead of storing all its layers.
    def compute(i: Any, j: Any) -> Any:
        return block(_take(rows1, i, size1), _take(rows2, j, size2))

    def write(outputs: Any, corner: Any) -> tuple[Any, None]:
        i, j = corner

        def place(output: Any, piece: Any) -> Any:
            output = jax.lax.dynamic_update_slice(output, piece, (i, j))
            return jax.lax.dynamic_update_slice(output, piece.T, (j, i)) if symmetric else output

        # The barrier makes XLA compute the block once, apart from its two writes.
        return jax.tree.map(place, outputs, jax.lax.optimization_barrier(compute(i, j))), None

    shapes = jax.eval_shape(compute, 0, 0)
    empty = jax.tree.map(lambda piece: jnp.zeros((length1, length2), piece.dtype), shapes)
    return jax.lax.scan(write, empty, corners)[0]


def map_rows(fn: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """`fn(rows)` for a function that treats each row apart, on at most `most` rows at once."""
    length = _length(rows)
    if length <= most:
        return fn(rows)
    starts, size = _starts(length, most)
    pieces = jax.lax.map(jax.checkpoint(lambda i: fn(_take(rows, i, size))), np.array(starts))
    overlap = len(starts) * size - length
    return jax.tree.map(
        lambda p: jnp.concatenate([p[:-1].reshape(-1, *p.shape[2:]), p[-1, overlap:]]), pieces
    )
