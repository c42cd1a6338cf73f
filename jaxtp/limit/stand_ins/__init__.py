"""Fitting the Gaussian stand-in of a likelihood, once, in the limit."""
