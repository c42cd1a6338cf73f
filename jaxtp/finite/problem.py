"""A checked request for draws from a finite network's posterior."""

import dataclasses
import math
from collections.abc import Sequence
from typing import cast

import equinox as eqx
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_inputs, as_widths
from jaxtp._core.columns import by_name, names_of
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import fresh, is_traced, namespace
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, Inputs, PerPoint, Shape, Targets
from jaxtp._distributions.uncertain import priors_of
from jaxtp.finite.observables import KeptLayers, Observable
from jaxtp.limit.fitting.probable import Data
from jaxtp.limit.rows import training_data
from jaxtp.limit.stand_ins.build import fit_stand_in
from jaxtp.limit.stand_ins.unknowns import fit_whitening
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.model.conditioning.gram import tempered_count
from jaxtp.model.conditioning.observations import Observations
from jaxtp.model.conditioning.stand_in import StandIn
from jaxtp.model.conditioning.whitened import Whitened
from jaxtp.model.conditioning.with_particles import WithParticles
from jaxtp.model.likelihoods.base import check_targets
from jaxtp.model.model import (
    Model,
    as_row_noise,
    check_model,
    check_noisy,
    count_outputs,
    has_gaussian_noise,
    outputs_wanted,
)
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.model.unknowns.unknowns import Scores
from jaxtp.model.unknowns.whitening import Chosen, Whitening
from jaxtp.nn.finite_network import FiniteNetwork
from jaxtp.nn.layers.base import Points
from jaxtp.nn.network import (
    Sequential,
    check_features,
    check_shape,
    count_activations,
    scaled_inputs,
    up_to_layer,
)

PARTICLES = 16


class Problem(eqx.Module):
    """The model, the data as matrices, and what to record of each draw.

    `widths` is a leaf, so that `importance` compiles once for all widths. `kept_widths` repeats
    it when the weights are kept, since their shapes must be known. The limit has no widths.
    A likelihood with no closed form has a `stand_in`. If fields have priors, there is a
    `whitening` and `model` has typical values, until a latent has `chosen` some. In either case,
    each record has this many `particles`.
    """

    model: Model
    x: Inputs
    y: Targets
    x_test: Inputs
    widths: Int[Array, " depth"]
    noise_scale: PerPoint | None = None
    stand_in: StandIn | None = None
    whitening: Whitening | None = None
    chosen: Chosen | None = None
    observables: tuple[Observable, ...] = ()
    particles: int = eqx.field(static=True, default=PARTICLES)
    joint: bool = eqx.field(static=True, default=True)
    kept_widths: tuple[int, ...] | None = eqx.field(static=True, default=None)
    outputs_axis: bool = eqx.field(static=True, default=True)

    @property
    def inputs(self) -> Inputs:
        """What the first layer sees at the training and then the test points."""
        return scaled_inputs(
            self.model.net, namespace(self.x, self.x_test).concatenate([self.x, self.x_test])
        )

    @property
    def points(self) -> Points:
        """How many points there are, and how many of them are drawn jointly."""
        total = len(self.x) + len(self.x_test)
        return Points(total, anchors=total if self.joint else len(self.x), train=len(self.x))

    @property
    def is_paired(self) -> bool:
        """Whether something is unknown in the limit too, which therefore has no closed form."""
        return any(each is not None for each in (self.stand_in, self.whitening, self.chosen))

    @property
    def tail_order(self) -> float:
        """The order from which f may have no moments."""
        if self.whitening is not None:
            return float(self.whitening.tail_order)
        return self.model.prior.tail_order(self.observations().count)

    def with_values(self, chosen: Chosen) -> "Problem":
        """The problem whose hyperparameters are known to be these."""
        assert self.whitening is not None
        model, stand_in = self.whitening.unknowns.model_at(chosen.values), self.stand_in
        if stand_in is not None:
            stand_in = stand_in.moved(self.model, model)
        return dataclasses.replace(
            self, model=model, stand_in=stand_in, whitening=None, chosen=chosen
        )

    def given(self, latent: Scores | None) -> "Problem":
        """The same from their latent. With no priors on any, it is this problem."""
        if self.whitening is None or latent is None:
            return self
        return self.with_values(self.whitening.at(latent))

    @property
    def is_controlled(self) -> bool:
        """Whether it records what a control variate needs."""
        return any(isinstance(observable, KeptLayers) for observable in self.observables)

    def count_observed(self) -> int:
        """Roughly how many numbers the observables keep of each draw."""
        return sum(each.count_numbers(len(self.widths), self.points) for each in self.observables)

    def count_particle_numbers(self, points: int) -> int:
        """Roughly how many a record works with for its particles, at this many points."""
        return 8 * self.particles * points * self.outputs if self.is_paired else 0

    @property
    def width_tuple(self) -> tuple[int, ...]:
        """The widths, outside `jit`."""
        return tuple(self.widths.tolist())

    @property
    def width_in_words(self) -> str:
        """The widest layer, for messages."""
        return f"width {max(self.width_tuple):,}" if len(self.widths) else "infinite width"

    @property
    def outputs(self) -> int:
        """The network's."""
        return count_outputs(self.model, self.y)

    @property
    def mean_shape(self) -> Shape:
        """That of a mean of f, as the caller gets it."""
        return (len(self.x_test), self.outputs) if self.outputs_axis else (len(self.x_test),)

    def observations(self) -> Observations:
        """What the targets say."""
        model = self.model
        if self.stand_in is not None:
            return Whitened(model, self.y, self.noise_scale, self.stand_in)
        noisy = model.prior, self.y, self.noise_scale, model.likelihood.temperature
        return WithParticles(*noisy, self.particles) if self.is_paired else ClosedForm(*noisy)

    def network(self, widths: tuple[int, ...]) -> FiniteNetwork:
        """The network in weight space."""
        return FiniteNetwork(self.model.net, self.x.shape[1:], widths, self.outputs)

    def at(self, x_test: Inputs, joint: bool) -> "Problem":
        """The same problem at other test points, with no observables."""
        return dataclasses.replace(self, x_test=x_test, joint=joint, observables=())

    def observing(self, observables: Sequence[Observable]) -> "Problem":
        """The same problem with these observables."""
        return dataclasses.replace(self, observables=tuple(observables))

    def for_sampling(self) -> "Problem":
        """The same problem, with its prior in the form that is quick in a sampler's steps."""
        observations = self.observations()
        if not isinstance(observations, ClosedForm) or not np.any(self.y):
            return self
        # The noise alone would give this quadratic form, and any kernel makes it less.
        most = float(np.sum(np.square(self.y, dtype=float).sum(axis=1) / observations.noise))
        without_a_row = tempered_count(self.y.size - self.outputs, observations.temperature)
        counts = observations.count, without_a_row
        return self.with_prior(self.model.prior.for_sampling(counts, most, self.y.dtype))

    def at_width(self, width: Width) -> "Problem":
        """The same problem at another width, which is checked. It keeps no weights."""
        widths = as_widths(width, self.model.net.depth)
        check_shape(self.model.net, self.x.shape[1:], widths)
        return dataclasses.replace(self, widths=np.array(widths, np.int32))

    def on_rows(self, rows: slice) -> "Problem":
        """The same problem with some of its training rows."""
        x, y, noise_scale = take_rows((self.x, self.y, self.noise_scale), rows)
        if (stand_in := self.stand_in) is not None:
            precision, slope = stand_in.precision[rows], stand_in.slope[rows]
            stand_in = dataclasses.replace(stand_in, precision=precision, slope=slope)
        return dataclasses.replace(self, x=x, y=y, noise_scale=noise_scale, stand_in=stand_in)

    def with_prior(self, prior: ScalePrior) -> "Problem":
        """The same problem under another prior on σ²."""
        return dataclasses.replace(self, model=dataclasses.replace(self.model, prior=prior))

    def training(self) -> "Problem":
        """The same problem with no test points."""
        return dataclasses.replace(self.at(self.x_test[:0], joint=True), outputs_axis=True)

    def shaped(self, values: Array) -> Array:
        """Results with their last axis, the outputs, just when `y` came with one."""
        return values if self.outputs_axis else values[..., 0]


