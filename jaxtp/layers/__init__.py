"""The layers of a `Sequential` network."""

from jaxtp.layers.conv import Conv
from jaxtp.layers.dense import Dense
from jaxtp.layers.normalisation import LayerNorm
from jaxtp.layers.pools import AvgPool, Flatten, GlobalAvgPool
from jaxtp.layers.residual import Residual

__all__ = ["AvgPool", "Conv", "Dense", "Flatten", "GlobalAvgPool", "LayerNorm", "Residual"]
