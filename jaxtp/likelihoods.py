"""How the targets come from the network's outputs."""

from jaxtp.model.likelihoods.gaussian import Gaussian

__all__ = ["Gaussian"]
