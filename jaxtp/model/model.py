"""A network with its prior and its likelihood."""

import equinox as eqx

from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Scalar
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.gaussian import Gaussian
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.scale_mixture import ScaleMixture
from jaxtp.nn.network import Sequential, check_net


class Model(eqx.Module):
    """The Bayesian network f = σ g(x), by default observed as y = f + N(0, noise_ratio × σ²).

    Args:
        net: The network g.
        prior: The law of σ² and the size of the noise: `InverseGamma`, `Fixed` or `ScaleMixture`.
        likelihood: How y comes from f. `None` means `jaxtp.likelihoods.Gaussian()`.
    """

    net: Sequential
    prior: ScalePrior
    likelihood: Likelihood

    def __init__(
        self, net: Sequential, prior: ScalePrior, likelihood: Likelihood | None = None
    ) -> None:
        check_net(net)
        if not isinstance(prior, ScalePrior):
            raise JaxtpError(
                f"prior must be InverseGamma, Fixed or another ScalePrior, got {prior!r}. "
                "A NumPyro distribution goes inside ScaleMixture."
            )
        if isinstance(prior, ScaleMixture) and prior.is_posterior:
            raise JaxtpError(
                "A ScaleMixture's posterior cannot be a model's prior. Use Process.update."
            )
        if not isinstance(likelihood, Likelihood | None):
            raise JaxtpError(
                f"likelihood must be one such as jaxtp.likelihoods.Gaussian(), got {likelihood!r}."
            )
        self.net = net
        self.prior = prior
        self.likelihood = Gaussian() if likelihood is None else likelihood

    def __repr__(self) -> str:
        own = "" if type(self.likelihood) is Gaussian else f", likelihood={self.likelihood!r}"
        return f"Model(net={self.net!r}, prior={self.prior!r}{own})"


def noise_of(model: Model) -> Scalar:
    """The variance of the noise on an observation, over σ²."""
    return model.likelihood.noise_ratio(model.prior)


def check_model(model: object) -> None:
    """Refuse anything but a `Model`."""
    if not isinstance(model, Model):
        raise JaxtpError(f"model must be a jaxtp.Model(net, prior), got {type(model).__name__}.")


def check_noisy(model: Model) -> None:
    """Refuse zero noise, under which the weights of a finite network have no density."""
    if not is_traced(noise := noise_of(model)) and noise == 0:
        raise JaxtpError(
            "A finite network cannot be conditioned on noise-free data. "
            "Give a positive noise_ratio or noise_var."
        )
