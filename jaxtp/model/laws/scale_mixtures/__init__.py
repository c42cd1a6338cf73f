"""The laws and integrals of a prior on σ² that is not conjugate."""
