"""How the limit's posterior changes with the readout's kernel K′, to second order.

With α = A⁻¹Y and U = [[α, −A⁻¹K′_DT], [0, I]], a change Δ in K′ changes the block matrix
[[−YᵀA⁻¹Y, locᵀ], [loc, S]] by UᵀΔU − (ΔU)_Dᵀ A⁻¹ (ΔU)_D. So no change needs a factorisation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import cast, dot
from jaxtp._core.types import Array, PerPoint, Scalar, Square, Targets
from jaxtp._numerics.roots import whiten
from jaxtp.distance.joint.axes import AxisMatrix
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.model.priors.base import ScalePrior

Columns = Float[Array, "rows outputs+test"]


class Slopes(NamedTuple):
    """A function of the quadratic form tr(YᵀA⁻¹Y): its value, and its first two derivatives."""

    value: Scalar
    first: Scalar
    second: Scalar


class Blocks(NamedTuple):
    """A change in the quadratic form, in loc, and in S: its diagonal, and along the axes."""

    quadratic: Scalar
    loc: Targets
    diagonal: PerPoint
    matrix: AxisMatrix


class LawChange(NamedTuple):
    """A change in the location of f, its squared scales and its whitened scale matrix.

    `own_shape` is that in ln q, on which some priors' standard law depends.
    """

    loc: Targets
    square: PerPoint
    matrix: AxisMatrix
    own_shape: Scalar


class Readout(NamedTuple):
    """The limit's posterior, in the form that its derivatives take.

    Attributes:
        columns: U.
        inverse_root: L⁻¹, where A = L Lᵀ.
        whitener: Takes the test points to the axes of the joint law.
        spread: The diagonal of S.
        whitened_spread: S along the axes.
        scale: The factor that turns S into the scale matrix of f.
        log_marginal: The part of the log evidence that is not a determinant.
        shape: ln q, or zero if the standard law does not depend on it.
    """

    columns: Columns
    inverse_root: Float[Array, "train train"]
    whitener: Float[Array, "axes test"]
    spread: PerPoint
    whitened_spread: AxisMatrix
    scale: Slopes
    log_marginal: Slopes
    shape: Slopes

    @property
    def outputs(self) -> int:
        """The number of outputs."""
        return self.columns.shape[1] - len(self.spread)

    def blocks(self, left: Columns, right: Columns) -> Blocks:
        """The parts of the symmetric matrix leftᵀ right."""
        left_data, left_test = jnp.split(left, [self.outputs], axis=1)
        right_data, right_test = jnp.split(right, [self.outputs], axis=1)
        return Blocks(
            quadratic=-jnp.sum(left_data * right_data),
            loc=dot(left_test.T, right_data),
            diagonal=jnp.sum(left_test * right_test, axis=0),
            matrix=dot(dot(self.whitener, left_test.T), dot(right_test, self.whitener.T)),
        )

    def move(self, change: Blocks) -> LawChange:
        """The part of the law's change that is linear in `change`."""
        stretch = self.scale.first * change.quadratic
        square = self.scale.value * change.diagonal + stretch * self.spread
        matrix = self.scale.value * change.matrix + stretch * self.whitened_spread
        return LawChange(change.loc, square, matrix, self.shape.first * change.quadratic)

    def second_move(self, first: Blocks, second: Blocks) -> LawChange:
        """The law's second-order change, from the blocks' first- and second-order ones."""
        linear = self.move(second)
        stretch = self.scale.first * first.quadratic
        bend = self.scale.second * first.quadratic**2 / 2
        square = linear.square + stretch * first.diagonal + bend * self.spread
        matrix = linear.matrix + stretch * first.matrix + bend * self.whitened_spread
        own_shape = linear.own_shape + self.shape.second * first.quadratic**2 / 2
        return LawChange(linear.loc, square, matrix, own_shape)


def _slopes(fn: Callable[[Scalar], Array], at: Scalar) -> Slopes:
    # One pass, since `fn` may hold an integral that is slow to compile.
    def with_slope(quadratic: Scalar) -> tuple[Scalar, Scalar]:
        return jax.jvp(fn, (quadratic,), (jnp.ones_like(quadratic),))

    (value, first), (_, second) = jax.jvp(with_slope, (at,), (jnp.ones_like(at),))
    return Slopes(value, first, second)


def _shape_of(sigma2: ScalePrior, quadratic: Scalar) -> Scalar:
    return 0 * quadratic if sigma2.own_shape is None else sigma2.own_shape


@jax.jit
def _linearised(
    observations: ClosedForm, kernel: Square, whitener: Float[Array, "axes test"]
) -> tuple[Readout, Square]:
    prior, y = observations.prior, observations.y
    train, test = len(y), len(kernel) - len(y)
    given = observations.conditioned(kernel[:train, :train])
    _, spread = given.joint(kernel[train:, :train], kernel[train:, train:])
    inverse_root = whiten(given.lower, jnp.eye(train, dtype=kernel.dtype))
    precision = dot(inverse_root.T, inverse_root)
    explained = whiten(given.lower, kernel[:train, train:])
    solved = dot(inverse_root.T, jnp.hstack([given.white, -explained]))
    below = jnp.eye(test, y.shape[1] + test, y.shape[1], dtype=kernel.dtype)
    quadratic = jnp.sum(given.white**2)
    readout = Readout(
        columns=jnp.vstack([solved, below]),
        inverse_root=inverse_root,
        whitener=whitener,
        spread=spread.diagonal(),
        whitened_spread=dot(dot(whitener, spread), whitener.T),
        scale=_slopes(lambda q: prior.updated(observations.count, q).scale, quadratic),
        log_marginal=_slopes(lambda q: prior.log_marginal(observations.count, q), quadratic),
        shape=_slopes(lambda q: _shape_of(prior.updated(observations.count, q), q), quadratic),
    )
    alpha = solved[:, : y.shape[1]]
    gradient = -readout.log_marginal.first * dot(alpha, alpha.T) - y.shape[1] / 2 * precision
    return readout, jnp.pad(gradient, (0, test))


def linearise(
    observations: ClosedForm, kernel: np.ndarray, whitener: np.ndarray
) -> tuple[Readout, np.ndarray]:
    """The readout of a kernel on the training and then the test points, and G = ∂ ln Z / ∂K′."""
    readout, gradient = _linearised(*cast((observations, kernel, whitener), observations.y.dtype))
    return readout, np.asarray(gradient)
