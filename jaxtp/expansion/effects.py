"""One layer's effect on the posterior, from a batch of its neurons.

For any smooth F of the kernel, the layer adds E[ℓ DF[K₁] + D²F[K₁, K₁] / 2 + DF[K₂] / 2] / n.
Here K₁ and K₂ are the derivatives of K′ along a neuron's δ, and ℓ is that of the log evidence.

The ℓ term is linear in δ, so E[ℓ δ] is summed over single neurons and carried up once. The others
are quadratic, and take *probes*: sums of a few neurons' δ with random signs, scaled to have δ's
covariance. Both use the same neurons, whose noise in the two partly cancels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, PerPoint, Scalar, Square, Targets
from jaxtp.distance.joint.axes import AxisMatrix
from jaxtp.expansion.neurons import Neurons
from jaxtp.expansion.readout import Columns, LawChange, Readout


class Effects(NamedTuple):
    """Coefficients of 1/n in the posterior moments of the law of f given the hidden layers.

    Attributes:
        mean: The mean of its change.
        loc_variance: The variance of its location.
        loc_with_square: The covariance of that with its squared scale.
        square_variance: The variance of the squared scale.
        loc_scatter: The covariance of the whitened location between axes, averaged over outputs.
        log_evidence: The change in the log evidence.
        evidence_variance: E[ℓ²], the variance of the log evidence under the prior.
        shape_variance: The variance of the standard law's shape.
        loc_with_shape: The covariance of that with the location.
        square_with_shape: Its covariance with the squared scale.
    """

    mean: LawChange
    loc_variance: Targets
    loc_with_square: Targets
    square_variance: PerPoint
    loc_scatter: AxisMatrix
    log_evidence: Scalar
    evidence_variance: Scalar
    shape_variance: Scalar
    loc_with_shape: Targets
    square_with_shape: PerPoint


class Probed(NamedTuple):
    """Each probe's first-order change in the whitened location, the scale matrix and the shape."""

    shift: Float[Array, "probes axes outputs"]
    matrix: Float[Array, "probes axes axes"]
    own_shape: Float[Array, " probes"]


def probes_of(
    neurons: Neurons, signs: Float[Array, "probes per_probe"], moments: Square
) -> Float[Array, "probes points points"]:
    """The probes that these neurons make, with these signs."""
    count = len(signs)
    # Neighbours may be copies of one candidate, so they go to different probes.
    values = jnp.moveaxis(neurons.values.reshape(len(moments), -1, count), 2, 0)
    weights = neurons.weights.reshape(-1, count).T
    factors = signs * jnp.sqrt(weights / weights.shape[1])
    products = dot(values * factors[:, None], values.swapaxes(1, 2))
    return products - factors.sum(axis=1)[:, None, None] * moments


def _probe_effects(readout: Readout, changed: Array) -> tuple[Effects, Probed]:
    """The effects of one probe. `changed` is K₁U, with K₁ξ for ξ ~ N(0, A⁻¹) as a last column."""
    train, outputs = len(readout.inverse_root), readout.outputs
    white = dot(readout.inverse_root, changed[:train])
    first = readout.blocks(readout.columns, changed[:, :-1])
    second = readout.blocks(-white[:, :-1], white[:, :-1])
    move = readout.move(first)
    shift = dot(readout.whitener, move.loc)
    by_quadratic = readout.log_marginal.first * second.quadratic
    by_quadratic += readout.log_marginal.second * first.quadratic**2 / 2
    effects = Effects(
        mean=readout.second_move(first, second),
        loc_variance=move.loc**2,
        loc_with_square=move.loc * move.square[:, None],
        square_variance=move.square**2,
        loc_scatter=dot(shift, shift.T) / outputs,
        # The last column's squared length has the mean tr(A⁻¹K₁A⁻¹K₁).
        log_evidence=by_quadratic + outputs / 4 * jnp.sum(white[:, -1] ** 2),
        evidence_variance=jnp.zeros_like(by_quadratic),
        shape_variance=move.own_shape**2,
        loc_with_shape=move.loc * move.own_shape,
        square_with_shape=move.square * move.own_shape,
    )
    return effects, Probed(shift, move.matrix, move.own_shape)


def probed_columns(
    readout: Readout, signs: Float[Array, " train"]
) -> Float[Array, "points columns"]:
    """All that a change in K′ acts through: U, and a ξ from random signs, for a trace."""
    xi = jnp.pad(dot(signs, readout.inverse_root), (0, len(readout.spread)))
    return jnp.column_stack([readout.columns, xi])


def effects_of_probes(
    readout: Readout, changed: Float[Array, "probes points columns"]
) -> tuple[Effects, Probed]:
    """The mean effects of some first-order changes in K′, each times the `probed_columns`."""
    each, probed = jax.vmap(_probe_effects, (None, 0))(readout, changed)
    return jax.tree.map(lambda leaf: leaf.mean(axis=0), each), probed


def with_mean(effects: Effects, readout: Readout, changed: Columns, by_gradient: Scalar) -> Effects:
    """The effects with those of a mean change Δ in K′, from ΔU and its first order in ln Z."""
    change = readout.blocks(readout.columns, changed)
    # The mean has E[ℓ K₁], which gives the evidence E[ℓ²]. It has only half of that.
    by_mean = by_gradient - effects.evidence_variance / 2
    return effects._replace(
        mean=jax.tree.map(jnp.add, effects.mean, readout.move(change)),
        log_evidence=effects.log_evidence + by_mean,
    )


@jax.jit
def completed(effects: Effects, mean: Square, gradient: Square, readout: Readout) -> Effects:
    """The same from Δ itself. ln Z has this `gradient` in K′."""
    return with_mean(effects, readout, dot(mean, readout.columns), jnp.sum(gradient * mean))
