"""A checked request for draws from a finite network's posterior."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_inputs, as_widths
from jaxtp._core.columns import by_name, names_of
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import fresh, is_traced, namespace
from jaxtp._core.types import Array, Inputs, Shape, Targets
from jaxtp.finite.observables import KeptLayers, Observable
from jaxtp.limit.rows import training_data
from jaxtp.model.likelihoods.base import Shared
from jaxtp.model.likelihoods.observations import Observations
from jaxtp.model.model import Model, check_model, check_noisy, noise_of
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.conjugate import Fixed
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


class Problem(eqx.Module):
    """The model, the data as matrices, and what to record of each draw.

    `widths` is a leaf, so that `importance` compiles once for all widths. `kept_widths` repeats
    it when the weights are kept, since their shapes must be known.
    """

    model: Model
    x: Inputs
    y: Targets
    x_test: Inputs
    widths: Int[Array, " depth"]
    observables: tuple[Observable, ...] = ()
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
    def is_controlled(self) -> bool:
        """Whether it records what a control variate needs."""
        return any(isinstance(observable, KeptLayers) for observable in self.observables)

    def count_observed(self) -> int:
        """Roughly how many numbers the observables keep of each draw."""
        return sum(each.count_numbers(len(self.widths), self.points) for each in self.observables)

    @property
    def width_tuple(self) -> tuple[int, ...]:
        """The widths, outside `jit`."""
        return tuple(self.widths.tolist())

    @property
    def shared_shapes(self) -> list[Shape]:
        """The shapes of the latents that the limit shares with a finite network."""
        return self.model.likelihood.shared_shapes(self.y.shape)

    def observations(self, shared: Shared = ()) -> Observations:
        """What the targets say, given those latents."""
        return self.model.likelihood.observe(self.model.prior, self.y, shared)

    def network(self, widths: tuple[int, ...]) -> FiniteNetwork:
        """The network in weight space."""
        return FiniteNetwork(self.model.net, self.x.shape[1:], widths, self.y.shape[1])

    def at(self, x_test: Inputs, joint: bool) -> "Problem":
        """The same problem at other test points, with no observables."""
        return dataclasses.replace(self, x_test=x_test, joint=joint, observables=())

    def observing(self, observables: Sequence[Observable]) -> "Problem":
        """The same problem with these observables."""
        return dataclasses.replace(self, observables=tuple(observables))

    def for_sampling(self) -> "Problem":
        """The same problem, with its prior in the form that is quick in a sampler's steps."""
        return self.with_prior(self.model.prior.for_sampling(self.y, noise_of(self.model)))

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


def build_problem(
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    width: Width,
    dtype: np.dtype,
    options: SamplerOptions,
    keep_weights: bool = False,
) -> Problem:
    """Check a driver's arguments."""
    check_model(model)
    if is_traced(model, x, y, x_test):
        raise JaxtpError("The samplers run on the host, and cannot be used under grad or vmap.")
    x_test = by_name(x_test, names_of(x), "x_test")
    shape = as_inputs(x_test, "x_test").shape[1:]
    x, y, _, outputs_axis = training_data(x, y, options.out_size, shape)
    x_test = as_inputs(x_test, "x_test", like=x)
    if not len(x_test):
        raise JaxtpError("x_test has no rows: give at least one test point.")
    check_features(model.net, x)
    widths = as_widths(width, model.net.depth)
    check_shape(model.net, shape, widths)
    if len(x):
        check_noisy(model)
    if options.layer is not None:
        if len(x) or keep_weights:
            raise JaxtpError("layer= is for the prior (x=None, y=None), without keep_weights.")
        model = _hidden_layer_model(model.net, options.layer)
        widths = widths[: model.net.depth]
    return Problem(
        fresh(model),
        x.astype(dtype),
        y.astype(dtype),
        x_test.astype(dtype),
        widths=np.array(widths, np.int32),
        joint=not options.marginals_only,
        kept_widths=widths if keep_weights else None,
        outputs_axis=outputs_axis,
    )
