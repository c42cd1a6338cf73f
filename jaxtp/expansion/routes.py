"""How a small change in one layer's moments reaches the kernel K′.

A route has up to two parts. While there are positions, a window mixes their entries, so each probe
is carried whole along the *legs*. From there on an entry depends on only three below it, so the
probes' second moments are averaged first, and carried up the steps once for a whole batch.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.types import Array, Square
from jaxtp.expansion.steps import Derivatives, Fluctuation, carry_up
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.moments import Between
from jaxtp.nn.positions import Layout

Entries = Float[Array, "*positions points points"]
# A linear layer without its bias, or an activation's steps, stacked like `Layout.to_matrices`.
Leg: TypeAlias = Layer | Derivatives


class Carried(NamedTuple):
    """What is left of a change at the end of the legs, where there are no positions.

    Attributes:
        probes: Each one's first-order change.
        mean: The mean change.
        on_legs: The mean change in the moments of each hidden layer that has positions.
    """

    probes: Float[Array, "probes points points"]
    mean: Square
    on_legs: list[Square]


def _over_positions(entries: Entries, layout: Layout) -> Square:
    return layout.equal(entries).reshape(-1, *entries.shape[-2:]).mean(axis=0)


def _bent(
    step: Derivatives, probes: Float[Array, "probes size size"], mean: Square
) -> tuple[Array, Array]:
    """The probes and the mean after an activation, for one matrix."""
    return jax.vmap(step.linear.of)(probes), carry_up(step, Fluctuation.of(probes, mean)).mean


def _through(layer: Layer, entries: Array, layout: Layout) -> Between:
    return layer.limit(Between(entries, layout=layout), Integration())


def carry(legs: Sequence[Leg], layout: Layout, probes: Array, mean: Entries) -> Carried:
    """Take probes of a layer's moments, on a first axis, and their mean change, along its legs."""
    on_legs = [_over_positions(mean, layout)] if legs else []
    for leg in legs:
        if isinstance(leg, Derivatives):
            as_matrices = jax.vmap(layout.to_matrices, out_axes=1)(probes), layout.to_matrices(mean)
            probes, mean = jax.vmap(_bent)(leg, *as_matrices)
            probes, mean = jax.vmap(layout.from_matrices, 1)(probes), layout.from_matrices(mean)
            on_legs.append(_over_positions(mean, layout))
        else:
            probes = jax.vmap(_through, (None, 0, None))(leg, probes, layout).entries
            after = _through(leg, mean, layout)
            mean, layout = after.entries, after.layout
    return Carried(probes, mean, on_legs)


@functools.partial(jax.jit, static_argnums=1)
def pull_back(legs: Sequence[Leg], layout: Layout, gradient: Square) -> Entries:
    """From a gradient at the end of the legs, that in the moments at their start."""

    def first_order(change: Entries) -> Square:
        return carry(legs, layout, change[None], change).probes[0]

    _, pull = jax.vjp(first_order, jnp.zeros((*layout.axes, *gradient.shape), gradient.dtype))
    (pulled,) = pull(gradient)
    return pulled
