"""Following the limit up through the layers and its derivatives back down, to make the sources."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.precision import to_device, to_host
from jaxtp._core.progress import Report
from jaxtp._core.types import Square
from jaxtp.expansion.differences import Activated
from jaxtp.expansion.neurons import NeuronLaw, neuron_law
from jaxtp.expansion.readout import Readout, linearise
from jaxtp.expansion.routes import Leg, pull_back
from jaxtp.expansion.sources import LayerSource, Matrices, Means, Source
from jaxtp.expansion.steps import Derivatives, Linear, carry_up
from jaxtp.expansion.tied import tied_limit, tied_sources
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import check_kernel
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.nn.activations import Activation
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.pools import Uncross
from jaxtp.nn.moments import Between
from jaxtp.nn.network import is_tied, limit_stack, single_layers
from jaxtp.nn.positions import Layout


class Carrier(NamedTuple):
    """Takes the change in a layer's moments up to K′.

    Attributes:
        steps: For each hidden layer, those that follow its legs.
        to_kernel: Takes a change after the last step to that in K′.
        gradient: That of the log evidence in K′.
    """

    steps: list[list[Derivatives]]
    to_kernel: Linear
    gradient: Square

    def mean_changes(self, layer: int, means: Means) -> Iterator[Square]:
        """Those that a layer's neurons make in each hidden layer from it on, and last in K′."""
        fluctuation = means.fluctuation
        assert fluctuation is not None
        yield from means.on_legs or [fluctuation.mean]
        for step in self.steps[layer]:
            fluctuation = carry_up(step, fluctuation)
            yield fluctuation.mean
        yield _applied(self.to_kernel, fluctuation.mean)


class Prepared(NamedTuple):
    """All that the draws need, on the device.

    Attributes:
        sources: One for each hidden layer.
        readout: The limit's posterior.
        steepness: The largest slope of a step, from one correlation to the next.
        carrier: `None` if the sources' effects are whole.
    """

    sources: list[Source]
    readout: Readout
    steepness: float
    carrier: Carrier | None = None


_applied = jax.jit(Linear.of)


class _Activation(NamedTuple):
    """One of the limit's, with the numbers of legs and of steps up to and including its own."""

    neurons: NeuronLaw
    moments: Matrices
    layout: Layout
    legs_before: int
    steps_before: int


class _Ascent:
    """The limit's moments on their way up, and the derivatives that they leave behind.

    A channel's law takes the moments between all positions, whether or not there is a pool.
    """

    def __init__(self, inputs: np.ndarray, crossed: bool, dtype: np.dtype) -> None:
        layout = Layout.of(inputs, crossed=True)
        by_position = np.moveaxis(inputs, 0, -2).reshape(-1, inputs.shape[-1])
        products = by_position @ by_position.T / inputs.shape[-1]
        self.moments = Between(layout.from_matrices(products[None]), layout=layout)
        self.activations: list[_Activation] = []
        self.legs: list[Leg] = []
        self.steps: list[Derivatives] = []
        self.steepness = 0.0
        self.gain = 1.0  # That of the dense layers since the last leg or step.
        self._crossed = crossed
        self._dtype = dtype

    def _needed(self) -> Between:
        """Those of the moments that the later layers need."""
        return self.moments if self._crossed else Uncross().limit(self.moments, Integration())

    def through_linear(self, layer: Layer) -> None:
        """Pass a layer that has weights, or a pool."""
        leg = layer
        if isinstance(layer, Affine):
            leg = layer.with_variances(layer.weight_var, np.zeros(()))
        if isinstance(layer, Affine) and not self.moments.layout.positions:
            self.gain *= float(layer.weight_var)
        else:
            self.legs.append(to_device(leg, self._dtype))
        if isinstance(layer, Uncross):
            self._crossed = False
        else:
            self.moments = layer.limit(self.moments, Integration())

    def _add_step(self, activation: Activation, whole: Activated) -> None:
        needed = self._needed()
        sigmas = np.asarray(needed.layout.to_matrices(needed.entries))
        activated = [whole] if len(sigmas) == 1 else [Activated(activation, s) for s in sigmas]
        steps = [each.step(self.gain, self._dtype) for each in activated]
        for step, each in zip(steps, activated, strict=True):
            self.steepness = max(self.steepness, each.steepness(step))
        if needed.layout.positions:
            stacked = jax.tree.map(lambda *parts: np.stack(parts), *steps)
            self.legs.append(to_device(stacked, self._dtype))
        else:
            self.steps += to_device(steps, self._dtype)

    def through_activation(self, activation: Activation) -> None:
        """Pass an activation, whose neurons are a source."""
        layout = self.moments.layout
        (sigma,) = np.asarray(layout.to_matrices(self.moments.entries))
        whole = Activated(activation, sigma)
        after = check_kernel(whole.moments)
        if self.activations:
            self._add_step(activation, whole)
        self.moments, self.gain = Between(layout.from_matrices(after[None]), layout=layout), 1.0
        needed = self._needed()
        own = neuron_law(activation, sigma), needed.layout.to_matrices(needed.entries)
        neurons, moments = to_device(own, self._dtype)
        self.activations.append(
            _Activation(neurons, moments, needed.layout, len(self.legs), len(self.steps))
        )


