"""The kernel of the infinitely wide network."""
