"""How the targets come from the network's outputs."""

from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.counts import Poisson
from jaxtp.model.likelihoods.labels import Bernoulli, Categorical
from jaxtp.model.likelihoods.noise import Gaussian, Noise, StudentT

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Likelihood", "Noise", "Poisson", "StudentT"]
