"""Plots of results, on your own Matplotlib axes or on new ones."""

from jaxtp.plot.distances import convergence
from jaxtp.plot.held_out import scores
from jaxtp.plot.posteriors import posterior, process
from jaxtp.plot.priors import hyperparameters

__all__ = ["convergence", "hyperparameters", "posterior", "process", "scores"]
