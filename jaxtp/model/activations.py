"""An import path of the first release. Its pickled models name `as_activation` here too."""

from jaxtp.layers.activations import Activation, as_activation, leaky_relu

__all__ = ["Activation", "as_activation", "leaky_relu"]
