"""The 1/n term of the joint bounds, by the routines that bound a sampled posterior.

Probes stand in for the draws of a very wide network. They come in opposite pairs, so that their
noise of order 1/√n cancels and only the 1/n term is left.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxtp._core.cores import serial_blas
from jaxtp._core.reasons import Cause, Reason
from jaxtp._numerics.estimate import Halves, scaled
from jaxtp.distance.gap import Finding
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.bounds import bounds_of, flux_obstacle
from jaxtp.distance.joint.bracket import best_lower, on_a_line, raised_to
from jaxtp.distance.joint.ellipses import Ellipses, transposed
from jaxtp.distance.joint.projections import Limit, variance_ratio
from jaxtp.distance.marginal.distance import MarginalDistance
from jaxtp.distance.reference import Reference
from jaxtp.expansion.cost import GROUPS
from jaxtp.expansion.effects import Effects, Probed
from jaxtp.expansion.layer_sums import Share, weighted_sum

# How far a typical probe, and the farthest, may move the whitened law.
_TYPICAL_MOVE = 0.05
_LARGEST_MOVE = 0.3
SHAPE_REACH = _TYPICAL_MOVE + _LARGEST_MOVE
_HIDDEN_MOVE = 300  # In its scales, times the width. Rare neurons can move a short axis so far.
_NOISY = Reason(Cause.NOISE, "It is not clear of its noise. Lower rtol, or use fewer test points.")


def summed_probes(shares: Sequence[Share], weights: np.ndarray) -> Probed:
    """Probes of all the layers at once. A layer that has fewer repeats its own."""
    most = max(share.probed.shift.shape[1] for share in shares)
    each = [
        jax.tree.map(lambda leaf: leaf[:, np.arange(most) % leaf.shape[1]], share.probed)
        for share in shares
    ]
    return weighted_sum(each, np.sqrt(weights))


def _stand_in(frame: Frame, effects: Effects, probed: Probed) -> tuple[Ellipses, float]:
    """Draws with these moments, and the width of the network that they stand in for."""
    groups, count, axes, outputs = probed.shift.shape
    mean_shift = frame.whitener @ effects.mean.loc
    # The scatter of the locations largely cancels against the mean change in the scale matrix. The
    # kept probes are few, so their error in the first is taken off the second.
    shifts = np.asarray(probed.shift)
    kept_scatter = np.mean(shifts @ transposed(shifts), axis=1) / outputs
    mean_matrix = effects.mean.matrix + (effects.loc_scatter - kept_scatter) / variance_ratio(frame)

    squares = np.sum(probed.shift**2, axis=(2, 3)) + np.sum(probed.matrix**2, axis=(2, 3))
    drift = np.sqrt(np.sum(mean_shift**2, axis=(1, 2)) + np.sum(mean_matrix**2, axis=(1, 2)))
    squares, drift = squares + probed.own_shape**2, np.hypot(drift, effects.mean.own_shape)
    width = max(
        squares.mean() / _TYPICAL_MOVE**2,
        squares.max() / _LARGEST_MOVE**2,
        drift.max() / _TYPICAL_MOVE,
        1.0,
    )
    signs = np.array([1, -1])[:, None, None] / math.sqrt(width)
    shift = mean_shift[:, None, None] / width + signs * probed.shift[:, :, None]
    matrix = np.eye(axes) + mean_matrix[:, None, None] / width + signs * probed.matrix[:, :, None]
    draws = 2 * groups * count
    root = np.linalg.cholesky(matrix.reshape(draws, axes, axes))
    own_shape = None
    if frame.shapes is not None:
        centre = frame.shapes.base + effects.mean.own_shape[:, None, None] / width
        own_shape = np.ravel(centre + signs.ravel() * probed.own_shape[:, :, None])
    weights = np.full(draws, 1 / draws)
    return Ellipses(weights, shift.reshape(draws, axes, outputs), root, None, own_shape), width


def joint_term(
    random: np.random.Generator,
    reference: Reference,
    frame: Frame,
    effects: Effects,
    probed: Probed,
    marginal: MarginalDistance,
) -> dict[str, Finding]:
    """`joint_lower` and `joint_upper`."""
    assert reference.frames is not None
    hidden = reference.frames.exact.scales[len(frame.scales) :]
    if frame.is_line:
        both = coefficient(on_a_line(marginal)["joint_lower"], 1)
        return {"joint_lower": both, "joint_upper": _with_short_axes(both, hidden)}
    limit = Limit(frame, reference.marginals.table)
    of_marginals = coefficient(best_lower(marginal, []), 1)
    obstacle = flux_obstacle(frame)
    if obstacle is not None and not frame.dim:
        return {"joint_lower": of_marginals, "joint_upper": Finding.absent(obstacle)}
    draws, width = _stand_in(frame, effects, probed)
    with serial_blas():
        bounds = bounds_of(random, limit, draws, GROUPS)
    if obstacle is None:
        assert bounds.upper is not None
        upper = _with_short_axes(coefficient(bounds.upper, width), hidden)
    else:
        upper = Finding.absent(obstacle)
    candidates = [Halves(*(scaled(half, width) for half in each)) for each in bounds.lower]
    lower = best_lower(marginal, candidates)
    lower = of_marginals if lower.doubts else lower  # A noisy bound must not hide a clear one.
    return {"joint_lower": lower, "joint_upper": raised_to(upper, lower)}


def _with_short_axes(upper: Finding, scales: np.ndarray) -> Finding:
    """An upper bound, doubted if the axes that rounding hides may move as much as the rest."""
    assert upper.estimate is not None
    if _HIDDEN_MOVE * np.linalg.norm(scales) < upper.estimate.value:
        return upper
    return upper.doubting(
        Reason(
            Cause.ROUNDING,
            "Some test points are so close that rounding hides their difference. "
            "Use fewer test points.",
        )
    )


def coefficient(finding: Finding, width: float) -> Finding:
    """A stand-in's bound times its width, with advice that suits `expand`."""
    assert finding.estimate is not None
    return Finding(scaled(finding.estimate, width), (_NOISY,) if finding.doubts else ())
