"""A latent, extended to the test points: the readout's features, and each layer's moments.

Given the gradient g of the log evidence, each layer also gets the shift that the data give to its
moments. For a standard normal e, the Gaussian covariance identity says

    E_posterior[F(e)] − E_prior[F(e)] = E_posterior[∇F(u e + √(1 − u²) ξ) · g(e)],

with u uniform on (0, 1) and ξ standard normal. Here e is one layer's noise and F its moments.
"""

import math

import jax

from jaxtp._core.types import Inputs, Key
from jaxtp.finite.observables import LayerDraw
from jaxtp.finite.problem import Problem
from jaxtp.nn.layers.base import Layer, Site
from jaxtp.nn.moments import Gram, gram_of
from jaxtp.nn.signals import Features, Pulled
from jaxtp.nn.stack import PerLayer, Place, Stack


def _shift(layer: Layer, signal: Pulled, anchors: int) -> Gram:
    def moments(features: Inputs) -> Gram:
        return gram_of(features, anchors, crossed=signal.moments.layout.crossed)

    def activation(z: Inputs) -> Inputs:
        return layer.apply((), z)

    # It acts on each entry alone, so its transposed derivative is its derivative.
    values, slope = jax.vjp(activation, signal.nearby)
    _, shift = jax.jvp(moments, (values,), slope(signal.pull))
    return shift


def extend_latent(
    keys: Key, problem: Problem, stack: Stack, sites: PerLayer[Site]
) -> tuple[Features, PerLayer[LayerDraw | None]]:
    """What the readout sees at all the points. There is a key for each hidden layer."""
    points = problem.points

    def step(
        layer: Layer, signal: Features, place: Place, site: Site
    ) -> tuple[Features, LayerDraw | None]:
        after = layer.extend(keys[place.number], site, signal, points)
        if not layer.averages:
            return after, None
        shift = _shift(layer, signal, points.anchors) if isinstance(signal, Pulled) else None
        flat = None
        if after.values.ndim > 2:
            size = math.prod(after.values.shape[1:])
            flat = gram_of(after.values.reshape(points.total, size), points.anchors)
        return after, LayerDraw(signal.moments, after.moments, shift, flat)

    return stack.fold(step, Features.of(problem.inputs, points.anchors, stack.is_crossed), sites)
