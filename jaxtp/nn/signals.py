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
from jaxtyping import Float

from jaxtp._core.devices import on_accelerator
from jaxtp._core.types import Array, Count, Inputs, Key
from jaxtp._numerics.random import normal_block
from jaxtp.nn.moments import Gram, Root, gram_of

BLOCK = 64
LARGE_BLOCK = 256  # Faster for each neuron, but a narrow layer would waste most of it.
_ACCELERATOR_BLOCK = 4096  # A loop whose length is traced meets the host at every block.


def block_sizes() -> tuple[int, ...]:
    """A layer takes as many of the first size as fit, then of the next, and rounds up the last."""
    return (_ACCELERATOR_BLOCK, LARGE_BLOCK, BLOCK) if on_accelerator() else (LARGE_BLOCK, BLOCK)


class Noise(NamedTuple):
    """The randomness of a layer's draw.

    Its values at the first `train` points depend on `train_key` alone, so that test points can
    be added to a draw afterwards.
    """

    train_key: Key
    test_key: Key
    train: int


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


def _noise(key: Key, first: Count, rows: int, size: int, dtype: np.dtype) -> Array:
    """The noise of `size` neurons from number `first`, which is the same on every device."""
    if size <= LARGE_BLOCK:
        return normal_block(key, first, rows, size, dtype)
    starts = first + jnp.arange(0, size, LARGE_BLOCK)
    side_by_side = jax.vmap(
        lambda start: normal_block(key, start, rows, LARGE_BLOCK, dtype), out_axes=1
    )
    return side_by_side(starts).reshape(rows, size)


class Undrawn(Signal):
    """`width` independent neurons with covariance `moments`, not yet drawn.

    The first `noise.train` rows of the noise that `root` takes come from the training key.
    """

    root: Root
    noise: Noise
    width: Count

    def _block(self, first: Count, size: int) -> Float[Array, "points block"]:
        train_key, test_key, train = self.noise
        parts = [(train_key, train), (test_key, self.root.noise_rows - train)]
        dtype = self.root.shared.dtype
        noise = [_noise(key, first, rows, size, dtype) for key, rows in parts if rows]
        if not noise:  # There are no points.
            return jnp.zeros((0, size), dtype)
        return self.root.neurons(jnp.vstack(noise))

    def summed(self, activation: Callable[[Array], Array]) -> Signal:
        """Draw the neurons, and keep the second moments of their activations."""
        anchors = self.moments.matrix.shape[1]
        width = jnp.asarray(self.width, self.moments.matrix.dtype)

        def add(size: int, index: Count, total: Gram) -> Gram:
            present = index * size + jnp.arange(size) < self.width
            features = jnp.where(present, activation(self._block(index * size, size)), 0)
            return jax.tree.map(jnp.add, total, gram_of(features, anchors, width))

        total = jax.tree.map(jnp.zeros_like, self.moments)
        done: Count = 0
        for size in block_sizes():
            end = (self.width + BLOCK - 1) // BLOCK if size == BLOCK else self.width // size
            total = jax.lax.fori_loop(done // size, end, functools.partial(add, size), total)
            done = end * size
        return Signal(total)
