"""The layers of a `Sequential` network."""

from jaxtp.nn.layers.conv import Conv
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.normalisation import LayerNorm
from jaxtp.nn.layers.pools import AvgPool, Flatten, GlobalAvgPool
from jaxtp.nn.layers.residual import Residual

__all__ = ["AvgPool", "Conv", "Dense", "Flatten", "GlobalAvgPool", "LayerNorm", "Residual"]
