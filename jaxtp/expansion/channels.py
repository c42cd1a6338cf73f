"""The sources of the 1/n term in a network with positions, where a neuron is a whole channel."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.progress import Report
from jaxtp._core.types import Array, Count, Key, Square
from jaxtp._numerics.random import normal_arrays
from jaxtp.distance.joint.axes import Frame
from jaxtp.expansion.differences import Activated
from jaxtp.expansion.effects import Batch, Request, effects_of_probes, probes_of
from jaxtp.expansion.neurons import NeuronLaw, Neurons, neuron_law
from jaxtp.expansion.readout import Readout, linearise
from jaxtp.expansion.routes import Leg, carry, pull_back
from jaxtp.expansion.sources import steepness_of, to_device
from jaxtp.expansion.steps import Step
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import check_kernel
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.pools import Uncross
from jaxtp.nn.moments import Between
from jaxtp.nn.network import limit_stack, single_layers
from jaxtp.nn.positions import Layout

Matrices = Float[Array, "matrices size size"]  # As from `Layout.to_matrices`.


class Means(NamedTuple):
    """The mean change in K′, and in the moments of each hidden layer from the source on."""

    kernel: Square
    hidden: list[Square]


class Channels(eqx.Module):
    """A hidden layer, whose channels each change its moments by δ = φφᵀ − `moments`.

    Attributes:
        neurons: The law of a channel, at every position of every point.
        moments: C = E[φφᵀ].
        gradient: That of the log evidence in δ.
        route: The later layers.
        layout: Which of the moments those need.
    """

    neurons: NeuronLaw
    moments: Matrices
    gradient: Matrices
    route: tuple[Leg, ...]
    layout: Layout = eqx.field(static=True)

    def block(self, request: Request, key: Key, index: Count) -> Batch[Means]:
        """The means over one block of channels."""
        readout, shape, moments = request.readout, request.shape, self.moments
        shapes = [(shape.probes, shape.per_probe), (len(readout.inverse_root),)]
        shapes += self.neurons.noise_shapes(shape.neurons, candidates=1)
        for_signs, for_trace, *noise = normal_arrays(key, index, shapes, moments.dtype)
        drawn = self.neurons.draw(noise, alpha=readout.columns[:, : readout.outputs])
        values = drawn.values.reshape(*moments.shape[:2], shape.neurons)
        ell = jnp.sum(values * dot(self.gradient, values), axis=(0, 1))
        ell -= jnp.sum(self.gradient * moments)
        tilts = ell / shape.neurons
        mean = dot(values * tilts, values.swapaxes(1, 2)) - tilts.sum() * moments

        def probes(values: Array, moments: Square) -> Array:
            return probes_of(Neurons(values, drawn.weights), jnp.sign(for_signs), moments)

        each = jax.vmap(self.layout.from_matrices, 1)(jax.vmap(probes)(values, moments))
        carried = carry(self.route, self.layout, each, self.layout.from_matrices(mean))
        effects, probed = effects_of_probes(readout, carried.probes, jnp.sign(for_trace))
        means = Means(carried.mean, carried.hidden)
        return Batch(means, effects._replace(evidence_variance=dot(tilts, ell)), probed)


class PreparedChannels(NamedTuple):
    """All that the draws need, as in `Prepared`."""

    sources: list[Channels]
    readout: Readout
    gradient: Square
    steepness: float

    def mean_changes(self, layer: int, means: Means) -> Iterator[Square]:
        """Those that a layer's channels make in each hidden layer from it on, and last in K′."""
        yield from (*means.hidden, means.kernel)


class _Found(NamedTuple):
    """An activation of the limit. Its route starts at the leg with the number `first`."""

    neurons: NeuronLaw
    moments: Matrices
    layout: Layout
    first: int


def _steps(layer: Elementwise, sigma: Matrices, dtype: np.dtype) -> tuple[Step, float]:
    """Those for each matrix, stacked, and the steepest slope among them."""
    activated = [Activated(layer.activation, np.asarray(matrix)) for matrix in sigma]
    steps = [each.step(1.0, dtype) for each in activated]
    steepness = max(map(steepness_of, steps, (each.moments for each in activated)))
    return jax.tree.map(lambda *parts: np.stack(parts), *steps), steepness


def _without_bias(layer: Layer) -> Layer:
    return (
        layer.with_variances(layer.weight_var, np.zeros(())) if isinstance(layer, Affine) else layer
    )


def _input_moments(inputs: np.ndarray) -> Between:
    layout = Layout.of(inputs, crossed=True)
    by_position = np.moveaxis(inputs, 0, -2).reshape(-1, inputs.shape[-1])
    matrix = by_position @ by_position.T / inputs.shape[-1]
    return Between(layout.from_matrices(matrix[None]), layout=layout)


def _needed(moments: Between, crossed: bool) -> tuple[Matrices, Layout]:
    """Those of the moments between all positions that the later layers need."""
    if not crossed:
        moments = Uncross().limit(moments, Integration())
    return moments.layout.to_matrices(moments.entries), moments.layout


def prepare_channels(problem: Problem, frame: Frame, report: Report) -> PreparedChannels:
    """Follow the limit up through the layers, and the evidence's gradient back down.

    A channel's law takes the moments between all positions, whether or not there is a pool.
    """
    net, dtype = problem.model.net, problem.x.dtype
    stack = limit_stack(net, net.depth)
    now, crossed = _input_moments(np.asarray(problem.inputs, np.float64)), stack.is_crossed
    found: list[_Found] = []
    legs: list[Leg] = []
    steepness = 0.0
    for layer in (*single_layers(net), stack.readout):
        if not isinstance(layer, Elementwise):
            legs.append(_without_bias(layer))
            crossed = crossed and not isinstance(layer, Uncross)
            now = now if isinstance(layer, Uncross) else layer.limit(now, Integration())
            continue
        report(0, f"preparing layer {len(found) + 1}")
        if found:
            step, steepest = _steps(layer, _needed(now, crossed)[0], dtype)
            legs.append(step)
            steepness = max(steepness, steepest)
        (sigma,) = np.asarray(now.layout.to_matrices(now.entries))
        after = check_kernel(Activated(layer.activation, sigma).moments)
        now = Between(now.layout.from_matrices(after[None]), layout=now.layout)
        found.append(_Found(neuron_law(layer.activation, sigma), *_needed(now, crossed), len(legs)))

    readout, gradient = linearise(problem.observations(), np.asarray(now.entries), frame.whitener)
    on_device, sources = to_device(tuple(legs), dtype), []
    for neurons, moments, layout, first in found:
        pulled = _pulled(on_device[first:], layout, to_device(gradient, dtype))
        sources.append(
            Channels(*to_device((neurons, moments), dtype), pulled, on_device[first:], layout)
        )
    return PreparedChannels(sources, readout, to_device(gradient, dtype), steepness)


@functools.partial(jax.jit, static_argnums=1)
def _pulled(route: tuple[Leg, ...], layout: Layout, gradient: Square) -> Matrices:
    return layout.to_matrices(pull_back(route, layout, gradient))
