"""What a likelihood is."""

import abc
from typing import TYPE_CHECKING, TypeAlias

import equinox as eqx

from jaxtp._core.display import with_numbers
from jaxtp._core.types import Array, Scalar, Shape, Targets
from jaxtp.model.likelihoods.observations import Observations
from jaxtp.model.priors.base import ScalePrior

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

# What is unknown in the limit too, and cannot be integrated out. It is standard normal a priori.
Shared: TypeAlias = tuple[Array, ...]


class Likelihood(eqx.Module):
    """How the targets y come from the network's outputs f.

    Conditioning goes through Gaussian noise, which has closed forms. A likelihood that is more
    than that keeps the rest in shared latents, which the samplers draw with the hidden layers.
    """

    def __repr__(self) -> str:
        return with_numbers(self)

    @abc.abstractmethod
    def noise_ratio(self, prior: ScalePrior) -> Scalar:
        """The variance of the Gaussian noise on a new observation, over σ²."""

    @abc.abstractmethod
    def log_prob(self, prior: ScalePrior, y: Targets, g: Targets, log_sigma2: Scalar) -> Scalar:
        """ln p(y | f), for f = σ g."""

    @abc.abstractmethod
    def to_numpyro(self, prior: ScalePrior, f: Array, sigma2: Scalar) -> "Distribution":
        """The law of y given f, in NumPyro."""

    def shared_shapes(self, y_shape: Shape) -> list[Shape]:
        """The shapes of its shared latents. With none, the limit has a closed form."""
        return []

    def observe(self, prior: ScalePrior, y: Targets, shared: Shared) -> Observations:
        """What the targets say, given the shared latents. Override it just if there are some."""
        return Observations(prior, y, self.noise_ratio(prior))
