"""A network as layers, and the one fold over them.

A *hidden layer* is one that has weights, with those that follow it up to the next such. Exactly one
of them is an activation. Like hidden layers form a *run*, whose arrays are stacked on a first axis.
A long run is one `lax.scan`, so that neither the program nor its compilation grows with the depth.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, Count, Inputs, Key, Scalar, Shape
from jaxtp.nn.layers.base import (
    Layer,
    Parameters,
    Points,
    Size,
    Streamed,
    Work,
    standard_normals,
)
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.pools import Uncross
from jaxtp.nn.layers.residual import Fork, Join

Carry = TypeVar("Carry")
Item = TypeVar("Item")
Output = TypeVar("Output")
# One entry for each layer of each run, stacked like the run.
PerLayer: TypeAlias = list[Item]

_UNROLLED = 2  # A run this short compiles and differentiates faster without a loop around it.


class Repeated(eqx.Module):
    """`repeats` like hidden layers, from number `first` (from 0). Each is `layers`, in turn."""

    layers: tuple[Layer, ...]
    first: int = eqx.field(static=True)
    repeats: int = eqx.field(static=True)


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

    runs: tuple[Repeated, ...]
    readout: Dense

    @property
    def layers(self) -> PerLayer[Layer]:
        """The hidden layers."""
        return [layer for run in self.runs for layer in run.layers]

    @property
    def is_crossed(self) -> bool:
        """Whether the inputs' moments between different positions are needed."""
        return any(layer.crosses for layer in self.layers)

    @property
    def is_tied(self) -> bool:
        """Whether a finite network's neurons are tied to earlier ones, or to each other."""
        return any(layer.ties for layer in self.layers)

    @property
    def is_plain(self) -> bool:
        """Whether it is an `MLP`'s, whose neurons can be streamed."""
        return all(isinstance(layer, Streamed) for layer in self.layers)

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
        carries = [carry]
        for run in self.runs:
            own = [next(remaining) for _ in run.layers]
            carries, more = _fold_run(step, run, carries, own)
            outputs += more
        return carries[-1], outputs

    def carry(self, step: Callable[[Layer, Carry, Place], Carry], carry: Carry) -> Carry:
        """`fold`, for a step that takes no item and keeps nothing."""
        last, _ = self.fold(
            lambda layer, now, place, _: (step(layer, now, place), None), carry, self.no_items
        )
        return last

    def features(self, weights: PerLayer[Parameters], inputs: Inputs) -> Inputs:
        """What the readout sees, given the hidden weights."""
        last, _ = self.fold(
            lambda layer, now, _, own: (layer.apply(own, now), None), inputs, weights
        )
        return last

    def latent_features(
        self, latent: PerLayer[Parameters], inputs: Inputs, blur: Scalar | None = None
    ) -> Inputs:
        """What the readout sees at the training points, given the latent.

        With `blur`, the derivative suits steps that turn the latent by that angle.
        """

        def step(layer: Layer, now: Inputs, place: Place, own: Parameters) -> tuple[Inputs, None]:
            if blur is None:
                return layer.apply_latent(own, now), None
            # A neuron moves with every layer up to its own.
            layers = jnp.asarray(place.number + 1, now.dtype)
            return layer.apply_blurred(own, now, blur * jnp.sqrt(layers)), None

        last, _ = self.fold(step, inputs, latent)
        return last

    def sized(self, shape: Shape, widths: Sequence[int]) -> Iterator[Sized]:
        """Each hidden layer with its size, for inputs of this shape."""
        crossed = self.is_crossed
        for run in self.runs:
            for layer in run.layers:
                after = layer.shape_after(shape, widths[run.first])
                crossed = crossed and not isinstance(layer, Uncross)
                yield Sized(layer, Size(shape, after, crossed), run.repeats)
                shape = after

    def shape_after(self, shape: Shape, widths: Sequence[int]) -> Shape:
        """That of what the readout sees."""
        for _, size, _ in self.sized(shape, widths):
            shape = size.leaving
        return shape

    def weight_shapes(self, shape: Shape, widths: Sequence[int]) -> PerLayer[list[Shape]]:
        """The shapes of the stacked hidden weights."""
        return [
            [(repeats, *each) for each in layer.weight_shapes(size)]
            for layer, size, repeats in self.sized(shape, widths)
        ]

    def latent_shapes(
        self, shape: Shape, widths: Sequence[int], train: int
    ) -> PerLayer[list[Shape]]:
        """The shapes of the stacked latents."""
        return [
            [(repeats, *each) for each in layer.latent_shapes(size, train)]
            for layer, size, repeats in self.sized(shape, widths)
        ]

    def work(self, shape: Shape, widths: Sequence[int], points: Points) -> Work:
        """The work of all the hidden layers."""
        total = np.zeros(len(Work._fields))
        for layer, size, repeats in self.sized(shape, widths):
            total += repeats * np.array(layer.work(size, points))
        return Work(*total.tolist())

    def count_held(self, shape: Shape, widths: Sequence[int]) -> int:
        """The neurons of a finite network, for each point."""
        sizes = self.sized(shape, widths)
        return sum(repeats * layer.count_held(size) for layer, size, repeats in sizes)

    def count_moments(self, shape: Shape, widths: Sequence[int]) -> int:
        """The moments of all the activations, for each pair of points."""
        sizes = self.sized(shape, widths)
        return sum(
            repeats * size.moments_a_pair for layer, size, repeats in sizes if layer.averages
        )


def _fold_run(
    step: Callable[[Layer, Carry, Place, Item], tuple[Carry, Output]],
    run: Repeated,
    carries: list[Carry],
    items: list[Item],
) -> tuple[list[Carry], list[Output]]:
    """`carries` are the inputs of the residual blocks that are open, and then the carry itself."""

    def hidden_layer(
        carries: list[Carry], one: tuple[Count, tuple[Layer, ...], list[Item]]
    ) -> tuple[list[Carry], list[Output]]:
        number, layers, own = one
        *skips, carry = carries
        outputs = []
        for layer, item in zip(layers, own, strict=True):
            carry, output = step(layer, carry, Place(number, run.first), item)
            outputs.append(output)
            if isinstance(layer, Fork):
                skips.append(carry)
            elif isinstance(layer, Join):
                carry = jax.tree.map(jnp.add, skips.pop(), carry)
        return [*skips, carry], outputs

    stacked = np.arange(run.first, run.first + run.repeats, dtype=np.int32), run.layers, items
    if run.repeats > _UNROLLED:
        return jax.lax.scan(hidden_layer, carries, stacked)
    each = []
    for index in range(run.repeats):
        carries, outputs = hidden_layer(carries, take_rows(stacked, index))
        each.append(outputs)
    return carries, jax.tree.map(lambda *parts: jnp.stack(parts), *each)


def count_entries(shapes: PerLayer[list[Shape]]) -> int:
    """How many numbers arrays of these shapes hold."""
    return sum(math.prod(shape) for own in shapes for shape in own)


def sample_parameters(
    key: Key, shapes: PerLayer[list[Shape]], dtype: np.dtype
) -> PerLayer[Parameters]:
    """Standard normal arrays of these shapes."""
    arrays = iter(standard_normals(key, [shape for own in shapes for shape in own], dtype))
    return [tuple(next(arrays) for _ in own) for own in shapes]
