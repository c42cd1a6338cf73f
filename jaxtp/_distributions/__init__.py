"""NumPyro distributions as priors: their checks, their names, and fields that hold them."""
