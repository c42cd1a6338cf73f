"""How a small change in one layer's moments reaches the kernel, in a network with positions.

A window mixes the entries of different positions, so a change cannot be summed up entry by entry
as in `steps`. Each probe is carried through the later layers whole, and only its second-order
term is averaged on the way.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.types import Array, Square
from jaxtp.expansion.steps import Fluctuation, Step, carry_up
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.moments import Between
from jaxtp.nn.positions import Layout

Entries = Float[Array, "*positions points points"]
# A linear layer without its bias, or an activation's steps, stacked like `Layout.to_matrices`.
Leg: TypeAlias = Layer | Step


class Carried(NamedTuple):
    """What reaches the kernel K′.

    Attributes:
        probes: Each one's first-order change in it.
        mean: Its mean change.
        hidden: The mean change in the moments of each hidden layer on the way.
    """

    probes: Float[Array, "probes points points"]
    mean: Square
    hidden: list[Square]


def _over_positions(entries: Entries, layout: Layout) -> Square:
    return layout.equal(entries).reshape(-1, *entries.shape[-2:]).mean(axis=0)


def _bent(
    step: Step, probes: Float[Array, "probes size size"], mean: Square
) -> tuple[Array, Array]:
    """The probes and the mean after an activation, for one matrix."""
    diagonals = jnp.diagonal(probes, axis1=1, axis2=2)
    below = Fluctuation(
        mean=mean,
        squares=jnp.mean(probes**2, axis=0),
        with_diagonal=jnp.mean(probes * diagonals[:, :, None], axis=0),
        diagonals=jnp.mean(diagonals[:, :, None] * diagonals[:, None], axis=0),
    )
    return jax.vmap(step.linear.of)(probes), carry_up(step, below).mean


def _through(layer: Layer, entries: Array, layout: Layout) -> Between:
    return layer.limit(Between(entries, layout=layout), Integration())


def carry(route: Sequence[Leg], layout: Layout, probes: Array, mean: Entries) -> Carried:
    """Take probes of a layer's moments, on a first axis, and their mean change, up its route."""
    hidden = [_over_positions(mean, layout)]
    for leg in route:
        if isinstance(leg, Step):
            as_matrices = jax.vmap(layout.to_matrices, out_axes=1)(probes), layout.to_matrices(mean)
            probes, mean = jax.vmap(_bent)(leg, *as_matrices)
            probes, mean = jax.vmap(layout.from_matrices, 1)(probes), layout.from_matrices(mean)
            hidden.append(_over_positions(mean, layout))
        else:
            probes = jax.vmap(_through, (None, 0, None))(leg, probes, layout).entries
            after = _through(leg, mean, layout)
            mean, layout = after.entries, after.layout
    return Carried(probes, mean, hidden)


def pull_back(route: Sequence[Leg], layout: Layout, gradient: Square) -> Entries:
    """From a gradient in K′, that in the moments at the start of a route."""

    def first_order(change: Entries) -> Square:
        return carry(route, layout, change[None], change).probes[0]

    _, pull = jax.vjp(first_order, jnp.zeros((*layout.axes, *gradient.shape), gradient.dtype))
    return pull(gradient)[0]
