"""What the targets say of a kernel: its log weight, and the law at the test points given it."""

import abc
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import equinox as eqx
from jaxtyping import Float

from jaxtp._core.types import Array, Inputs, Key, PerPoint, Scalar, Shape, Square, Targets
from jaxtp.model.conditioning.features import Design
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.layers.base import Parameters
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.moments import Gram

# What is unknown in the limit too, and cannot be integrated out. It is standard normal a priori.
Shared: TypeAlias = tuple[Array, ...]


class Particles(NamedTuple):
    """Several values of f that go with one kernel, where f cannot be integrated out.

    Attributes:
        shared: The latents that they are made from.
        log_weights: Each one's. The kernel's weight is their mean.
        loc: The location of f at the test points, given each.
        noise: Standard normal, in the same shape.
        scatter: What that noise adds to `loc`, to make a draw of f.
        chosen: The readout's weights or f on the training rows, over σ, of one that is drawn.
        log_stand_in: The kernel's log evidence under the stand-in, but for a constant. It is
            `None` in feature space, whose latents have no meaning in the limit.
    """

    shared: Shared
    log_weights: Float[Array, " particles"]
    loc: Float[Array, "particles points outputs"]
    noise: Float[Array, "particles points outputs"]
    scatter: Float[Array, "particles points outputs"]
    chosen: Targets
    log_stand_in: Scalar | None


class Weighted(NamedTuple):
    """Particles at the test points."""

    log_weights: Float[Array, " particles"]
    f: Float[Array, "particles points outputs"]


class Conditional(NamedTuple):
    """The posterior given one kernel and any shared latents, at the test points.

    Attributes:
        log_evidence: ln p(y | kernel), or with shared latents their log weight.
        loc: The location of f.
        scale: The scale of f at each point.
        spread: S, with which f has covariance σ² S; `None` with `marginals_only`.
        sigma2: The posterior of σ².
        left_out: Computes the log density of each training row given the others, or given f.
        particles: With shared latents, those of which `loc` belongs to one.
    """

    log_evidence: Scalar
    loc: Targets
    scale: PerPoint
    spread: Square | None
    sigma2: ScalePrior
    left_out: Callable[[], PerPoint]
    particles: Particles | None = None


class Factorised(eqx.Module):
    """The targets with one kernel, after all the work that no shared latent changes."""

    @abc.abstractmethod
    def log_weight(self, shared: Shared) -> Scalar:
        """The logarithm of the posterior over the prior, up to the network's evidence."""

    @abc.abstractmethod
    def conditional(self, key: Key | None, shared: Shared) -> Conditional:
        """The posterior at the test points. The key chooses among any particles."""

    def at_test_points(self, shared: Shared, noise: Array) -> Weighted:
        """The particles that these latents give, with this noise for what they leave open."""
        raise NotImplementedError

    def settled(self) -> "Factorised":
        """The same, in the form that is quickest when every draw has this kernel."""
        return self


class Observations(eqx.Module):
    """Training targets, with the prior on σ² and the likelihood that they are seen through.

    A kernel comes as a matrix, or as features H with K = H Hᵀ. Its first rows are the targets',
    and any others are test points, which are taken `joint` or each alone.
    """

    @abc.abstractmethod
    def on_kernel(self, kernel: Gram, joint: bool) -> Factorised:
        """The targets with this kernel."""

    @abc.abstractmethod
    def on_features(self, design: Design, joint: bool) -> Factorised:
        """The same from H, with no rows × rows matrix."""

    @abc.abstractmethod
    def sample_readout(
        self, key: Key, layer: Dense, features: Inputs, given: Conditional, sigma2: Scalar
    ) -> Parameters:
        """The readout's whitened weights, given what it sees at the training rows."""

    @abc.abstractmethod
    def shared_shapes(self, size: int, particles: int) -> list[Shape]:
        """Those of its shared latents, for `size` rows or features."""

    def with_companions(self, key: Key, shared: Shared, particles: int) -> Shared:
        """A posterior draw's particle with more from the prior, to make this many.

        One that is chosen among them by its weight is still a posterior draw, and their weighted
        mean has less noise. A proposal has all its particles already.
        """
        return shared

    @property
    @abc.abstractmethod
    def integrated(self) -> ScalePrior:
        """The prior on σ², as far as σ² is integrated out."""

    @property
    @abc.abstractmethod
    def count(self) -> float:
        """The number of normal values that update that prior."""

    @property
    @abc.abstractmethod
    def least_noise(self) -> float:
        """The variance over σ² of the Gaussian noise that is like the most telling row."""

    @property
    @abc.abstractmethod
    def surprise(self) -> float:
        """Roughly how much larger the targets' squares are than the prior expects: at least one."""
