"""A hidden layer as a source of the 1/n term, with no matrix of changes ever whole.

Each tile of a probe goes to K′ by the layer's `Route`, and is at once multiplied by the few columns
through which K′ acts. So the later layers cost nothing, and only half of each matrix is visited.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Count, Key, Scalar
from jaxtp._numerics.random import normal_arrays
from jaxtp.expansion.cost import BlockShape
from jaxtp.expansion.effects import effects_of_probes, probed_columns, with_mean
from jaxtp.expansion.neurons import NeuronLaw
from jaxtp.expansion.readout import Readout
from jaxtp.expansion.response import Response, Route
from jaxtp.expansion.sources import Means, NeuronBatch, Source
from jaxtp.expansion.tiles.grid import (
    Banded,
    Grid,
    Place,
    Tiles,
    apart,
    quadratic_forms,
    with_product,
)

PerNeuron = Float[Array, " neurons"]
ByProbe = Float[Array, "probes per_probe"]
_Totals = tuple[list[jax.Array], Scalar]  # The parts of `_Changed`, while they are summed.


class _Changed(NamedTuple):
    """Changes in K′ times some columns: each probe's, and last the mean.

    `by_curvature` is what the mean's second-order part adds to ln Z.
    """

    products: Float[Array, "probes+1 bands side columns"]
    by_curvature: Scalar


class _TiledSource(Source):
    """Its neurons each change its `moments` by δ = φφᵀ − C. ln Z has the `gradient` in K′.

    `centre` is the mean of `_uncentred`.
    """

    grid: Grid = eqx.field(static=True)
    neurons: NeuronLaw
    moments: Tiles
    gradient: Tiles
    centre: Scalar

    @abc.abstractmethod
    def _uncentred(self, values: Banded) -> PerNeuron:
        """The first-order change in ln Z that each neuron's φφᵀ would make."""

    @abc.abstractmethod
    def _changed(
        self, values: Banded, factors: ByProbe, tilts: PerNeuron, columns: Banded
    ) -> _Changed:
        """A probe is Σ factor × δ over its neurons, and the mean is Σ tilt × δ over all."""

    def draw_block(
        self, readout: Readout, shape: BlockShape, key: Key, index: Count
    ) -> tuple[NeuronBatch, None]:
        own = self.neurons.noise_shapes(shape.per_probe, shape.candidates)
        shapes = [(shape.probes, shape.per_probe), (len(readout.inverse_root),)]
        shapes += [(shape.probes, *each) for each in own]
        for_signs, for_trace, *noise = normal_arrays(key, index, shapes, self.moments.dtype)
        alpha = readout.columns[:, : readout.outputs]
        drawn = jax.lax.map(lambda each: self.neurons.draw(each, alpha), noise)
        values = self.grid.banded(drawn.values.swapaxes(0, 1).reshape(-1, shape.neurons))
        ell = self._uncentred(values) - self.centre
        tilts = drawn.weights.ravel() * ell / shape.neurons
        factors = jnp.sign(for_signs) * jnp.sqrt(drawn.weights / shape.per_probe)
        columns = self.grid.banded(probed_columns(readout, jnp.sign(for_trace)))
        changed = self._changed(values, factors, tilts, columns)
        products = jax.vmap(self.grid.unbanded)(changed.products)
        effects, probed = effects_of_probes(readout, products[:-1])
        variance = dot(tilts, ell)
        effects = effects._replace(evidence_variance=variance)
        whole = with_mean(effects, readout, products[-1, :, :-1], variance + changed.by_curvature)
        return NeuronBatch(Means([], None, whole), probed), None


class LastSource(_TiledSource):
    """The last hidden layer. K′ is `gain` times its moments, so no tile of a probe is needed."""

    gain: Scalar

    def _uncentred(self, values: Banded) -> PerNeuron:
        def add(total: PerNeuron, at: Place, gradient: Array) -> PerNeuron:
            return total + quadratic_forms(at, gradient, values)

        zeros: PerNeuron = jnp.zeros_like(values[0, 0])
        return self.gain * self.grid.fold(add, zeros, self.gradient)

    def _changed(
        self, values: Banded, factors: ByProbe, tilts: PerNeuron, columns: Banded
    ) -> _Changed:
        def add(total: jax.Array, at: Place, moments: Array) -> jax.Array:
            return with_product(total, at, moments, columns)

        by_moments = self.grid.fold(add, jnp.zeros_like(columns), self.moments)
        own = jnp.repeat(jnp.eye(len(factors), dtype=tilts.dtype), factors.shape[1], axis=1)
        weights = jnp.vstack([own * factors.ravel(), tilts])
        flat = values.reshape(-1, len(tilts))
        aligned = dot(columns.reshape(len(flat), -1).T, flat).T
        products = jnp.einsum("bsn,pnc->pbsc", values, weights[:, :, None] * aligned)
        products -= weights.sum(axis=1)[:, None, None, None] * by_moments
        return _Changed(self.gain * products, jnp.zeros_like(self.gain))


class EarlierSource(_TiledSource):
    """Any other hidden layer.

    Attributes:
        response: That of K′ to the next layer's pre-activations, in tiles.
        rho: Their correlations.
        roots: As in `Route`.
        own_moments: The diagonal of `moments`.
        by_own: The derivative of ln Z in those, through the next layer's variances.
    """

    response: Response
    rho: Tiles
    roots: Banded
    own_moments: Banded
    by_own: Banded

    def _uncentred(self, values: Banded) -> PerNeuron:
        def add(total: PerNeuron, at: Place, tiles: tuple[Array, Array]) -> PerNeuron:
            gradient, by_rho = tiles
            return total + quadratic_forms(at, gradient * by_rho, scaled)

        scaled = self.roots[..., None] * values
        own: PerNeuron = jnp.sum(self.by_own[..., None] * values**2, axis=(0, 1))
        return self.grid.fold(add, own, (self.gradient, self.response.by_rho))

    def _changed(
        self, values: Banded, factors: ByProbe, tilts: PerNeuron, columns: Banded
    ) -> _Changed:
        # On a CPU, a product or a pass for each probe is twice as fast as one for all.
        weights = [*factors, tilts]
        parts = [*jnp.split(values, len(factors), axis=2), values]
        lefts = [part * weight for part, weight in zip(parts, weights, strict=True)]
        owns = [
            jnp.sum(left * part, axis=2) - weight.sum() * self.own_moments
            for left, part, weight in zip(lefts, parts, weights, strict=True)
        ]

        def add(total: _Totals, at: Place, tiles: tuple[Response, Array, Array, Array]) -> _Totals:
            response, rho, moments, gradient = tiles
            route = Route(response, rho, *apart(at, self.roots))
            *probes, mean = (
                (dot(left[at.row], part[at.column].T) - weight.sum() * moments, *apart(at, own))
                for left, part, weight, own in zip(lefts, parts, weights, owns, strict=True)
            )
            bend = optimization_barrier(sum(route.second(*each) for each in probes) / len(probes))
            changes = [*(route.first(*each) for each in probes), route.first(*mean) + bend]
            products, by_curvature = total
            products = [
                with_product(so_far, at, change, columns)
                for so_far, change in zip(products, optimization_barrier(changes), strict=True)
            ]
            return products, by_curvature + at.copies * jnp.sum(gradient * bend)

        nothing: _Totals = [jnp.zeros_like(columns)] * len(parts), jnp.zeros((), columns.dtype)
        tiles = self.response, self.rho, self.moments, self.gradient
        products, by_curvature = self.grid.fold(add, nothing, tiles)
        return _Changed(jnp.stack(products), by_curvature)
