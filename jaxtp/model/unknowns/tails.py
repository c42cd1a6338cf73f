"""How heavy a tail the priors on a model's fields give to f."""

import functools
import math

import numpy as np

from jaxtp._core.precision import in_float64
from jaxtp.model.laws.scale_mixtures.variance import VarianceLaw
from jaxtp.model.model import PER_LAYER
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.unknowns.unknowns import Part, Unknowns
from jaxtp.nn.activations import Activation
from jaxtp.nn.architecture import listed
from jaxtp.nn.layers.normalisation import LayerNorm
from jaxtp.nn.network import Sequential

_OF_NOISE = ("noise_var", "noise_ratio", "df")


def _is_bounded(activation: Activation) -> bool:
    return bool(np.abs(activation(np.array([-1e8, 1e8]))).max() < 1e3)


def _first_bearing(net: Sequential) -> int:
    """The first hidden layer whose size reaches f, as nothing that bounds it follows."""
    is_bounded, first, count = functools.cache(_is_bounded), 0, 0
    for part in net.layers:  # A skip passes whatever is inside its block.
        count += sum(layer.has_weights for layer, _ in listed([part]))
        activation = getattr(part, "activation", None)
        if isinstance(part, LayerNorm) or (activation and is_bounded(activation)):
            first = count
    return first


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


def tail_order(unknowns: Unknowns, x: np.ndarray, y: np.ndarray) -> float:
    """The order from which f may have no moments, given these rows."""
    pinned = unknowns.model.likelihood._count_pinned(y)
    is_seen = x.reshape(-1, x.shape[-1]).any(axis=0)

    def is_pinned(part: Part) -> bool:
        """The rows say nothing of the scale of a feature that is zero in all of them."""
        return part.name != "input_scale" or bool(is_seen[list(part.entries)].all())

    with in_float64():
        first_bearing = _first_bearing(unknowns.model.net)
        return min(_order(p, first_bearing) + pinned * is_pinned(p) for p in unknowns.parts)
