"""A window that slides over the positions of a sequence or an image."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.checks import as_count, is_listed
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.precision import namespace, on_host
from jaxtp._core.types import Array, Shape

PADDINGS = ("same", "valid", "circular")


class Slide(NamedTuple):
    """A window along one axis."""

    size: int
    stride: int
    padding: str

    def length_after(self, length: int) -> int:
        """The number of places at which it stops."""
        if self.padding == "valid":
            return (length - self.size) // self.stride + 1
        return math.ceil(length / self.stride)

    def taps(self, array: Array, axes: Shape) -> list[Array]:
        """For each offset in the window, what it sees at each stop. `axes` move together."""
        length = array.shape[axes[0]]
        reach = (self.length_after(length) - 1) * self.stride + 1
        if (lacking := reach + self.size - 1 - length) > 0:
            ends = lacking // 2, lacking - lacking // 2
            widths = [ends if axis in axes else (0, 0) for axis in range(array.ndim)]
            mode = "wrap" if self.padding == "circular" else "constant"
            array = namespace(array).pad(array, widths, mode)
            if not on_host(array):  # Or XLA would compute all earlier layers again for each tap.
                array = jax.lax.optimization_barrier(array)

        def tap(offset: int) -> Array:
            seen = slice(offset, offset + reach, self.stride)
            return array[tuple(seen if axis in axes else slice(None) for axis in range(array.ndim))]

        return [tap(offset) for offset in range(self.size)]

    def total(self, array: Array, axes: Shape) -> Array:
        """The sum over the window."""
        first, *others = self.taps(array, axes)
        return sum(others, start=first)


def _as_lengths(value: object, name: str) -> int | Shape:
    if not is_listed(value):
        return as_count(value, name)
    lengths = tuple(as_count(each, f"Each entry of {name}") for each in value)
    if len(lengths) not in (1, 2):
        raise JaxtpError(f"{name} must have one entry for a sequence or two for an image: {value}.")
    return lengths


class Window(NamedTuple):
    """Its size and its strides are each one number for all the axes, or one for each."""

    size: int | Shape
    strides: int | Shape
    padding: str

    @classmethod
    def checked(cls, size: object, strides: object, padding: str) -> "Window":
        """The window that a user describes."""
        if not isinstance(padding, str) or padding.lower() not in PADDINGS:
            raise unknown("padding", padding, PADDINGS)
        return cls(_as_lengths(size, "window"), _as_lengths(strides, "strides"), padding.lower())

    def described(self) -> dict[str, int | list[int]]:
        """Its size and its strides, as JSON values under the names of a layer's arguments."""
        lengths = {"window": self.size, "strides": self.strides}
        return {name: np.asarray(value).tolist() for name, value in lengths.items()}

    def slides(self, positions: Shape) -> list[Slide]:
        """The window along each axis of these positions."""
        rank = len(positions)
        sizes, strides = (
            each if isinstance(each, tuple) else (each,) * rank
            for each in (self.size, self.strides)
        )
        if len(sizes) != rank or len(strides) != rank:
            raise JaxtpError(
                f"its window or its strides do not suit positions of shape {positions}. Inputs "
                "have channels last: give an image of one channel as x[..., None]."
            )
        return [Slide(*pair, self.padding) for pair in zip(sizes, strides, strict=True)]

    def positions_after(self, positions: Shape) -> Shape:
        """The shape of the places at which it stops."""
        after = tuple(map(Slide.length_after, self.slides(positions), positions))
        if min(after) < 1:
            raise JaxtpError(
                f"its window is larger than its input, whose positions are {positions}."
            )
        return after

    def area(self, positions: Shape) -> int:
        """The number of offsets in it."""
        return math.prod(slide.size for slide in self.slides(positions))
