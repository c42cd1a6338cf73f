"""A hidden layer of the limit as a source of the 1/n term, and a batch of its neurons.

To first order each layer acts alone. Where there are positions, a neuron is a whole channel.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Count, Key, Square
from jaxtp._numerics.random import key_of, normal_arrays
from jaxtp.expansion.cost import KEPT_PROBES, BlockShape
from jaxtp.expansion.effects import Effects, Probed, effects_of_probes, probed_columns, probes_of
from jaxtp.expansion.neurons import NeuronLaw, Neurons
from jaxtp.expansion.readout import Readout
from jaxtp.expansion.routes import Leg, carry
from jaxtp.expansion.steps import Fluctuation, Linear
from jaxtp.nn.positions import VECTOR, Layout

Matrices = Float[Array, "matrices size size"]  # As from `Layout.to_matrices`.


class Means(NamedTuple):
    """Means over neurons. `effects` still lacks what comes through the mean change in K′.

    `on_legs` is as in `Carried`, and `fluctuation` is that at the end of the legs. A source that
    takes its changes to the posterior itself has none, and its `effects` are whole.
    """

    on_legs: list[Square]
    fluctuation: Fluctuation | None
    effects: Effects


class NeuronBatch(NamedTuple):
    """What some blocks of neurons show."""

    means: Means
    probed: Probed


class Source(eqx.Module):
    """A hidden layer's share in the 1/n term."""

    @abc.abstractmethod
    def draw_block(
        self, readout: Readout, shape: BlockShape, key: Key, index: Count
    ) -> tuple[NeuronBatch, Array | None]:
        """What a block of neurons shows, and any whole probes, as first-order changes in K′."""


class LayerSource(Source):
    """A hidden layer, whose neurons each change its moments by δ = φφᵀ − `moments`.

    Attributes:
        neurons: Their law, at every position of every point.
        moments: C = E[φφᵀ].
        gradient: That of the log evidence in δ.
        to_kernel: Takes a change at the end of the legs to its first-order change in K′.
        legs: The later layers that take positions.
        layout: Which of the moments those need.
    """

    neurons: NeuronLaw
    moments: Matrices
    gradient: Matrices
    to_kernel: Linear
    legs: tuple[Leg, ...] = ()
    layout: Layout = eqx.field(static=True, default=VECTOR)

    def draw_block(
        self, readout: Readout, shape: BlockShape, key: Key, index: Count
    ) -> tuple[NeuronBatch, Array]:
        moments, layout = self.moments, self.layout
        shapes = [(shape.probes, shape.per_probe), (len(readout.inverse_root),)]
        shapes += self.neurons.noise_shapes(shape.neurons, shape.candidates)
        for_signs, for_trace, *noise = normal_arrays(key, index, shapes, moments.dtype)
        drawn = self.neurons.draw(noise, alpha=readout.columns[:, : readout.outputs])
        values = drawn.values.reshape(*moments.shape[:2], shape.neurons)
        ell = jnp.sum(values * dot(self.gradient, values), axis=(0, 1))
        ell -= jnp.sum(self.gradient * moments)
        tilts = drawn.weights * ell / shape.neurons
        mean = dot(values * tilts, values.swapaxes(1, 2)) - tilts.sum() * moments

        def probes_in_matrix(values: Array, moments: Square) -> Array:
            return probes_of(Neurons(values, drawn.weights), jnp.sign(for_signs), moments)

        probes = jax.vmap(layout.from_matrices, 1)(jax.vmap(probes_in_matrix)(values, moments))
        carried = carry(self.legs, layout, probes, layout.from_matrices(mean))
        in_kernel = jax.vmap(self.to_kernel.of)(carried.probes)
        columns = probed_columns(readout, jnp.sign(for_trace))
        effects, probed = effects_of_probes(readout, dot(in_kernel, columns))
        effects = effects._replace(evidence_variance=dot(tilts, ell))
        fluctuation = Fluctuation.of(carried.probes, carried.mean)
        return NeuronBatch(Means(carried.on_legs, fluctuation, effects), probed), in_kernel


class Request(eqx.Module):
    """A number of blocks of neurons to draw from a layer. It may be traced."""

    source: Source
    readout: Readout
    blocks: Count
    shape: BlockShape = eqx.field(static=True)


@jax.jit  # So that it is traced once, for its shapes and for the loop.
def _draw_block(request: Request, key: Key, index: Count) -> tuple[NeuronBatch, Array | None]:
    return request.source.draw_block(request.readout, request.shape, key, index)


def draw_probe(request: Request, key: Key) -> Square:
    """A change in K′ with the covariance of one neuron's."""
    _, probes = _draw_block(request, key, np.int32(0))
    assert probes is not None
    return probes[0]


def draw_batch(request: Request, words: UInt32[Array, " 2"]) -> NeuronBatch:
    """The means over the blocks, with the last `KEPT_PROBES` probes; zeros if there are fewer."""
    key = key_of(words)
    per_block = request.shape.probes

    def add(index: Count, total: NeuronBatch) -> NeuronBatch:
        new, _ = _draw_block(request, key, index)
        place = index * per_block % KEPT_PROBES
        means = jax.tree.map(lambda old, more: old + more / request.blocks, total.means, new.means)
        probed = jax.tree.map(
            lambda kept, more: jax.lax.dynamic_update_slice_in_dim(kept, more, place, axis=0),
            total.probed,
            new.probed,
        )
        return NeuronBatch(means, probed)

    empty = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(lambda: _draw_block(request, key, np.int32(0))[0])
    )
    slots = jax.tree.map(lambda leaf: leaf.repeat(KEPT_PROBES // per_block, axis=0), empty.probed)
    return jax.lax.fori_loop(np.int32(0), request.blocks, add, empty._replace(probed=slots))
