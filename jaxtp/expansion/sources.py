"""The limit, prepared as the sources of its 1/n term: to first order, each layer acts alone."""

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxtp._numerics.special import reciprocal
from jaxtp._runtime.precision import to_host
from jaxtp._runtime.progress import Report
from jaxtp._runtime.trees import Tree
from jaxtp._runtime.types import Square
from jaxtp.distance.frame import Frame
from jaxtp.expansion.differences import Activated
from jaxtp.expansion.neurons import NeuronLaw, neuron_law
from jaxtp.expansion.readout import Readout, linearise
from jaxtp.expansion.steps import Linear, Step
from jaxtp.finite.problem import Problem
from jaxtp.kernels.kernel import check_kernel
from jaxtp.model.network import hidden_layers, limit_stack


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


class Prepared(NamedTuple):
    """All that the draws need, on the device.

    `steps[l]` leads from hidden layer l to the next, counting from 0. `steepness` is the largest
    slope of any of them, from the correlation of a pair of points to that of their activations.
    """

    sources: list[Source]
    steps: list[Step]
    readout: Readout
    steepness: float


def _steepness(step: Step, moments: np.ndarray) -> float:
    inverse = reciprocal(np.sqrt(moments.diagonal()))
    return float(np.max(np.abs(step.by_rho) * inverse[:, None] * inverse))


def prepare(problem: Problem, frame: Frame, report: Report) -> Prepared:
    """Follow the limit up through the layers, and its derivatives back down."""

    def to_device(tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf, problem.x.dtype)), tree)

    net = problem.model.net
    stack = limit_stack(net, net.depth)
    inputs = np.asarray(problem.inputs, np.float64)
    moments = inputs @ inputs.T / inputs.shape[1]
    layers, steps, steepness = [], [], 0.0
    for number, (dense, activation) in enumerate(hidden_layers(net), 1):
        report(0, f"preparing layer {number}")
        sigma = dense.covariance(moments)
        activated = Activated(activation, sigma)
        moments = check_kernel(activated.moments)
        layers.append(to_device((neuron_law(activation, sigma), moments)))
        if number > 1:
            step = activated.step(float(dense.weight_var), problem.x.dtype)
            steps.append(to_device(step))
            steepness = max(steepness, _steepness(step, moments))

    kernel = stack.readout.covariance(moments)
    readout, gradient = linearise(problem.model.prior, kernel, problem.y, frame.whitener)
    readout_var = float(stack.readout.weight_var)
    to_kernel = Linear(np.full(kernel.shape, readout_var), np.zeros(kernel.shape))
    sources: list[Source] = []
    for index, (neurons, own_moments) in reversed(list(enumerate(layers))):
        if sources:
            to_kernel = to_kernel.after(to_host(steps[index]).linear)
        pulled = to_device(to_kernel.pull_back(gradient))
        sources.insert(0, Source(neurons, own_moments, to_device(to_kernel), pulled))
    return Prepared(sources, steps, readout, steepness)
