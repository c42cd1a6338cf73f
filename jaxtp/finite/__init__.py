"""Random kernels and the exact samplers of the finite network's posterior."""
