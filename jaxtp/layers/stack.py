"""A network as layers, and the one fold over them.

Like hidden layers form a *run*, whose arrays are stacked on a first axis. A long run is one
`lax.scan`, so that neither the program nor its compilation grows with the depth.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.trees import take_rows
from jaxtp._runtime.types import Array, Count, Inputs, Key, Shape
from jaxtp.layers.dense import Dense
from jaxtp.layers.layer import (
    AnyMoments,
    Integration,
    Layer,
    Parameters,
    Points,
    Size,
    Work,
    standard_normals,
)

Carry = TypeVar("Carry")
Item = TypeVar("Item")
Output = TypeVar("Output")
# One entry for each layer of each run, stacked like the run.
PerLayer: TypeAlias = list[Item]

_UNROLLED = 2  # A run this short compiles and differentiates faster without a loop around it.


class Run(NamedTuple):
    """`repeats` like hidden layers, from number `first` (from 0). Each is `layers`, in turn."""

    layers: tuple[Layer, ...]
    first: int
    repeats: int


class Place(NamedTuple):
    """Which hidden layer a step is in. `number` may be traced; `first` of its run never is."""

    number: Count
    first: int

    def width(self, widths: tuple[int, ...] | Array) -> Count:
        """Its width: a plain number, unless the widths are an array that may be traced."""
        return widths[self.first] if isinstance(widths, tuple) else widths[self.number]


class Sized(NamedTuple):
    """A layer of a run, with its size and the number of times that it is repeated."""

    layer: Layer
    size: Size
    repeats: int


class Stack(NamedTuple):
    """The hidden layers of a network, and the dense layer that reads them out."""

    runs: tuple[Run, ...]
    readout: Dense

    @property
    def layers(self) -> PerLayer[Layer]:
        """The hidden layers."""
        return [layer for run in self.runs for layer in run.layers]

    @property
    def no_items(self) -> PerLayer[None]:
        """The items of a fold whose step takes none."""
        return [None] * len(self.layers)

    def fold(
        self,
        step: Callable[[Layer, Carry, Place, Item], tuple[Carry, Output]],
        carry: Carry,
        items: PerLayer[Item],
    ) -> tuple[Carry, PerLayer[Output]]:
        """`step(layer, carry, place, item)` through the hidden layers, as `lax.scan` would."""
        remaining = iter(items)
        outputs: PerLayer[Output] = []
        for run in self.runs:
            own = [next(remaining) for _ in run.layers]
            carry, more = _fold_run(step, run, carry, own)
            outputs += more
        return carry, outputs

    def carry(self, step: Callable[[Layer, Carry, Place], Carry], carry: Carry) -> Carry:
        """`fold`, for a step that takes no item and keeps nothing."""
        last, _ = self.fold(
            lambda layer, now, place, _: (step(layer, now, place), None), carry, self.no_items
        )
        return last

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        """The readout's covariance at infinite width, from the inputs' second moments."""
        hidden = self.carry(lambda layer, now, _: layer.limit(now, integration), moments)
        return self.readout.covariance(hidden)

    def features(self, weights: PerLayer[Parameters], inputs: Inputs) -> Inputs:
        """What the readout sees, given the hidden weights."""
        last, _ = self.fold(
            lambda layer, now, _, own: (layer.apply(own, now), None), inputs, weights
        )
        return last

    def sized(self, in_size: int, widths: Sequence[int]) -> Iterator[Sized]:
        """Each hidden layer with its size."""
        fan_in = in_size
        for run in self.runs:
            for layer in run.layers:
                yield Sized(layer, Size(fan_in, widths[run.first]), run.repeats)
                fan_in = widths[run.first]

    def weight_shapes(self, in_size: int, widths: Sequence[int]) -> PerLayer[list[Shape]]:
        """The shapes of the stacked hidden weights."""
        return [
            [(repeats, *shape) for shape in layer.weight_shapes(size)]
            for layer, size, repeats in self.sized(in_size, widths)
        ]

    def latent_shapes(
        self, in_size: int, widths: Sequence[int], train: int
    ) -> PerLayer[list[Shape]]:
        """The shapes of the stacked latents."""
        return [
            [(repeats, *shape) for shape in layer.latent_shapes(size, train)]
            for layer, size, repeats in self.sized(in_size, widths)
        ]

    def work(self, in_size: int, widths: Sequence[int], points: Points) -> Work:
        """The work of all the hidden layers."""
        total = np.zeros(len(Work._fields))
        for layer, size, repeats in self.sized(in_size, widths):
            total += repeats * np.array(layer.work(size, points))
        return Work(*total.tolist())


def _fold_run(
    step: Callable[[Layer, Carry, Place, Item], tuple[Carry, Output]],
    run: Run,
    carry: Carry,
    items: list[Item],
) -> tuple[Carry, list[Output]]:
    def hidden_layer(
        carry: Carry, one: tuple[Count, tuple[Layer, ...], list[Item]]
    ) -> tuple[Carry, list[Output]]:
        number, layers, own = one
        outputs = []
        for layer, item in zip(layers, own, strict=True):
            carry, output = step(layer, carry, Place(number, run.first), item)
            outputs.append(output)
        return carry, outputs

    stacked = np.arange(run.first, run.first + run.repeats, dtype=np.int32), run.layers, items
    if run.repeats > _UNROLLED:
        return jax.lax.scan(hidden_layer, carry, stacked)
    each = []
    for index in range(run.repeats):
        carry, outputs = hidden_layer(carry, take_rows(stacked, index))
        each.append(outputs)
    return carry, jax.tree.map(lambda *parts: jnp.stack(parts), *each)


def count_entries(shapes: PerLayer[list[Shape]]) -> int:
    """How many numbers arrays of these shapes hold."""
    return sum(math.prod(shape) for own in shapes for shape in own)


def sample_parameters(
    key: Key, shapes: PerLayer[list[Shape]], dtype: np.dtype
) -> PerLayer[Parameters]:
    """Standard normal arrays of these shapes."""
    arrays = iter(standard_normals(key, [shape for own in shapes for shape in own], dtype))
    return [tuple(next(arrays) for _ in own) for own in shapes]
