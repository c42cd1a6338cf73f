"""Random numbers for the host, and standard normal noise for the neurons of wide layers."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from jaxtp._core.types import Count, Key, Shape
from jaxtp._numerics.special import log_of_uniform, polynomial

Words = UInt32[jax.Array, "rows columns"]
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(10)]


def random_source(key: Key, *numbers: int) -> np.random.Generator:
    """A NumPy generator, for work on the host, that depends on a JAX key and these numbers."""
    return np.random.default_rng([*jax.random.key_data(key).tolist(), *numbers])


def block_bits(key: Key, block: Count, rows: int, columns: int) -> tuple[Words, Words]:
    """Two words an entry, from Threefry-2x32 at the counters (block, entry).

    Block 0 is the halves of `jax.random.bits`. The 20 rounds are written out so that they fuse into
    one pass. On a CPU JAX loops over them, which for a small block costs more than the arithmetic.
    """
    data = jax.random.key_data(key)
    words = data[0], data[-1], data[0] ^ data[-1] ^ np.uint32(0x1BD11BDA)
    left = words[0] + jnp.asarray(block).astype(np.uint32)
    right = words[1] + jnp.arange(rows * columns, dtype=np.uint32).reshape(rows, columns)
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            left += right
            right = ((right << turn) | (right >> (32 - turn))) ^ left
        left += words[group % 3]
        right += words[(group + 1) % 3] + np.uint32(group)
    return left, right


def normal_block(
    key: Key, block: Count, rows: int, columns: int, dtype: np.dtype
) -> Float[jax.Array, "rows columns"]:
    """The standard normal matrix with this number, of those that a key gives.

    In float64 this is Box–Muller on two 32-bit uniforms, in one vectorised pass. It is kept
    because it makes a wide sweep on a CPU well over 20% faster than `jax.random.normal` does.
    It omits radii beyond 6.7, which have probability 1e-10.
    """
    if dtype != np.float64 or not rows:
        return jax.random.normal(jax.random.fold_in(key, block), (rows, columns), dtype)
    first, second = block_bits(key, block, rows, columns)

    def centred_uniform(word: Words) -> jax.Array:
        return (jax.lax.bitcast_convert_type(word, np.int32).astype(dtype) + 0.5) * 2.0**-32

    radius = jnp.sqrt(-2 * log_of_uniform(centred_uniform(first) + 0.5))
    angle = math.pi * centred_uniform(second)
    return radius * angle * polynomial(_SINE, angle * angle)


def normal_arrays(key: Key, block: Count, shapes: list[Shape], dtype: np.dtype) -> list[jax.Array]:
    """Arrays of these shapes from one `normal_block`, which is slow to compile."""
    total = sum(math.prod(shape) for shape in shapes)
    # The barrier keeps XLA from copying the generator into each array's users.
    return parted(
        jax.lax.optimization_barrier(normal_block(key, block, 1, total, dtype)[0]), shapes
    )


def parted(values: Float[jax.Array, " entries"], shapes: list[Shape]) -> list[jax.Array]:
    """A vector cut into arrays of these shapes."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = jnp.split(values, ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
