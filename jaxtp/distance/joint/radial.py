"""A lower bound on the joint W₁ from the distance to the limit's location.

A network whose size varies from draw to draw differs from its limit along every axis at once, and
most plainly in that distance r. Any h(r) with |h′| ≤ 1 is 1-Lipschitz. Here h′ is a sum of hats,
whose heights one half of the draws chooses and the other half scores. Each draw's law and the
limit are taken at the same standard points, so the noise falls with the width as the gap does.
"""

import numpy as np
from jaxtyping import Float

from jaxtp._core.trees import join_rows, take_rows
from jaxtp._numerics.estimate import (
    Estimate,
    Halves,
    Jackknifed,
    controlled,
    group_sums,
    jackknife_mean,
    jackknife_se,
)
from jaxtp._numerics.special import reciprocal
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.ellipses import Ellipses, chunks_of

ByPoint = Float[np.ndarray, "draws points"]
Knots = Float[np.ndarray, " knots"]
_POINTS = 8  # Of each draw.
_LEVELS = (0.01, 0.06, 0.17, 0.32, 0.5, 0.68, 0.83, 0.94, 0.99)  # Of the knots.


def _radii(random: np.random.Generator, frame: Frame, draws: Ellipses) -> list[ByPoint]:
    """r in the limit and in each draw, and its first-order change along any control."""
    count, axes, outputs = draws.shift.shape
    # Neighbours share their points, since the 1/n term's draws come in opposite pairs.
    cloud = frame.standard_cloud(random, (count + 1) // 2 * _POINTS)
    z = cloud.reshape(-1, _POINTS, axes, outputs).repeat(2, axis=0)[:count]

    def inner(first: np.ndarray, second: np.ndarray) -> ByPoint:
        return np.sum(first * second, axis=3) @ frame.scales**2

    def moved(shift: np.ndarray, root: np.ndarray) -> np.ndarray:
        return shift[:, None] + root[:, None] @ z

    own = moved(draws.shift, draws.root)
    radii = [np.sqrt(inner(z, z)), np.sqrt(inner(own, own))]
    if (control := draws.control) is None:
        return radii
    of_root = control.scale_matrix * (np.tri(axes) - np.eye(axes) / 2)
    return [*radii, inner(z, moved(control.shift, of_root)) * reciprocal(radii[0])]


def _hats(knots: Knots, radii: ByPoint) -> Float[np.ndarray, "knots draws points"]:
    """They sum to one. The first and the last stay at one beyond their knots."""
    return np.array([np.interp(radii, knots, heights) for heights in np.eye(len(knots))])


def _hat_integrals(knots: Knots, radii: ByPoint) -> Float[np.ndarray, "knots draws points"]:
    """Those from the first knot."""
    at_knots, own = np.eye(len(knots)), _hats(knots, radii)
    pieces = np.diff(knots) * (at_knots[:, 1:] + at_knots[:, :-1]) / 2
    to_knots = np.pad(np.cumsum(pieces, axis=1), [(0, 0), (1, 0)])
    below = np.maximum(np.searchsorted(knots, radii) - 1, 0)
    return to_knots[:, below] + (radii - knots[below]) * (at_knots[:, below] + own) / 2


def _score(choosing: Jackknifed, scoring: Jackknifed) -> Estimate:
    errors = np.array([jackknife_se(each) for each in choosing.left_out.T])
    heights = np.clip(choosing.whole * reciprocal(errors), -1, 1)
    return Estimate(float(scoring.whole @ heights), jackknife_se(scoring.left_out @ heights))


def radial_bound(random: np.random.Generator, frame: Frame, draws: Ellipses, groups: int) -> Halves:
    """Each half's score. The draws must share the limit's standard law."""
    chunks = chunks_of(len(draws.weights))
    in_limit, own, *change = join_rows(
        [_radii(random, frame, take_rows(draws, each)) for each in chunks]
    )
    knots = np.unique(np.quantile([in_limit, own], _LEVELS))
    gains = (_hat_integrals(knots, own) - _hat_integrals(knots, in_limit)).mean(axis=2).T
    weights = group_sums(draws.weights, groups)
    sums = group_sums(draws.weights[:, None] * gains, groups)
    if change:
        linear = (_hats(knots, in_limit) * change[0]).mean(axis=2).T
        sums = controlled(sums, weights, group_sums(linear, groups))
    first, second = (
        jackknife_mean(sums[half], weights[half])
        for half in np.split(np.arange(groups), [groups // 2])
    )
    return Halves(_score(second, first), _score(first, second))
