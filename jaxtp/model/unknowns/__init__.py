"""The hyperparameters that have priors, as standard normal latents."""
