"""What passes from layer to layer while a finite network is drawn from the prior.

Its neurons need not exist. They are made a block at a time and summed into moments, so that one
compilation and one memory serve all widths.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jaxtyping import Float

from jaxtp._core.devices import on_accelerator
from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Count, Inputs, Key
from jaxtp._numerics.random import COLUMNS, Schedule, key_schedule, normal_rows
from jaxtp.nn.moments import Gram, Root, gram_of

FEW_ANCHORS = 12  # With fewer, starting each step of a draw takes longer than its arithmetic.
_MANY_ANCHORS = 128
_BLOCK = 64
_LARGE_BLOCK = 256
_ACCELERATOR_BLOCK = 4096  # A loop whose length is traced meets the host at every block.


def least_block(anchors: int) -> int:
    """A CPU draws a multiple of this many neurons."""
    return _BLOCK if anchors >= FEW_ANCHORS else COLUMNS


def block_sizes(anchors: int) -> tuple[int, ...]:
    """A layer takes as many of the first size as fit, then of the next, and rounds up the last.

    Each size takes time to compile. A large block is quicker only beside a large matrix of moments,
    and a narrow layer wastes most of it.
    """
    if on_accelerator():
        return _ACCELERATOR_BLOCK, _LARGE_BLOCK, _BLOCK
    return (_LARGE_BLOCK, _BLOCK) if anchors >= _MANY_ANCHORS else (least_block(anchors),)


class Noise(NamedTuple):
    """The randomness of a layer's draw.

    Its values at the first `train` points depend on `train_key` alone, so that test points can
    be added to a draw afterwards. If `rough`, an activation may be taken in float32.
    """

    train_key: Key
    test_key: Key
    train: int
    rough: bool

    def schedules(self, rows: int) -> Schedule:
        """That of each row's key."""
        train_words, test_words = map(jax.random.key_data, (self.train_key, self.test_key))
        keys = jnp.where(np.arange(rows)[:, None] < self.train, train_words, test_words)
        return optimization_barrier(key_schedule(keys))


class Signal(eqx.Module):
    """Neurons of which only the second moments are known."""

    moments: Gram


class Features(Signal):
    """Neurons whose values are known, as the inputs' are."""

    values: Inputs

    @classmethod
    def of(cls, values: Inputs, anchors: int, crossed: bool = False) -> "Features":
        """These neurons with their own moments. A program that uses none does not compute them."""
        return Features(gram_of(values, anchors, crossed=crossed), values)


class Drawn(Features):
    """Neurons that the prior makes Gaussian, with the covariance `moments`."""

    def mapped(self, linear: Callable[[Inputs], Inputs], moments: Gram) -> "Drawn":
        """These neurons after a linear map, which gives them those moments."""
        return Drawn(moments, linear(self.values))


class Pulled(Drawn):
    """Such neurons in a posterior draw.

    Attributes:
        nearby: u z + √(1 − u²) z′ for each neuron z, with u uniform and z′ from the prior.
        pull: The covariance times the gradient of the log evidence in z.
    """

    nearby: Inputs
    pull: Inputs

    def mapped(self, linear: Callable[[Inputs], Inputs], moments: Gram) -> "Pulled":
        return Pulled(moments, linear(self.values), linear(self.nearby), linear(self.pull))


class _Sums(NamedTuple):
    """Over some neurons: the products with the anchors, and the squares at the other points."""

    products: Float[Array, "points anchors"]
    squares: Float[Array, " others"]


class Undrawn(Signal):
    """`width` independent neurons with covariance `moments`, not yet drawn.

    The first `noise.train` rows of the noise that `root` takes come from the training key.
    """

    root: Root
    noise: Noise
    width: Count

    def summed(self, activation: Callable[[Array], Array]) -> Signal:
        """Draw the neurons, and keep the second moments of their activations."""
        (points, anchors), dtype = self.moments.matrix.shape, self.moments.matrix.dtype
        rows = np.arange(self.root.noise_rows, dtype=np.uint32)
        schedules = self.noise.schedules(len(rows))

        def add(size: int, index: Count, total: _Sums) -> _Sums:
            noise = normal_rows(schedules, rows, index * size, size).astype(dtype)
            present = index * size + np.arange(size, dtype=np.int32) < self.width
            features = jnp.where(present, activation(self.root.neurons(noise)), 0)
            # On a CPU the product is quicker with its right factor moved first.
            products = total.products + dot(features, optimization_barrier(features[:anchors].T))
            return _Sums(products, total.squares + jnp.sum(features[anchors:] ** 2, axis=1))

        total = _Sums(jnp.zeros((points, anchors), dtype), jnp.zeros(points - anchors, dtype))
        done: Count = 0
        sizes = block_sizes(anchors)
        for size in sizes:
            end = (self.width + (size - 1 if size == sizes[-1] else 0)) // size
            total = jax.lax.fori_loop(done // size, end, functools.partial(add, size), total)
            done = end * size
        diagonal = jnp.concatenate([jnp.diagonal(total.products), total.squares])
        width = jnp.asarray(self.width, dtype)
        return Signal(Gram(total.products / width, diagonal / width))
