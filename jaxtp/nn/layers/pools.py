"""Layers that average over positions, or do away with them."""

import abc
import math
from collections.abc import Sequence

import equinox as eqx

from jaxtp._core.types import Array, Inputs, Key, Shape
from jaxtp.nn.layers.base import AnyMoments, Integration, Layer, Parameters, Points, Site, WideLaw
from jaxtp.nn.layers.windows import Window
from jaxtp.nn.positions import VECTOR, Layout
from jaxtp.nn.signals import Drawn, Features


class Pool(Layer):
    """A linear map of each channel's positions, which leaves Gaussian channels Gaussian."""

    needs_positions = True

    @property
    def keeps_shape(self) -> bool:
        return False

    @abc.abstractmethod
    def layout_after(self, layout: Layout) -> Layout:
        """That of its outputs' moments."""

    @abc.abstractmethod
    def pooled(self, entries: Array, layout: Layout) -> Array:
        """Its outputs' moments."""

    def shape_after(self, shape: Shape, width: int) -> Shape:
        return (*self.layout_after(Layout(shape[:-1])).positions, shape[-1])

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        layout = moments.layout
        return moments.mapped(lambda each: self.pooled(each, layout), self.layout_after(layout))

    def extend(self, key: Key, site: Site, signal: Features, points: Points) -> Features:
        moments = self.limit(signal.moments, Integration())
        if isinstance(signal, Drawn):
            return signal.mapped(lambda values: self.apply((), values), moments)
        # From the pooled neurons, so that the moments between all positions are never computed.
        return Features.of(self.apply((), signal.values), points.anchors, moments.layout.crossed)


class AvgPool(Pool):
    """The mean over a window, with no padding.

    Args:
        window: Its size: one number, or one for each axis of the positions.
        strides: Its steps. By default its size.
    """

    window: Window = eqx.field(static=True)
    crosses = True

    def __init__(
        self, window: int | Sequence[int], strides: int | Sequence[int] | None = None
    ) -> None:
        self.window = Window.checked(window, window if strides is None else strides, "valid")

    def __repr__(self) -> str:
        return f"AvgPool({self.window.size}, strides={self.window.strides})"

    def described(self) -> dict[str, object]:
        return {"layer": "AvgPool", **self.window.described()}

    def layout_after(self, layout: Layout) -> Layout:
        return layout._replace(positions=self.window.positions_after(layout.positions))

    def _mean(self, array: Array, first_axis: int, positions: Shape) -> Array:
        for axis, slide in enumerate(self.window.slides(positions), first_axis):
            array = slide.total(array, (axis,))
        return array / self.window.area(positions)

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return self._mean(features, 1, features.shape[1:-1])

    def pooled(self, entries: Array, layout: Layout) -> Array:
        positions = layout.positions
        return self._mean(self._mean(entries, 0, positions), len(positions), positions)


def _mean_over(entries: Array, axes: Shape) -> Array:
    """The mean over the leading axes, as one axis: JAX 0.11 can crash on sums of a high rank."""
    others = entries.shape[len(axes) :]
    return entries.reshape(math.prod(axes), *others).mean(axis=0)


class GlobalAvgPool(Pool):
    """The mean over all the positions, which gives a vector of the channels."""

    crosses = True
    ends_positions = True

    def layout_after(self, layout: Layout) -> Layout:
        return VECTOR

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return features.mean(axis=tuple(range(1, features.ndim - 1)))

    def pooled(self, entries: Array, layout: Layout) -> Array:
        return _mean_over(entries, layout.axes)


class Flatten(Pool):
    """One vector of every channel at every position."""

    ends_positions = True
    needs_average = True

    def law_after(self, law: WideLaw) -> WideLaw:
        return law._replace(gaussian=False, fresh=False)

    def layout_after(self, layout: Layout) -> Layout:
        return VECTOR

    def shape_after(self, shape: Shape, width: int) -> Shape:
        return (math.prod(shape),)

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return features.reshape(len(features), math.prod(features.shape[1:]))

    def pooled(self, entries: Array, layout: Layout) -> Array:
        return _mean_over(layout.equal(entries), layout.positions)


class Uncross(Pool):
    """Drops the moments between different positions. It follows the last `AvgPool`."""

    def layout_after(self, layout: Layout) -> Layout:
        return layout._replace(crossed=False)

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return features

    def pooled(self, entries: Array, layout: Layout) -> Array:
        return layout.equal(entries)
