"""A network with its prior and its likelihood, and the laws that they give."""
