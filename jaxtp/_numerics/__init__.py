"""Special functions, Gaussian integrals, matrix roots, random numbers and statistics."""
