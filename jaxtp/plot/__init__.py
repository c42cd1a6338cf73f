"""Plots of results, on your own Matplotlib axes or on new ones."""

from jaxtp.plot.distances import convergence
from jaxtp.plot.held_out import scores
from jaxtp.plot.posteriors import posterior, process

__all__ = ["convergence", "posterior", "process", "scores"]
