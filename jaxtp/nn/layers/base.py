"""What a layer is."""

import abc
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Array, Count, Inputs, Key, Scalar, Shape
from jaxtp._numerics import quadrature
from jaxtp._numerics.random import parted
from jaxtp.nn.moments import Moments
from jaxtp.nn.positions import Layout
from jaxtp.nn.signals import Features, Noise, Signal

# Whitened: under the prior, every entry is standard normal.
Parameters: TypeAlias = tuple[Array, ...]
AnyMoments = TypeVar("AnyMoments", bound=Moments)
# A layer as JSON values. An activation is its name, and any other layer a table of its arguments.
LayerValues: TypeAlias = str | Mapping[str, Any] | None


class WideLaw(NamedTuple):
    """What is known of the neurons that leave a layer, at infinite width.

    They are `fresh` if they are uncorrelated with the input of the residual branch that they are
    in, and `skipped` is the law of that input.
    """

    wide: bool = False
    gaussian: bool = False
    fresh: bool = False
    skipped: "WideLaw | None" = None


class Size(NamedTuple):
    """The shape of one point as it enters a layer, and as it leaves. Channels are last."""

    entering: Shape
    leaving: Shape
    crossed: bool = False  # As in `Layout`.

    @property
    def fan_in(self) -> int:
        """The channels that enter."""
        return self.entering[-1]

    @property
    def width(self) -> int:
        """The channels that leave."""
        return self.leaving[-1]

    @property
    def moments_a_pair(self) -> int:
        """The number of its outputs' moments between two points."""
        return math.prod(Layout(self.leaving[:-1], self.crossed).axes)


class Points(NamedTuple):
    """How many points there are. Anchors come first, and training points first among those."""

    total: int
    anchors: int
    train: int


class Integration(NamedTuple):
    """How the limit's Gaussian expectations are taken: the `method` of `kernel`, and its rule."""

    method: str = "auto"
    rule: quadrature.Rule = quadrature.FINE


class Work(NamedTuple):
    """The work of a layer, in roughly nanoseconds of one CPU core.

    `control` is what the posterior control variate adds to a record, beside a gradient.
    """

    draw: float
    latent_gradient: float
    weight_gradient: float
    control: float


class Site(NamedTuple):
    """A layer's latent, and the gradient of the log evidence in it if that is wanted."""

    latent: Parameters
    gradient: Parameters | None


def standard_normals(key: Key, shapes: list[Shape], dtype: np.dtype) -> list[Array]:
    """An array of each shape, from one call of the generator, which is slow to compile."""
    total = sum(math.prod(shape) for shape in shapes)
    return list(parted(jax.random.normal(key, (total,), dtype), shapes))


class Layer(eqx.Module):
    """One step of a network, at any width and in the limit.

    A layer's *latent* is the standard normal noise that a Markov chain moves. By default it is
    the layer's weights; a layer that has something smaller overrides the methods that take one.
    Those take its weights as a latent too.

    Attributes:
        has_weights: Whether it has variances and a width, and so starts a hidden layer.
        needs_average: Whether the hidden layer before it must have taken its mean over neurons.
        averages: Whether a finite one has a mean over neurons where the limit has an expectation.
        needs_gaussian: Whether its limit holds for Gaussian inputs alone.
        needs_positions: Whether it takes sequences and images alone.
        ends_positions: Whether it makes vectors of them.
        crosses: Whether its limit needs the moments between different positions.
        ties: Whether it ties neurons to earlier ones or to each other. At a finite width, they
            are then no longer independent Gaussians given the layer before.
        normalises: Whether it takes off the neurons' mean, and divides by their spread.
    """

    has_weights: ClassVar[bool] = False
    needs_average: ClassVar[bool] = False
    averages: ClassVar[bool] = False
    needs_gaussian: ClassVar[bool] = False
    needs_positions: ClassVar[bool] = False
    ends_positions: ClassVar[bool] = False
    crosses: ClassVar[bool] = False
    ties: ClassVar[bool] = False
    normalises: ClassVar[bool] = False

    @property
    def label(self) -> str:
        """What an error calls it."""
        return type(self).__name__

    def described(self) -> LayerValues:
        """Its class and its arguments."""
        return {"layer": type(self).__name__}

    def law_after(self, law: WideLaw) -> WideLaw:
        """That of its outputs. It refuses an input for which it has no limit."""
        if self.needs_gaussian and not law.gaussian:
            raise JaxtpError(
                "its input is not Gaussian in a wide network, and jaxtp needs it to be. Put a "
                "Dense or a Conv before it."
            )
        return law

    def check_width(self, width: int) -> None:
        """Refuse a finite number of channels that it cannot take."""

    def on_positions(self) -> "Layer":
        """The layer that does its work on sequences and images."""
        return self

    @property
    def has_closed_form(self) -> bool:
        """Whether `limit` needs no quadrature."""
        return True

    @property
    def is_continuous(self) -> bool:
        """Whether its outputs are the integral of their derivative."""
        return True

    @property
    def keeps_shape(self) -> bool:
        """Whether its outputs have the positions of its inputs, whatever those are."""
        return True

    def shape_after(self, shape: Shape, width: int) -> Shape:
        """The shape of one point's outputs, in a hidden layer of this width."""
        return shape

    def weight_shapes(self, size: Size) -> list[Shape]:
        """The shape of each of its parameters."""
        return []

    @abc.abstractmethod
    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        """Its outputs. For vectors, leading axes of the weights are batch axes."""

    @abc.abstractmethod
    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        """The second moments of its outputs at infinite width, from those of its inputs."""

    def work(self, size: Size, points: Points) -> Work:
        """What it costs. Gradients are taken on the training points alone."""
        gradient = 4 * points.train * math.prod(size.entering)
        return Work(2 * points.total * math.prod(size.entering), gradient, gradient, control=0)

    def count_held(self, size: Size) -> int:
        """The neurons that it adds to a finite network's memory, for each point."""
        return 0

    def apply_random(self, key: Key, features: Inputs, width: int) -> Inputs:
        """Outputs of which each has its law under the prior; they need not be independent."""
        shape = features.shape[1:]
        shapes = self.weight_shapes(Size(shape, self.shape_after(shape, width)))
        return self.apply(tuple(standard_normals(key, shapes, features.dtype)), features)

    def latent_shapes(self, size: Size, train: int) -> list[Shape]:
        """The shape of each part of its latent, for this many training points."""
        return self.weight_shapes(size)

    def apply_latent(self, latent: Parameters, features: Inputs) -> Inputs:
        """Its outputs at the training points."""
        return self.apply(latent, features)

    def apply_blurred(self, latent: Parameters, features: Inputs, blur: Scalar) -> Inputs:
        """The same outputs. A slope that jumps is smoothed over this share of the inputs' size."""
        return self.apply_latent(latent, features)

    def extend(self, key: Key, site: Site, signal: Features, points: Points) -> Features:
        """A draw of its outputs at all the points, given the latent."""
        values = self.apply(site.latent, signal.values)
        return Features.of(values, points.anchors, signal.moments.layout.crossed)

    def sample_weights(self, key: Key, latent: Parameters, features: Inputs) -> Parameters:
        """A draw of its weights, given the latent and its inputs at the training points."""
        return latent


class Streamed(Layer):
    """A layer that can be drawn from the prior without holding its neurons."""

    @abc.abstractmethod
    def draw(self, signal: Signal, noise: Noise, width: Count) -> Signal:
        """Its outputs at a finite width, with its parameters drawn from the prior."""
