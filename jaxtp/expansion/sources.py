"""The limit, prepared as the sources of its 1/n term: to first order, each layer acts alone."""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.precision import dot, to_host
from jaxtp._core.progress import Report
from jaxtp._core.trees import Tree
from jaxtp._core.types import Count, Key, Square
from jaxtp._numerics.random import normal_arrays
from jaxtp._numerics.special import reciprocal
from jaxtp.distance.joint.axes import Frame
from jaxtp.expansion.differences import Activated
from jaxtp.expansion.effects import Batch, Request, effects_of_probes, probes_of
from jaxtp.expansion.neurons import NeuronLaw, neuron_law
from jaxtp.expansion.readout import Readout, linearise
from jaxtp.expansion.steps import Fluctuation, Linear, Step, carry_up
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import check_kernel
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.network import limit_stack, single_layers


class Source(eqx.Module):
    """A hidden layer, whose neurons each change its moments by δ = φφᵀ − `moments`.

    Attributes:
        neurons: Their law.
        moments: C = E[φφᵀ].
        to_kernel: Takes δ to its first-order change in K′.
        gradient: That of the log evidence in δ.
    """

    neurons: NeuronLaw
    moments: Square
    to_kernel: Linear
    gradient: Square

    def block(self, request: Request, key: Key, index: Count) -> Batch[Fluctuation]:
        """The means over one block of neurons."""
        readout, shape = request.readout, request.shape
        shapes = [(shape.probes, shape.per_probe), (len(readout.inverse_root),)]
        shapes += self.neurons.noise_shapes(shape.neurons, shape.candidates)
        for_signs, for_trace, *noise = normal_arrays(key, index, shapes, self.moments.dtype)
        neurons = self.neurons.draw(noise, alpha=readout.columns[:, : readout.outputs])
        values, moments = neurons.values, self.moments
        ell = jnp.sum(values * dot(self.gradient, values), axis=0)
        ell -= jnp.sum(self.gradient * moments)
        tilts = neurons.weights * ell / shape.neurons

        probes = probes_of(neurons, jnp.sign(for_signs), moments)
        diagonals = jnp.diagonal(probes, axis1=1, axis2=2)
        fluctuation = Fluctuation(
            mean=dot(values * tilts, values.T) - tilts.sum() * moments,
            squares=jnp.mean(probes**2, axis=0),
            with_diagonal=jnp.mean(probes * diagonals[:, :, None], axis=0),
            diagonals=dot(diagonals.T, diagonals) / shape.probes,
        )
        in_kernel = jax.vmap(self.to_kernel.of)(probes)
        effects, probed = effects_of_probes(readout, in_kernel, jnp.sign(for_trace))
        return Batch(fluctuation, effects._replace(evidence_variance=dot(tilts, ell)), probed)


class Prepared(NamedTuple):
    """All that the draws need, on the device.

    `steps[l]` leads from hidden layer l to the next, counting from 0. `steepness` is the largest
    slope of any of them, from the correlation of a pair of points to that of their activations.
    """

    sources: list[Source]
    steps: list[Step]
    readout: Readout
    gradient: Square  # Of the log evidence in K′.
    steepness: float

    def mean_changes(self, layer: int, fluctuation: Fluctuation) -> Iterator[Square]:
        """Those that a layer's neurons make in each hidden layer from it on, and last in K′."""
        yield fluctuation.mean
        for step in self.steps[layer:]:
            fluctuation = carry_up(step, fluctuation)
            yield fluctuation.mean
        yield _in_kernel(self.sources[-1].to_kernel, fluctuation.mean)


_in_kernel = jax.jit(Linear.of)


def to_device(tree: Tree, dtype: np.dtype) -> Tree:
    """The tree on the device, in this precision."""
    return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, dtype)), tree)


def steepness_of(step: Step, moments: np.ndarray) -> float:
    """The largest slope of a step, from one correlation to the next."""
    inverse = reciprocal(np.sqrt(moments.diagonal()))
    return float(np.max(np.abs(step.by_rho) * inverse[:, None] * inverse))


def prepare(problem: Problem, frame: Frame, report: Report) -> Prepared:
    """Follow the limit up through the layers, and its derivatives back down."""
    net, dtype = problem.model.net, problem.x.dtype
    stack = limit_stack(net, net.depth)
    inputs = np.asarray(problem.inputs, np.float64)
    moments = inputs @ inputs.T / inputs.shape[1]
    layers, steps, steepness = [], [], 0.0
    dense_layers = [layer for layer in single_layers(net) if isinstance(layer, Dense)]
    for number, (dense, activation) in enumerate(zip(dense_layers, net.activation, strict=True), 1):
        report(0, f"preparing layer {number}")
        sigma = dense.covariance(moments)
        activated = Activated(activation, sigma)
        moments = check_kernel(activated.moments)
        layers.append(to_device((neuron_law(activation, sigma), moments), dtype))
        if number > 1:
            step = activated.step(float(dense.weight_var), dtype)
            steps.append(to_device(step, dtype))
            steepness = max(steepness, steepness_of(step, moments))

    kernel = stack.readout.covariance(moments)
    readout, gradient = linearise(problem.observations(), kernel, frame.whitener)
    readout_var = float(stack.readout.weight_var)
    to_kernel = Linear(np.full(kernel.shape, readout_var), np.zeros(kernel.shape))
    sources: list[Source] = []
    for index, (neurons, own_moments) in reversed(list(enumerate(layers))):
        if sources:
            to_kernel = to_kernel.after(to_host(steps[index]).linear)
        pulled = to_device(to_kernel.pull_back(gradient), dtype)
        sources.insert(0, Source(neurons, own_moments, to_device(to_kernel, dtype), pulled))
    return Prepared(sources, steps, readout, to_device(gradient, dtype), steepness)
