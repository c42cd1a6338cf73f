"""The sources of a network with residual blocks or layer norm.

A *family* is the layers whose neurons are added together. To first order each family acts alone.
Its twin gives the influence of each neuron, and so the ℓ term and the probes. The mean change under
the prior has no short formula, since a neuron feels its own influence in the later layers. So the
family is drawn at a large width n, with the twin's noise. Then n (K_n − K_∞ − the twin's change)
has that mean, but for a part in n, and its noise does not grow with n.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.precision import cast, dot, in_float64, to_host
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, Count, Inputs, Key, Scalar, Square
from jaxtp._numerics.random import normals
from jaxtp._numerics.roots import symmetric_root
from jaxtp.expansion.cost import BlockShape, tied_width
from jaxtp.expansion.differences import Activated
from jaxtp.expansion.effects import effects_of_probes, probed_columns
from jaxtp.expansion.readout import Readout
from jaxtp.expansion.sources import Means, NeuronBatch, Source
from jaxtp.expansion.steps import Fluctuation
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import check_kernel
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.moments import Gram
from jaxtp.nn.network import Sequential, finite_stack, first_tied_layers
from jaxtp.nn.signals import Features
from jaxtp.nn.stack import PerLayer, Place, Stack
from jaxtp.nn.twin import Outputs, Twin, limit_after, moments_like


def _stack_and_inputs(net: Sequential, inputs: Inputs) -> tuple[Stack, Features]:
    stack = finite_stack(net, (tied_width(net.depth),) * net.depth)
    return stack, Features.of(inputs, len(inputs), crossed=True)


class _Drawing(NamedTuple):
    """The moments hold where the neurons are at their limit, and otherwise the values do."""

    moments: Gram
    values: Inputs
    is_finite: Scalar

    def seen(self) -> Gram:
        own = moments_like(self.moments, self.values)
        return jax.tree.map(lambda *both: jnp.where(self.is_finite > 0, *both), own, self.moments)


def _draw(key: Key, stack: Stack, inputs: Features, is_finite: Array) -> tuple[Square, Outputs]:
    """The kernel, and the outputs. A key gives the same noise whichever layers are finite."""
    width = tied_width(len(is_finite))

    def step(layer: Layer, now: _Drawing, place: Place, _: None) -> tuple[_Drawing, Inputs | None]:
        if not layer.has_weights:
            moments, values = limit_after(layer, now.moments), layer.apply((), now.values)
            return _Drawing(moments, values, now.is_finite), None
        sigma = limit_after(layer, now.seen())
        (matrix,) = sigma.layout.to_matrices(sigma.matrix)
        noise = normals(key, (len(matrix), width), matrix.dtype, row=place.number)
        by_position = dot(symmetric_root(matrix), noise).reshape(*sigma.layout.positions, -1, width)
        values = jnp.moveaxis(by_position, -2, 0)
        return _Drawing(sigma, values, is_finite[place.number]), values

    first = _Drawing(inputs.moments, inputs.values, 0 * is_finite[0])
    last, outputs = stack.fold(step, first, stack.no_items)
    return stack.readout.covariance(last.seen().matrix), outputs


class TiedSource(Source):
    """An equal part of the effect of a family, whose layers are ones in `is_member`."""

    net: Sequential
    inputs: Inputs
    is_member: Array
    gradient: Square

    def draw_block(
        self, readout: Readout, shape: BlockShape, key: Key, index: Count
    ) -> tuple[NeuronBatch, Array]:
        stack, inputs = _stack_and_inputs(self.net, self.inputs)
        width, dtype = tied_width(self.net.depth), self.gradient.dtype
        part, in_limit = 1 / self.is_member.sum(), jnp.zeros_like(self.is_member)
        key, crowd_key, signs_key = jax.random.split(jax.random.fold_in(key, index), 3)
        keys = jnp.stack([key, crowd_key])
        both = jax.vmap(lambda key: _draw(key, stack, inputs, in_limit)[1])(keys)
        own, crowd = take_rows(both, 0), take_rows(both, 1)
        twin = Twin(stack, inputs, crowd, self.is_member)

        def change(weights: Array) -> tuple[Square, Square]:
            kernel = twin.change(own, weights)
            return kernel.change.matrix, kernel.limit.matrix

        _, pull_back, limit = jax.vjp(change, jnp.zeros(width, dtype), has_aux=True)
        (ell,) = pull_back(width * self.gradient)
        signs = jnp.sign(normals(signs_key, (shape.probes, width), dtype))
        probes, _ = jax.vmap(change)(jnp.sqrt(part * width) * signs)
        # One call gives the ℓ term, less the width times the twin's own change.
        tilted, _ = change(ell - width)
        finite, _ = _draw(key, stack, inputs, self.is_member)
        mean = part * (tilted + width * (finite - limit))

        for_trace = normals(signs_key, (len(readout.inverse_root),), dtype, row=1)
        columns = probed_columns(readout, jnp.sign(for_trace))
        effects, probed = effects_of_probes(readout, dot(probes, columns))
        effects = effects._replace(evidence_variance=part * jnp.mean(ell**2))
        return NeuronBatch(Means([], Fluctuation.of(probes, mean), effects), probed), probes


def tied_sources(problem: Problem, gradient: Square) -> list[Source]:
    """One for each hidden layer. ln Z has this `gradient` in K′."""
    firsts, dtype = np.array(first_tied_layers(problem.model.net)), problem.x.dtype
    net, inputs = cast((problem.model.net, problem.inputs), dtype)
    return [TiedSource(net, inputs, (firsts == first).astype(dtype), gradient) for first in firsts]


@jax.jit
def _covariances(net: Sequential, x: Inputs) -> tuple[Square, PerLayer[Array]]:
    """The limit's kernel, and the moments that enter each layer, as one matrix."""

    def step(layer: Layer, moments: Gram, _: Place, item: None) -> tuple[Gram, Array]:
        return limit_after(layer, moments), moments.layout.to_matrices(moments.matrix)[0]

    stack, inputs = _stack_and_inputs(net, x)
    last, entering = stack.fold(step, inputs.moments, stack.no_items)
    return stack.readout.covariance(last.matrix), entering


def tied_limit(problem: Problem) -> tuple[np.ndarray, float]:
    """The limit's kernel, and the steepness of its activations after the first."""
    net, inputs = problem.model.net, np.asarray(problem.inputs, np.float64)
    with in_float64():
        kernel, entering = to_host(_covariances(net, inputs))
    layers = finite_stack(net, (1,) * net.depth).layers
    _, *later = (
        Activated(layer.activation, sigma)
        for layer, sigmas in zip(layers, entering, strict=True)
        if isinstance(layer, Elementwise)
        for sigma in np.asarray(sigmas)
    )
    steepness = max((each.steepness(each.step(1.0, inputs.dtype)) for each in later), default=0.0)
    return np.asarray(check_kernel(kernel)), steepness
