"""Random numbers that are quick to compile and to draw.

On a CPU, each call of `jax.random` is a loop that takes a tenth of a second to compile. Here
Threefry's rounds are written out, so that they fuse into one pass. That, and normals in float32,
make a wide network's draws more than twice as fast. The keys are Threefry's, as from `as_key`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxtp._core.checks import as_key
from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Count, Key, Scalar, Shape
from jaxtp._numerics.special import polynomial

Words = UInt32[Array, "*shape"]
KeyWords = UInt32[Array, "*shape 2"]
Schedule = UInt32[Array, "*shape 12"]
COLUMNS = 16  # Normals come in groups of this many columns.
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(7)]
_GAMMA_ATTEMPTS = 16  # Each fails less than once in twenty, so all do less than once in 10²⁰.


def random_source(key: Key, *numbers: int) -> np.random.Generator:
    """A NumPy generator, for work on the host, that depends on a JAX key and these numbers."""
    return np.random.default_rng([*jax.random.key_data(key).tolist(), *numbers])


def key_schedule(key: KeyWords) -> Schedule:
    """What Threefry adds to its two words at the start, and after each four rounds."""
    xp = namespace(key)
    first, second = key[..., :1], key[..., 1:]
    parity = first ^ second ^ np.uint32(0x1BD11BDA)
    groups, sides = np.divmod(np.arange(12, dtype=np.uint32), 2)
    which = (groups + sides) % 3
    return xp.where(which == 0, first, xp.where(which == 1, second, parity)) + groups * sides


def threefry(schedule: Schedule, left: Words, right: Words) -> tuple[Words, Words]:
    """Threefry-2x32 at these counters, in NumPy or in JAX. The arguments broadcast."""
    left, right = left + schedule[..., 0], right + schedule[..., 1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            left = left + right
            right = ((right << turn) | (right >> (32 - turn))) ^ left
        left, right = left + schedule[..., 2 * group], right + schedule[..., 2 * group + 1]
    return left, right


def fold_on_host(key: Key, numbers: Int[np.ndarray, " keys"]) -> KeyWords:
    """The words of `jax.random.fold_in` of each number. It compiles nothing."""
    words, counters = np.asarray(jax.random.key_data(key))[None], numbers.astype(np.uint32)
    return np.stack(threefry(key_schedule(words), np.zeros_like(counters), counters), axis=-1)


def key_of(words: KeyWords) -> Key:
    """The Threefry keys with these words."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def folded(key: Key, number: int) -> Key:
    """`jax.random.fold_in`, on the host."""
    return key_of(fold_on_host(key, np.array([number]))[0])


@jax.jit(static_argnames="count")
def split(key: Key, count: int) -> Key:
    """`jax.random.split`, inside a compiled program."""
    counters = jnp.arange(count, dtype=np.uint32)
    words = threefry(key_schedule(jax.random.key_data(key)), jnp.zeros_like(counters), counters)
    # The barrier keeps XLA from copying the rounds into each user of a key.
    return key_of(jax.lax.optimization_barrier(jnp.stack(words, axis=-1)))


@jax.jit(static_argnames="count")
def normal_rows(
    schedules: Schedule, rows: Int[Array, " rows"], first: Count, count: int
) -> Float[jax.Array, "rows count"]:
    """A part of the endless matrix of standard normals that a key gives. Each row may have its own.

    It has `count` columns from number `first`, and `COLUMNS` divides both. It is Box–Muller in
    float32, which omits radii beyond 6.6. Those have probability 2e-10.
    """
    pairs = (jnp.asarray(first, np.uint32) >> 1) + np.arange(count // 2, dtype=np.uint32)
    for_radius, for_angle = threefry(
        schedules[..., None, :], rows.astype(np.uint32)[:, None], pairs
    )

    def uniform(words: Words) -> Array:
        return ((words >> 1).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-31

    radius = jnp.sqrt(-2 * jnp.log(uniform(for_radius)))
    radius = jnp.where(for_angle & 1, radius, -radius)  # The angle spans half of the circle.
    angle = math.pi * (uniform(for_angle) - 0.5)
    sine, cosine = angle * polynomial(_SINE, angle * angle), polynomial(_COSINE, angle * angle)
    # A pass on a CPU has one output. As two arrays, the pair would take all the rounds twice.
    both = jax.lax.optimization_barrier(jax.lax.complex(radius * cosine, radius * sine))
    both = both.reshape(len(rows), count // COLUMNS, 1, COLUMNS // 2)
    return jnp.where(np.array([[True], [False]]), both.real, both.imag).reshape(len(rows), count)


def normals(key: Key, shape: Shape, dtype: np.dtype, row: Count = 0) -> jax.Array:
    """Standard normals from one row of that matrix."""
    total, rows = math.prod(shape), jnp.full(1, row, np.uint32)
    values = normal_rows(key_schedule(jax.random.key_data(key)), rows, 0, total + -total % COLUMNS)
    return values[0, :total].reshape(shape).astype(dtype)


@jax.custom_jvp
def _gamma_from(shape: Scalar, proposals: Array, exponentials: Array) -> Scalar:
    """Marsaglia and Tsang's (2000) draw, for a shape of at least one: the first that passes."""
    mode = shape - 1 / 3
    step = proposals / jnp.sqrt(9 * mode)
    log_ratios = proposals**2 / 2 + mode * (3 * jnp.log1p(step) - step * (3 + step * (3 + step)))
    return mode * (1 + step[jnp.argmax(exponentials + log_ratios > 0)]) ** 3


_gamma_from.defjvps(
    lambda change, draw, shape, *_: change * jax.lax.random_gamma_grad(shape, draw), None, None
)


def log_gamma_draw(key: Key, shape: Scalar) -> Scalar:
    """The logarithm of a draw from the Gamma law with this shape."""
    shape = jnp.asarray(shape)
    proposals, first, second = normals(as_key(key), (3, _GAMMA_ATTEMPTS + 1), shape.dtype)
    exponentials = (first**2 + second**2) / 2
    raised = _gamma_from(shape + 1, proposals[1:], exponentials[1:])
    return jnp.log(raised) - exponentials[0] / shape


def normal_arrays(key: Key, row: Count, shapes: list[Shape], dtype: np.dtype) -> list[jax.Array]:
    """Arrays of these shapes from one call of `normals`."""
    return parted(normals(key, (sum(map(math.prod, shapes)),), dtype, row), shapes)


def parted(values: Float[jax.Array, " entries"], shapes: list[Shape]) -> list[jax.Array]:
    """A vector cut into arrays of these shapes."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = jnp.split(values, ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
