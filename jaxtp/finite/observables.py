"""What a caller can have kept of each draw, beyond what every record holds."""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeAlias

import equinox as eqx
import jax
import numpy as np

from jaxtp._core.types import Array, Inputs, Key, Scalar
from jaxtp.model.conditioning.observations import Conditional, Observations, Shared
from jaxtp.model.unknowns.whitening import Chosen
from jaxtp.nn.layers.base import Points
from jaxtp.nn.moments import Gram
from jaxtp.nn.stack import PerLayer, Stack

Kept: TypeAlias = Array | tuple[Array | None, ...]


class LayerDraw(NamedTuple):
    """The second moments that entered a layer which averages over neurons, and that left it.

    Over the prior, `after` has the mean that the limit gives from `before`. Over the posterior,
    `after` less `shift` has. That is `None` unless an observable needs it, in a posterior draw.
    Neither mean holds in a network with residual blocks or layer norm.

    Where the layer has positions, `flattened` is the mean of `after` over equal ones.
    """

    before: Gram
    after: Gram
    shift: Gram | None = None
    flattened: Gram | None = None


class HiddenDraw(NamedTuple):
    """One draw of the hidden layers, as an `Observable` sees it.

    Attributes:
        x_test: The test points.
        inputs: What the first layer sees at the training and then the test points.
        points: How many those are.
        observations: What the targets say.
        kernel: The readout's covariance, on the training and then the test points. In feature
            space its matrix, like those of `layers`, is computed only if it is used.
        given: The posterior given that kernel.
        sigma2: A draw of σ² from it.
        layers: Each layer's moments, or `None` if it does not average.
        stack: The network's layers, in the runs by which `layers` are stacked.
        chosen: If any fields have priors, their `values` in this draw.
        change: If the network's neurons are tied, a change in the kernel for a control variate.
        design: In feature space, the matrix whose rows' products are `kernel`.
    """

    x_test: Inputs
    inputs: Inputs
    points: Points
    observations: Observations
    kernel: Gram
    given: Conditional
    sigma2: Scalar
    layers: PerLayer[LayerDraw | None]
    stack: Stack
    chosen: Chosen | None = None
    change: Gram | None = None
    design: Inputs | None = None


class Observable(eqx.Module):
    """A quantity to compute from each draw, inside the sampler's compiled step.

    Attributes:
        name: Names its column. A sweep's folder knows it by this alone.
        per_point: Whether its first axis is the test points. With `marginals_only` those come a
            chunk at a time, and an observable that is not per point sees only the first chunk.
        is_figure: Whether its posterior mean is reported. If not, it may keep a tree of arrays.
    """

    name: eqx.AbstractClassVar[str]
    per_point: ClassVar[bool] = False
    is_figure: ClassVar[bool] = True

    @abc.abstractmethod
    def observe(self, key: Key, draw: HiddenDraw) -> Kept:
        """What to keep. It is traced, so write it with `jax.numpy`."""

    def count_numbers(self, depth: int, points: Points) -> int:
        """How many numbers it keeps, if they are so many that fewer draws must be made at once."""
        return 0

    def blank(self) -> Kept:
        """Empty arrays in the structure of what it keeps, into which a checkpoint is read."""
        return np.zeros(0)

    def at_points(self, rows: np.ndarray) -> "Observable":
        """The same for a chunk of the test points, if it holds something for each."""
        return self

    def joined(self, parts: Sequence[Kept], count: int) -> Kept:
        """What it keeps of some draws at `count` test points, from what it kept of each chunk."""
        if not self.per_point:
            return parts[0]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces, axis=1)[:, :count], *parts)


class Held(NamedTuple):
    """What a control variate needs of a draw: its layers or its `change`, and what else varies."""

    layers: PerLayer[LayerDraw | None]
    shared: Shared = ()
    noise: Array | None = None
    chosen: Chosen | None = None
    stack: Stack | None = None
    change: Gram | None = None


class KeptLayers(Observable):
    """Each layer's moments, of which control variates are made. They are never stored."""

    name = "layers for a control"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> Kept:
        held = Held(draw.layers)
        if draw.change is not None:
            held = Held(list(draw.stack.no_items), change=draw.change)
        if (particles := draw.given.particles) is not None:
            held = held._replace(shared=particles.shared, noise=particles.noise)
        if draw.chosen is not None:
            held = held._replace(chosen=draw.chosen, stack=draw.stack)
        return held  # type: ignore[return-value]


class Common(NamedTuple):
    """What all the draws share. The fields are as in `HiddenDraw`."""

    inputs: Inputs
    points: Points
    observations: Observations
    stack: Stack


class ControlVariate(KeptLayers):
    """A function of the layers with mean zero. It is a program of its own, which all widths share.

    It is left out where the sampler cannot give what it needs, or it would not repay its work.
    """

    @abc.abstractmethod
    def of_layers(self, common: Common, held: Held) -> Kept:
        """What to keep of one draw."""
