"""Random streams and draws that compile quickly.

On a CPU each use of JAX's generator, `split` and `fold_in` included, compiles to a loop of its
own. A sampler that used them freely spent more time compiling than sampling.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array


def random_source(key: jax.Array, *numbers: int) -> np.random.Generator:
    """A NumPy generator, for work on the host, that depends on a JAX key and these numbers."""
    return np.random.default_rng([*jax.random.key_data(key).tolist(), *numbers])


def _scramble(word: Array) -> Array:
    """MurmurHash3's 32-bit finaliser, a bijection."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def stream(key: Array, *numbers: Array) -> Array:
    """The key of a numbered stream, like repeated `fold_in`.

    Threefry gives independent bits for any two distinct keys, so keys need only be kept apart.
    Three Feistel rounds do that, and fuse into the code around them.
    """
    data = jax.random.key_data(key)
    left, right = data[0], data[-1]
    for number in numbers:
        left += _scramble(right + jnp.asarray(number).astype(np.uint32) + np.uint32(0x9E3779B9))
        right ^= _scramble(left)
        left += _scramble(right)
    return jax.random.wrap_key_data(jnp.stack([left, right]), impl="threefry2x32")


def streams(key: Array, count: int) -> list[Array]:
    """The first streams of a key, like `split`."""
    return [stream(key, number) for number in range(count)]


def random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    """64 bits for each entry from a `stream`: Threefry-2x32, as in `jax.random.bits`.

    Its 20 rounds are written out so that they fuse into one pass. On a CPU JAX loops over them,
    which for a small block costs far more than the arithmetic.
    """
    data = jax.random.key_data(key)
    keys = data[0], data[1], data[0] ^ data[1] ^ np.uint32(0x1BD11BDA)
    left, right = keys[0], jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape) + keys[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            left += right
            right = ((right << turn) | (right >> (32 - turn))) ^ left
        left += keys[group % 3]
        right += keys[(group + 1) % 3] + np.uint32(group)
    return (left.astype(np.uint64) << 32) | right


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def log_gamma(key: Array, a: Array, shape: tuple[int, ...]) -> Array:
    """Logarithms of Gamma(a) draws, by Marsaglia and Tsang's exact method for a + 1."""
    d, dtype = a + 2 / 3, jnp.result_type(a)

    def propose(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, value, waiting = carry
        u = jax.random.uniform(stream(key, attempt), (4, *shape), dtype)
        logs = jnp.log1p(-u)
        z = jnp.sqrt(-2 * logs[0]) * jnp.cos(2 * np.pi * u[1])
        t = z / jnp.sqrt(9 * d)
        log_v = 3 * jnp.log1p(jnp.where(t > -1, t, 0))
        rejected = (t <= -1) | (logs[2] > z * z / 2 + d * (log_v - jnp.expm1(log_v)))
        # A Gamma(a + 1) draw times U^(1/a) is a Gamma(a) draw.
        draw = jnp.log(d) + log_v + logs[3] / a
        return attempt + 1, jnp.where(waiting, draw, value), waiting & rejected

    start = jnp.uint32(0), jnp.zeros(shape, dtype), jnp.ones(shape, bool)
    return jax.lax.while_loop(lambda carry: carry[2].any(), propose, start)[1]


@log_gamma.defjvp
def _log_gamma_jvp(shape: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The implicit derivative, which holds the draw's quantile fixed.
    value = log_gamma(*primals, shape)
    draw = jnp.maximum(jnp.exp(value), jnp.finfo(value.dtype).tiny)
    slope = jax.lax.random_gamma_grad(jnp.broadcast_to(primals[1], shape), draw) / draw
    return value, slope * tangents[1]
