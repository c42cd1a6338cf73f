"""The first-order change that a tied network's neurons make in its kernel.

Residual blocks and layer norm tie a finite network's neurons together, so no layer's fluctuation
has a known mean. Its *twin* has the same noise, but takes every covariance, mean and spread from
the limit. The twin's neurons are independent, and to first order they move the kernel as the
network's own do. A neuron is here a whole path, through all the layers that are added together.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtp._core.types import Array, Inputs, Scalar
from jaxtp._numerics.special import safe_rsqrt
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.layers.pools import Uncross
from jaxtp.nn.moments import Gram, gram_of
from jaxtp.nn.signals import Features
from jaxtp.nn.stack import PerLayer, Place, Stack

# Neurons of the limit, for each layer that has weights: its outputs. For any other it is `None`.
Outputs = PerLayer[Inputs | None]


def limit_after(layer: Layer, moments: Gram) -> Gram:
    """A layer's limit, with any moments between different positions kept to the end."""
    return moments if isinstance(layer, Uncross) else layer.limit(moments, Integration())


def moments_like(like: Gram, values: Inputs) -> Gram:
    """Those of these neurons, between the same points and positions."""
    return gram_of(values, like.matrix.shape[-1], like.layout.crossed)


class Linearised(NamedTuple):
    """The limit's moments, and a first-order change in them."""

    limit: Gram
    change: Gram

    @classmethod
    def still(cls, limit: Gram) -> "Linearised":
        """These moments, with no change."""
        return cls(limit, jax.tree.map(jnp.zeros_like, limit))

    def through(self, layer: Layer) -> "Linearised":
        """The same after a layer."""
        after = jax.jvp(lambda at: limit_after(layer, at), (self.limit,), (self.change,))
        return Linearised(*after)


class _Crowd(NamedTuple):
    """Other neurons, which show how all would move with the mean and the spread of the twin's."""

    values: Inputs
    moves: Inputs

    def through(self, layer: Layer) -> "_Crowd":
        return _Crowd(*jax.jvp(lambda at: layer.apply((), at), (self.values,), (self.moves,)))


class _State(NamedTuple):
    """`moments` has the change that comes through the covariances. `is_finite` may be summed."""

    moments: Linearised
    own: Inputs
    crowd: _Crowd | None
    is_finite: Scalar

    def shares(self, weights: Array) -> Array:
        """Each neuron's weight. After `Flatten`, a channel has one for each position."""
        return jnp.minimum(self.is_finite, 1) * jnp.resize(weights, self.own.shape[-1:])

    def averaged(self, weights: Array) -> Linearised:
        """The moments as a layer with weights sees them."""
        (limit, change), shares = self.moments, self.shares(weights)

        def changed(values: Inputs, moves: Inputs) -> Gram:
            return jax.jvp(lambda at: moments_like(limit, at), (values,), (moves,))[1]

        parts = [change, changed(self.own, self.own * shares / 2)]
        parts.append(jax.tree.map(lambda mean: -shares.mean() * mean, limit))
        if self.crowd is not None:
            parts.append(changed(*self.crowd))
        return Linearised(limit, jax.tree.map(lambda *terms: sum(terms), *parts))

    def normalised(self, layer: Layer, weights: Array) -> "_State":
        assert self.crowd is not None
        limit, shares = self.moments.limit, self.shares(weights)
        variances = jnp.moveaxis(limit.layout.equal(limit.diagonal), -1, 0)
        own = self.own * safe_rsqrt(variances)[..., None]
        shift = jnp.mean(shares * own, axis=-1, keepdims=True)
        stretch = jnp.mean(shares * (own**2 - 1), axis=-1, keepdims=True) / 2
        values, moves = self.crowd.through(layer)
        crowd = _Crowd(values, moves - shift - stretch * values)
        return _State(self.moments.through(layer), own, crowd, self.is_finite)


class Twin(NamedTuple):
    """A network at some points.

    Attributes:
        stack: Its layers, as `finite_stack` gives them.
        inputs: What the first layer sees.
        crowd: Neurons of the limit that are independent of the twin's.
        is_finite: For each hidden layer, one if its neurons count, and zero if it is at its limit.
    """

    stack: Stack
    inputs: Features
    crowd: Outputs
    is_finite: Array

    def change(self, own: Outputs, weights: Array) -> Linearised:
        """The kernel, and the mean over these neurons of each one's influence times its weight."""
        has_crowd = any(layer.normalises for layer in self.stack.layers)

        def started(moments: Linearised, own: Inputs, crowd: Inputs, is_finite: Scalar) -> _State:
            others = _Crowd(crowd, jnp.zeros_like(crowd)) if has_crowd else None
            return _State(moments, own, others, is_finite)

        def step(
            layer: Layer, now: _State, place: Place, drawn: tuple[Inputs | None, Inputs | None]
        ) -> tuple[_State, None]:
            own, crowd = drawn
            if own is not None and crowd is not None:
                seen = now.averaged(weights) if place.first else now.moments
                return started(seen.through(layer), own, crowd, self.is_finite[place.number]), None
            if layer.normalises:
                return now.normalised(layer, weights), None
            moved = None if now.crowd is None else now.crowd.through(layer)
            moments = now.moments.through(layer)
            return _State(moments, layer.apply((), now.own), moved, now.is_finite), None

        values = self.inputs.values
        first = started(
            Linearised.still(self.inputs.moments), values, values, 0 * self.is_finite[0]
        )
        last, _ = self.stack.fold(step, first, list(zip(own, self.crowd, strict=True)))
        return last.averaged(weights).through(self.stack.readout)
