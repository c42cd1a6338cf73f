"""Which layer a module without weights is, from what it does to random inputs.

Pools and reshapes are mostly written as lambdas, so there is no type to go by.
"""

import contextlib
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Inputs, Shape
from jaxtp.frameworks.base import Module
from jaxtp.nn.activations import as_activation, built_in_like, built_in_of
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.normalisation import LayerNorm
from jaxtp.nn.layers.pools import AvgPool, Flatten, GlobalAvgPool

Run = Callable[[Inputs], Inputs]

_ROWS = 3
# By the rank. The large positions show any crop. The prime ones show any padding or rounding up.
_LARGE = ((), (5040,), (240, 252))
_PRIME = ((), (1009,), (61, 59))
_FEW_CHANNELS = 4
_TOLERANCE = 1e-4  # It lets a layer norm have the usual epsilon.
_NO_SUCH_LAYER = (
    "jaxtp has no such layer. Those without weights are activations, means over windows without "
    "padding or over all positions, flattenings, and layer norms over the channels with an epsilon "
    "up to 1e-5. In place of a max pool, use a mean."
)


class Trial(NamedTuple):
    """Inputs, and what the module makes of them."""

    x: np.ndarray
    outputs: np.ndarray

    def gives(self, layer: Layer) -> bool:
        """Whether those are this layer's, but for axes of length one."""
        found, expected = self.outputs.squeeze(), np.squeeze(layer.apply((), self.x))
        return found.shape == expected.shape and np.allclose(found, expected, _TOLERANCE, 1e-6)

    @property
    def is_flattened(self) -> bool:
        """Whether each row has become a vector. The prior gives every order the same law."""
        rows = self.x.reshape(_ROWS, -1)
        return self.outputs.shape == rows.shape and np.array_equal(
            np.sort(self.outputs), np.sort(rows)
        )


def _trial(run: Run, shape: Shape) -> Trial:
    # Neighbours differ in sign, so a layer norm never divides by nearly nothing.
    signs = 1 - 2 * (np.indices((_ROWS, *shape)).sum(axis=0) % 2)
    x = (signs * np.random.default_rng(0).uniform(1, 5, signs.shape)).astype(np.float32)
    try:
        return Trial(x, np.asarray(run(x)))
    except Exception as error:  # It is the user's code, and may raise anything.
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 120)
        raise JaxtpError(
            f"it failed on a trial row of shape {shape}, channels last ({cause}). A layer without "
            "weights must take any number of positions: to flatten, write jnp.ravel in Equinox "
            "and x.reshape(len(x), -1) in Flax."
        ) from error


def _trials(run: Run, rank: int, channels: int) -> list[Trial]:
    prime = _trial(run, (*_PRIME[rank], channels))
    try:
        return [_trial(run, (*_LARGE[rank], min(channels, _FEW_CHANNELS))), prime]
    except JaxtpError:  # It knows its number of channels.
        return [_trial(run, (*_LARGE[rank], channels)), prime]


def _pool(run: Run, trial: Trial) -> AvgPool:
    """The only one that it could be. The mean of a window's indices gives its place and size."""
    sizes, strides = [], []
    for axis, indices in enumerate(np.indices(trial.x.shape, np.float32)[1:-1], 1):
        means = np.moveaxis(np.asarray(run(np.asarray(indices))), axis, 0)
        first, second = means.reshape(len(means), -1)[:2, 0]
        sizes.append(round(2 * float(first) + 1))
        strides.append(round(float(second - first)))
    return AvgPool(sizes, strides)


def _candidates(module: Module, run: Run, trial: Trial) -> Iterator[Layer]:
    with contextlib.suppress(JaxtpError, TypeError, ValueError, IndexError):
        yield Elementwise(built_in_like(as_activation(module)))
    yield Elementwise(as_activation("identity"))  # A vector may be reshaped, or lose its axis.
    yield LayerNorm()
    if trial.x.ndim > 2:
        yield GlobalAvgPool()
        with contextlib.suppress(JaxtpError, ValueError, OverflowError):
            pool = _pool(run, trial)
            pool.shape_after((*_PRIME[trial.x.ndim - 2], 1), 0)
            yield pool


def identify(module: Module, run: Run, rank: int, channels: int) -> Layer | None:
    """The layer that `run` is on inputs with `rank` axes of positions, or `None` if it is idle."""
    if (known := built_in_of(module)) is not None:
        return None if known.name == "identity" else Elementwise(known)
    trials = _trials(run, rank, channels)
    if rank and all(each.is_flattened for each in trials):
        return Flatten()
    for layer in _candidates(module, run, trials[0]):
        if all(each.gives(layer) for each in trials):
            return None if layer.label == "identity" else layer
    raise JaxtpError(_NO_SUCH_LAYER)
