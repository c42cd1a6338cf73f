"""Fitting a model's hyperparameters by the evidence of the limit."""