def _prepare_tied(problem: Problem, observations: ClosedForm, whitener: np.ndarray) -> Prepared:
    """Each source takes its changes all the way to K′ itself."""
    dtype, (kernel, steepness) = problem.x.dtype, tied_limit(problem)
    readout, gradient = linearise(observations, kernel, whitener)
    gradient = to_device(gradient, dtype)
    sources = tied_sources(problem, gradient)
    same = to_device(Linear(np.ones(kernel.shape), np.zeros(kernel.shape)), dtype)
    return Prepared(sources, readout, steepness, Carrier([[] for _ in sources], same, gradient))


def prepare(
    problem: Problem, observations: ClosedForm, whitener: np.ndarray, report: Report
) -> Prepared:
    """The sources of a problem's 1/n term given these targets, along the whitener's axes."""
    if is_tied(problem.model.net):
        return _prepare_tied(problem, observations, whitener)
    net, dtype = problem.model.net, problem.x.dtype
    stack = limit_stack(net, net.depth)
    ascent = _Ascent(np.asarray(problem.inputs, np.float64), stack.is_crossed, dtype)
    for layer in (*single_layers(net), stack.readout):
        if isinstance(layer, Elementwise):
            report(0, f"preparing layer {len(ascent.activations) + 1}")
            ascent.through_activation(layer.activation)
        else:
            ascent.through_linear(layer)

    kernel = np.asarray(ascent.moments.entries)
    readout, gradient = linearise(observations, kernel, whitener)
    to_kernel = Linear(np.full(kernel.shape, ascent.gain), np.zeros(kernel.shape))
    last = on_device = to_device(to_kernel, dtype)
    steps_left = list(ascent.steps)
    sources: list[Source] = []
    for each in reversed(ascent.activations):
        while len(steps_left) > each.steps_before:
            to_kernel = to_kernel.after(to_host(steps_left.pop()).linear)
            on_device = to_device(to_kernel, dtype)
        legs, pulled = tuple(ascent.legs[each.legs_before :]), to_kernel.pull_back(gradient)
        if legs:
            pulled = np.asarray(pull_back(legs, each.layout, to_device(pulled, dtype)))
        pulled = to_device(each.layout.to_matrices(pulled), dtype)
        own = LayerSource(each.neurons, each.moments, pulled, on_device, legs, each.layout)
        sources.insert(0, own)
    later_steps = [ascent.steps[each.steps_before :] for each in ascent.activations]
    gradient = to_device(gradient, dtype)
    return Prepared(sources, readout, ascent.steepness, Carrier(later_steps, last, gradient))
