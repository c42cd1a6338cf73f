"""What every sampler samples: the hidden layers, with the readout and σ² integrated out.

The *latent* is standard normal under the prior. For each layer it is the whitened weights, or the
noise of Gram space where that is cheaper. Its likelihood is the evidence of the kernel it gives.
"""

import dataclasses
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax

from jaxtp._runtime.types import Inputs, Key, Scalar, Shape
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Record, count_recorded_points, record_kernel, record_weights
from jaxtp.layers.layer import Layer, Parameters, Work
from jaxtp.layers.moments import gram_of
from jaxtp.layers.stack import PerLayer, Place, Stack, sample_parameters
from jaxtp.model.network import finite_stack, scaled_inputs
from jaxtp.process.gram import condition_on_gram

Latent: TypeAlias = PerLayer[Parameters]


class Cost(NamedTuple):
    """The work of one step, in roughly nanoseconds of one CPU core, and the memory it needs.

    Work is counted from array sizes, so that no result depends on the clock.
    """

    work: float
    bytes: float


class Target(eqx.Module):
    """A problem at widths that are fixed for the compiler, so that its latent has a shape."""

    problem: Problem
    widths: tuple[int, ...] = eqx.field(static=True)

    @property
    def stack(self) -> Stack:
        """The network's layers."""
        return finite_stack(self.problem.model.net, self.widths)

    def with_problem(self, problem: Problem) -> "Target":
        """The same latent, recorded at other test points or with other observables."""
        return dataclasses.replace(self, problem=problem)

    def latent_shapes(self) -> PerLayer[list[Shape]]:
        """The shapes of the latent's arrays."""
        train, features = self.problem.x.shape
        return self.stack.latent_shapes(features, self.widths, train)

    def sample_latent(self, key: Key) -> Latent:
        """A draw from the prior."""
        return sample_parameters(key, self.latent_shapes(), self.problem.x.dtype)

    def _training_inputs(self) -> Inputs:
        return scaled_inputs(self.problem.model.net, self.problem.x)

    def log_evidence(self, latent: Latent) -> Scalar:
        """ln p(y | latent)."""

        def step(layer: Layer, features: Inputs, _: Place, own: Parameters) -> tuple[Inputs, None]:
            return layer.apply_latent(own, features), None

        stack = self.stack
        features, _ = stack.fold(step, self._training_inputs(), latent)
        kernel = stack.readout.covariance(gram_of(features, len(features)))
        return condition_on_gram(
            self.problem.model.prior, kernel.matrix, self.problem.y
        ).log_evidence

    def log_evidence_and_gradient(self, latent: Latent) -> tuple[Scalar, Latent]:
        """The same, with its gradient in the latent."""
        return jax.value_and_grad(self.log_evidence)(latent)

    def record(self, key: Key, latent: Latent) -> Record:
        """The record of a latent. All that it leaves open, such as the test points, is drawn."""
        problem, stack = self.problem, self.stack
        keys = jax.random.split(key, len(self.widths) + 1)

        def find_weights(
            layer: Layer, features: Inputs, place: Place, own: Parameters
        ) -> tuple[Inputs, Parameters]:
            weights = layer.sample_weights(keys[place.number], own, features)
            return layer.apply(weights, features), weights

        def extend(
            layer: Layer, features: Inputs, place: Place, own: Parameters
        ) -> tuple[Inputs, None]:
            return layer.extend(keys[place.number], own, features, problem.points), None

        if problem.kept_widths:
            _, hidden = stack.fold(find_weights, self._training_inputs(), latent)
            return record_weights(keys[-1], problem, self.widths, hidden)
        features, _ = stack.fold(extend, problem.inputs, latent)
        kernel = stack.readout.covariance(gram_of(features, problem.points.anchors))
        return record_kernel(keys[-1], problem, kernel, layers=[])

    def hidden_work(self) -> Work:
        """The work of the hidden layers."""
        return self.stack.work(self.problem.x.shape[1], self.widths, self.problem.points)

    def count_kept_weights(self) -> int:
        """The number of weights that each record holds."""
        return self.problem.network(self.widths).count_weights() if self.problem.kept_widths else 0

    def gradient_cost(self) -> Cost:
        """The work of one gradient, and the memory of one chain that follows gradients."""
        train = len(self.problem.x)
        conditioning = train**2 * (0.2 * self.widths[-1] + 0.08 * train + 15) + 8e3
        points = count_recorded_points(self.problem)
        numbers = (15 * train + 3 * points) * sum(self.widths)
        numbers += 8 * points * self.problem.points.anchors + 3 * self.count_kept_weights()
        work = self.hidden_work().latent_gradient + conditioning
        return Cost(work, numbers * self.problem.x.itemsize)