def _hidden_layer_model(net: Sequential, layer: int) -> Model:
    """The model whose outputs have the law of this hidden layer's pre-activations."""
    if count_activations(net, layer) == 0:
        raise JaxtpError(
            "Hidden layer 1 is exactly Gaussian at every width, with covariance "
            "kernel(net, x, layer=1). Choose a later layer."
        )
    return Model(up_to_layer(net, layer), Fixed(1.0, 1.0))


def is_infinite(width: object) -> bool:
    """Whether a caller asks for the limit."""
    return isinstance(width, float) and width == math.inf


def build_problem(
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    width: Width | float,
    dtype: np.dtype,
    options: SamplerOptions,
    keep_weights: bool = False,
    noise_scale: ArrayLike | None = None,
) -> Problem:
    """Check a driver's arguments, and fit any stand-in and whitening."""
    check_model(model)
    if is_traced(model, x, y, x_test):
        raise JaxtpError("The samplers run on the host, and cannot be used under grad or vmap.")
    x_test = by_name(x_test, names_of(x), "x_test")
    shape = as_inputs(x_test, "x_test").shape[1:]
    out_size = options.out_size
    if out_size is not None and outputs_wanted(model, out_size) == outputs_wanted(model, 1) > 1:
        out_size = None  # The classes give the outputs, from one column of labels.
    x, y, _, outputs_axis = training_data(x, y, out_size, shape)
    check_targets(model.likelihood, y)
    noise_scale = as_row_noise(model, noise_scale, len(x))
    x_test = as_inputs(x_test, "x_test", like=x)
    if not len(x_test):
        raise JaxtpError("x_test has no rows: give at least one test point.")
    check_features(model.net, x)
    widths: tuple[int, ...] = ()
    if not is_infinite(width):
        widths = as_widths(cast(Width, width), model.net.depth)
        check_shape(model.net, shape, widths)
    elif keep_weights:
        raise JaxtpError("The limit has no weights to keep. Use keep_weights=False.")
    if len(x):
        check_noisy(model)
    if options.layer is not None:
        if len(x) or keep_weights:
            raise JaxtpError("layer= is for the prior (x=None, y=None), without keep_weights.")
        model = _hidden_layer_model(model.net, options.layer)
        widths = widths[: model.net.depth]
    x, y = x.astype(dtype), y.astype(dtype)
    noise_scale = None if noise_scale is None else noise_scale.astype(dtype)
    whitening = None
    if priors_of(model):
        whitening, model = fit_whitening(fresh(model), Data(x, y, noise_scale))
    return Problem(
        fresh(model),
        x,
        y,
        x_test.astype(dtype),
        widths=np.array(widths, np.int32),
        noise_scale=noise_scale,
        stand_in=None if has_gaussian_noise(model) else fit_stand_in(model, x, y, noise_scale),
        whitening=fresh(whitening),
        joint=not options.marginals_only,
        kept_widths=widths if keep_weights else None,
        outputs_axis=outputs_axis or count_outputs(model, y) > 1,
    )
