"""What a layer is."""

import abc
import math
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np

from jaxtp._numerics import quadrature
from jaxtp._numerics.random import parted
from jaxtp._runtime.types import Array, Count, Inputs, Key, Shape
from jaxtp.layers.moments import Moments
from jaxtp.layers.signals import Features, Noise, Signal

# Whitened: under the prior, every entry is standard normal.
Parameters: TypeAlias = tuple[Array, ...]
AnyMoments = TypeVar("AnyMoments", bound=Moments)


class Size(NamedTuple):
    """The number of neurons that enter a layer, and the number that leave it."""

    fan_in: int
    width: int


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
    the layer's weights; a layer that has something smaller overrides the last four methods.
    Those take its weights as a latent too.

    Attributes:
        averages: Whether `draw` replaces an expectation of the limit by a mean over neurons.
            Only such layers make a finite network's kernel random.
    """

    averages: ClassVar[bool] = False

    @property
    def has_closed_form(self) -> bool:
        """Whether `limit` needs no quadrature."""
        return True

    @property
    def is_continuous(self) -> bool:
        """Whether its outputs are the integral of their derivative."""
        return True

    @abc.abstractmethod
    def weight_shapes(self, size: Size) -> list[Shape]:
        """The shape of each of its parameters."""

    @abc.abstractmethod
    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        """Its outputs. Leading axes of the weights are batch axes."""

    @abc.abstractmethod
    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        """The second moments of its outputs at infinite width, from those of its inputs."""

    @abc.abstractmethod
    def draw(self, signal: Signal, noise: Noise, width: Count) -> Signal:
        """Its outputs at a finite width, with its parameters drawn from the prior."""

    @abc.abstractmethod
    def work(self, size: Size, points: Points) -> Work:
        """What it costs. Gradients are taken on the training points alone."""

    def apply_random(self, key: Key, features: Inputs, width: int) -> Inputs:
        """Outputs of which each has its law under the prior; they need not be independent."""
        shapes = self.weight_shapes(Size(features.shape[1], width))
        return self.apply(tuple(standard_normals(key, shapes, features.dtype)), features)

    def latent_shapes(self, size: Size, train: int) -> list[Shape]:
        """The shape of each part of its latent, for this many training points."""
        return self.weight_shapes(size)

    def apply_latent(self, latent: Parameters, features: Inputs) -> Inputs:
        """Its outputs at the training points."""
        return self.apply(latent, features)

    def extend(self, key: Key, site: Site, signal: Features, points: Points) -> Features:
        """A draw of its outputs at all the points, given the latent."""
        return Features.of(self.apply(site.latent, signal.values), points.anchors)

    def sample_weights(self, key: Key, latent: Parameters, features: Inputs) -> Parameters:
        """A draw of its weights, given the latent and its inputs at the training points."""
        return latent
