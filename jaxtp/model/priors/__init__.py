"""The priors on σ², the variance that the readout and the noise share."""
