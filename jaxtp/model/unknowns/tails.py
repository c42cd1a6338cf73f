"""How heavy a tail the priors on a model's fields give to f."""

import math

import numpy as np

from jaxtp._core.precision import in_float64
from jaxtp.model.laws.scale_mixtures.variance import VarianceLaw
from jaxtp.model.model import PER_LAYER
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.unknowns.unknowns import Part, Unknowns
from jaxtp.nn.activations import Activation
from jaxtp.nn.layers.residual import Residual
from jaxtp.nn.network import Sequential

_OF_NOISE = ("noise_var", "noise_ratio", "df")


def _is_bounded(activation: Activation) -> bool:
    return bool(np.abs(activation(np.array([-1e8, 1e8]))).max() < 1e3)


def _first_bearing(net: Sequential) -> int:
    """The first hidden layer whose size reaches f, as no bounded activation follows it."""
    blocks = [index for index, part in enumerate(net.layers) if isinstance(part, Residual)]
    if blocks:  # A skip may pass any activation, but for one that follows all the blocks.
        after = (getattr(part, "activation", None) for part in net.layers[blocks[-1] + 1 :])
        return net.depth if any(each and _is_bounded(each) for each in after) else 0
    bounded = {each for each in set(net.activation) if _is_bounded(each)}
    return max((n for n, each in enumerate(net.activation, 1) if each in bounded), default=0)


def _order(part: Part, first_bearing: int) -> float:
    law = part.prior.law
    if isinstance(law, ScalePrior):
        return law.tail_order(0)
    assert isinstance(law, VarianceLaw)
    of_root = float(law.tail_order(np.dtype(np.float64)))
    if part.name == "input_scale":
        return math.inf if first_bearing else of_root / 2
    is_hidden = part.name in PER_LAYER and max(part.entries) < first_bearing
    return math.inf if is_hidden or part.name in _OF_NOISE else of_root


def prior_tail_order(unknowns: Unknowns) -> float:
    """The order from which f has no moments under the prior."""
    with in_float64():
        first_bearing = _first_bearing(unknowns.model.net)
        return min(_order(part, first_bearing) for part in unknowns.parts)
