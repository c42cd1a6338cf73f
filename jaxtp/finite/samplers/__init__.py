"""The samplers, a file for each. Importing one registers it as a `method`."""

from jaxtp.finite.samplers import gibbs, hmc, importance

__all__ = ["gibbs", "hmc", "importance"]
