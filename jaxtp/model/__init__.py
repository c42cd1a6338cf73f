"""The network, its priors and activations, the input checks and the forward pass."""
