"""Finite widths without sampling: the 1/n term of the posterior, and the proportional limit."""
