"""What every sampler samples: the hidden layers, with the readout and σ² integrated out.

The *latent* is standard normal under the prior. For each layer it is the whitened weights, or the
noise of Gram space where that is cheaper. Its likelihood is the evidence of the kernel it gives.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.types import Inputs, Key, Scalar, Shape
from jaxtp._numerics.products import row_products
from jaxtp._numerics.random import normal_arrays, normals
from jaxtp.finite.at_test_points import extend_latent
from jaxtp.finite.outline import Outline, outline_of
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import ReadoutDraw, Record, count_recorded_points, record_draw
from jaxtp.finite.tied_control import tied_change
from jaxtp.model.conditioning.observations import Shared
from jaxtp.model.unknowns.unknowns import Scores
from jaxtp.nn.finite_network import StackedWeights
from jaxtp.nn.layers.base import Layer, Parameters, Site, Work
from jaxtp.nn.moments import Gram
from jaxtp.nn.network import finite_stack, scaled_inputs
from jaxtp.nn.stack import PerLayer, Place, Stack, count_entries, sample_parameters

_SHARED_ROW = 2**30  # Of a key's normals. It is far beyond the counters of any split.
_MANY_ROWS = 64
_FEW_ROWS = 16  # With fewer, a network is no nearer to linear in its fluctuations.
_GRADIENTS_A_DRAW = 8  # Roughly what a draw of a wide network costs.


class Latent(NamedTuple):
    """The hidden layers, and what the limit shares: f and σ², and the hyperparameters."""

    hidden: PerLayer[Parameters]
    shared: Shared
    unknowns: Scores | None = None


def sample_shared(key: Key, shapes: list[Shape], dtype: np.dtype) -> Shared:
    """Shared latents from the prior. The same key may make the hidden layers too."""
    return tuple(normal_arrays(key, _SHARED_ROW, shapes, dtype)) if shapes else ()


def sample_unknowns(key: Key, problem: Problem) -> Scores | None:
    """The latent of any hyperparameters that have priors, likewise."""
    if problem.whitening is None:
        return None
    return normals(key, problem.whitening.centre.shape, problem.x.dtype, _SHARED_ROW + 1)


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
    blur: Scalar | None = eqx.field(default=None, kw_only=True)

    @property
    def stack(self) -> Stack:
        """The network's layers."""
        return finite_stack(self.problem.model.net, self.widths)

    @property
    def outline(self) -> Outline:
        """Their sizes."""
        return outline_of(self.problem, self.widths)

    def with_problem(self, problem: Problem) -> "Target":
        """The same latent, recorded at other test points or with other observables."""
        return dataclasses.replace(self, problem=problem)

    def for_steps_of(self, size: Scalar) -> "Target":
        """The same evidence, with a gradient that is smooth on the scale of such steps."""
        return dataclasses.replace(self, blur=jnp.asarray(size, self.problem.x.dtype))

    def given(self, latent: Latent) -> "Target":
        """The target whose hyperparameters are known to be this latent's."""
        return dataclasses.replace(self, problem=self.problem.given(latent.unknowns))

    def latent_shapes(self) -> PerLayer[list[Shape]]:
        """The shapes of the hidden layers' part of the latent."""
        return self.outline.latent_shapes

    def sample_latent(self, key: Key) -> Latent:
        """A draw from the prior."""
        hidden = sample_parameters(key, self.latent_shapes(), self.problem.x.dtype)
        return Latent(hidden, self.sample_shared(key), sample_unknowns(key, self.problem))

    def sample_hidden_weights(self, key: Key) -> PerLayer[Parameters]:
        """The hidden part of such a draw, in weight space."""
        return self.problem.network(self.widths).sample(key, self.problem.x.dtype).hidden

    @property
    def _shared_size(self) -> int:
        """The rows of the whitened latents: the training rows, or the readout's weights."""
        return min(self.outline.features + 1, len(self.problem.x))

    def _shared_shapes(self, particles: int) -> list[Shape]:
        return self.problem.observations().shared_shapes(self._shared_size, particles)

    def sample_shared(self, key: Key, particles: int = 1) -> Shared:
        """The shared part of such a draw."""
        return sample_shared(key, self._shared_shapes(particles), self.problem.x.dtype)

    def with_companions(self, key: Key, shared: Shared) -> Shared:
        """The shared latents of a record."""
        problem = self.problem
        return problem.observations().with_companions(key, shared, problem.particles)

    def training_inputs(self) -> Inputs:
        """What the first layer sees at the training points."""
        return scaled_inputs(self.problem.model.net, self.problem.x)

    @property
    def in_feature_space(self) -> bool:
        """Whether the readout is conditioned through its features, and not its kernel."""
        return self.outline.features + 1 < len(self.problem.x)

    def log_evidence(self, latent: Latent) -> Scalar:
        """ln p(y | latent), or its log weight if some is shared. Weights are a latent too."""
        if self.problem.whitening is not None:
            known = self.given(latent)
            assert known.problem.chosen is not None
            return known.log_evidence(latent) + known.problem.chosen.log_weight
        stack, observations = self.stack, self.problem.observations()
        features = stack.latent_features(latent.hidden, self.training_inputs(), self.blur)
        if self.in_feature_space:
            factorised = observations.on_features(stack.readout.design(features), joint=False)
        else:
            kernel = stack.readout.covariance(row_products(features) / features.shape[1])
            factorised = observations.on_kernel(Gram(kernel, jnp.diag(kernel)), joint=False)
        return factorised.log_weight(latent.shared)

    def gradient(self, latent: Latent) -> Latent:
        """The gradient of the log evidence."""
        return jax.grad(self.log_evidence)(latent)

    def _sample_weights(self, key: Key, latent: Latent) -> Latent:
        keys = jax.random.split(key, len(self.widths))

        def step(
            layer: Layer, features: Inputs, place: Place, own: Parameters
        ) -> tuple[Inputs, Parameters]:
            weights = layer.sample_weights(keys[place.number], own, features)
            return layer.apply(weights, features), weights

        _, hidden = self.stack.fold(step, self.training_inputs(), latent.hidden)
        return latent._replace(hidden=hidden)

    def _sites(self, latent: Latent, from_prior: bool) -> PerLayer[Site]:
        if from_prior or not self.problem.is_controlled:
            return [Site(own, None) for own in latent.hidden]
        return [
            Site(*pair) for pair in zip(latent.hidden, self.gradient(latent).hidden, strict=True)
        ]

    def record(
        self,
        key: Key,
        latent: Latent,
        readout: ReadoutDraw | None = None,
        *,
        from_prior: bool = False,
    ) -> Record:
        """The record of a latent. All that it leaves open, such as the test points, is drawn.

        With a `readout`, the latent must be the hidden weights, and f is that network's. A latent
        `from_prior` is to be weighted, so its control variate needs no gradient.
        """
        if self.problem.whitening is not None:
            return self.given(latent).record(key, latent, readout, from_prior=from_prior)
        problem, stack, train = self.problem, self.stack, len(self.problem.x)
        weights_key, layers_key, record_key, readout_key, shared_key = jax.random.split(key, 5)
        if problem.kept_widths:
            latent = self._sample_weights(weights_key, latent)
        layer_keys = jax.random.split(layers_key, len(self.widths))
        sites = self._sites(latent, from_prior)
        last, layers = extend_latent(layer_keys, problem, stack, sites)
        kernel = stack.readout.covariance(last.moments)
        observations, shared = (
            problem.observations(),
            self.with_companions(shared_key, latent.shared),
        )
        design = stack.readout.design(last.values) if self.in_feature_space else None
        if design is not None:
            factorised = observations.on_features(design, problem.joint)
        else:
            factorised = observations.on_kernel(kernel, problem.joint)
        has_twin = stack.is_tied and problem.is_controlled
        change = tied_change(layers_key, problem, stack, sites) if has_twin else None
        record, given = record_draw(
            record_key, problem, factorised, shared, kernel, layers, stack, change, design
        )
        sigma2: Scalar
        if readout is not None:
            weights, sigma2 = readout.weights, jnp.exp(readout.log_sigma2)
        elif problem.kept_widths:
            sigma2, seen = record.sigma2, last.values[:train]
            weights = observations.sample_readout(readout_key, stack.readout, seen, given, sigma2)
        else:
            return record
        f = jnp.sqrt(sigma2) * stack.readout.apply(weights, last.values[train:])
        return record._replace(
            sigma2=sigma2,
            f=f if problem.joint else None,
            weights=StackedWeights(latent.hidden, weights) if problem.kept_widths else None,
        )

    def hidden_work(self) -> Work:
        """The work of the hidden layers."""
        return self.outline.work

    def count_weights(self) -> int:
        """The number that the network has."""
        return self.problem.network(self.widths).count_weights()

    def count_kept_weights(self) -> int:
        """The number of weights that each record holds."""
        return self.count_weights() if self.problem.kept_widths else 0

    def conditioning_work(self) -> float:
        """The work of the evidence and its gradient, given the last layer's features."""
        small, large = sorted([len(self.problem.x), self.outline.features + 1])
        work = small**2 * (0.125 * large + 0.05 * small + 10) + 5e3
        if self.problem.stand_in is None:
            return work
        factorising = small**2 * (0.2 * small if self.in_feature_space else 0.4 * small + 60)
        return work + factorising + 60 * len(self.problem.x) * self.problem.outputs

    def particle_work(self) -> float:
        """What the particles add to a record."""
        problem = self.problem
        if not problem.is_paired:
            return 0.0
        values = problem.particles * problem.points.total * problem.outputs
        return values * (40 + 0.2 * self._shared_size)

    def record_work(self) -> float:
        """The work of `record`."""
        problem, kept, hidden = self.problem, self.count_kept_weights(), self.hidden_work()
        gradient = hidden.latent_gradient + self.conditioning_work()
        forward = 0.5 * gradient * problem.points.total / max(len(problem.x), 1)
        work = forward + kept * (30 + 0.1 * problem.points.total) + 2e4
        work += self.particle_work()
        if problem.is_controlled:
            work += gradient + hidden.control
        return work

    def gradient_cost(self) -> Cost:
        """The work of one gradient, and the memory of one chain that follows gradients."""
        problem, train = self.problem, len(self.problem.x)
        points = count_recorded_points(problem)
        neurons = self.outline.neurons
        numbers = (15 * train + 3 * points) * neurons + 3 * self.count_kept_weights()
        if problem.x.ndim > 2:  # A convolution's latent is its weights, which may be most of it.
            numbers += 8 * count_entries(self.latent_shapes())
        if self.in_feature_space:
            numbers += 4 * (problem.points.anchors - train) ** 2
        else:
            numbers += 8 * points * problem.points.anchors
        if self.control_pays:
            numbers += 6 * points * (neurons + self.outline.moments * problem.points.anchors)
        numbers += 2 * problem.count_observed() + problem.count_particle_numbers(points)
        work = self.hidden_work().latent_gradient + self.conditioning_work()
        return Cost(work, numbers * problem.x.itemsize)

    @property
    def control_gain(self) -> float:
        """Roughly what the posterior control variate divides the variance by."""
        return min(self.widths) / max(len(self.problem.x), _FEW_ROWS)

    @property
    def _is_in_gram_space(self) -> bool:
        """Whether every layer after the first is, and so has one array of noise."""
        _, *later = (shapes for shapes in self.latent_shapes() if shapes)
        return self.problem.x.ndim == 2 and all(len(shapes) == 1 for shapes in later)

    @property
    def control_pays(self) -> bool:
        """Whether that control variate is valid here, and repays its work."""
        if self.outline.stack.is_tied and not self._is_in_gram_space:
            return False
        if self.problem.stand_in is not None and self.in_feature_space:
            return False  # Its shared latents are not the limit's.
        work = self.hidden_work()
        draw = _GRADIENTS_A_DRAW * work.latent_gradient
        if self.control_gain * draw <= draw + work.latent_gradient + work.control:
            return False
        return self.is_continuous

    @property
    def controls_held_proposals(self) -> bool:
        """Whether weighted proposals carry the prior's control variate although they are held."""
        return not self.outline.stack.is_plain and self.control_pays

    @property
    def can_stream(self) -> bool:
        """Whether proposals can do without a latent, and without feature space."""
        if self.problem.kept_widths or not self.outline.stack.is_plain:
            return False
        # On few rows, compiling for each width would cost more than feature space saves.
        return not self.in_feature_space or len(self.problem.x) <= _MANY_ROWS

    @property
    def has_exact_proposals(self) -> bool:
        """Whether they all have the same weight, as when there are no data."""
        problem, stand_in = self.problem, self.problem.stand_in
        is_whitened = stand_in is not None and stand_in.variance is not None
        return not len(problem.x) and problem.whitening is None and not is_whitened

    @property
    def is_continuous(self) -> bool:
        """Whether the evidence has no jumps, which a gradient cannot see."""
        return all(layer.is_continuous for layer in self.outline.stack.layers)
