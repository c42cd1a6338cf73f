"""A lower bound on the joint W₁ from Sinkhorn on the difference of two laws, which has no floor.

W₁ depends on p_n − p_∞ alone. So on one cloud with density q, the excess h = (p_n − p_∞) / q is
transported from where it is positive to where it is negative. The cost of that leans high, since
a cloud's points are far apart. But its potential g is 1-Lipschitz, so W₁ ≥ ∫ g (p_n − p_∞). One
half of the draws gives g, and the other half scores it, at other points.
"""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float

from jaxtp._core.cores import share_out
from jaxtp._core.precision import dot
from jaxtp._core.trees import join_rows, take_rows
from jaxtp._core.types import Array, PerDraw
from jaxtp._numerics.estimate import Estimate, Halves, controlled, group_sums, mean_of_repeats
from jaxtp._numerics.special import reciprocal
from jaxtp._numerics.statistics import resample
from jaxtp.distance.group_totals import sum_by_group
from jaxtp.distance.joint.axes import Cloud, Frame
from jaxtp.distance.joint.densities import ROUNDING, Densities, Probes, count_monomials, probes_at
from jaxtp.distance.joint.ellipses import Change, Ellipses, chunks_of, squared_norms
from jaxtp.distance.joint.flux import Flux
from jaxtp.distance.transport.clouds import REPLICATES
from jaxtp.distance.transport.coarse import PerPoint, Points, coarse_transport, typical_distance
from jaxtp.model.laws.scale_mixtures.shapes import MOST_LOG_RATIO

_SMALLEST_SIDE = 256  # Fewer points give a potential so poor that its score is mostly noise.
_CLOUDS = 2  # For each half of the draws.
_SCORING_POINTS = 512
_MOST_UNBALANCED = 0.25
_SMOOTHING = 0.01  # Of the typical distance between a cloud's points.
# A cloud resolves few dimensions, so it keeps only those that carry this share of the flux.
_SHARE_OF_AXES = 0.95
_SHARE_OF_DIRECTIONS = 0.8


class _Potential(NamedTuple):
    """g(f) = −sign ε ln Σ_j exp((values_j − ‖P f − points_j‖) / ε), where P is a projection."""

    directions: Float[np.ndarray, "coordinates directions"]
    points: Points
    values: PerPoint
    epsilon: float
    sign: int

    def slopes(self, cloud: Points) -> Points:
        """Its gradient at each point: a mean of unit vectors."""
        projected = cloud @ self.directions
        distances = scipy.spatial.distance.cdist(projected, self.points)
        pulls = scipy.special.softmax((self.values - distances) / self.epsilon, axis=1)
        pulls *= reciprocal(distances)
        away = pulls.sum(axis=1, keepdims=True) * projected - pulls @ self.points
        return self.sign * away @ self.directions.T


class _Half(NamedTuple):
    """Half of the draws, and their flux at half of the points."""

    draws: Ellipses
    flux: Flux


def _linear_excess(frame: Frame, change: Change, cloud: Cloud) -> Float[np.ndarray, "groups cloud"]:
    """The change in ln p_∞ at each point, to first order in each change of the limit."""
    shifting = np.einsum("gao,cao->gc", change.shift, cloud, optimize=True)
    stretching = np.einsum("gab,cao,cbo->gc", change.scale_matrix, cloud, cloud, optimize=True)
    swelling = cloud.shape[2] * np.trace(change.scale_matrix, axis1=1, axis2=2)
    linear = -frame.log_slope(cloud) * (2 * shifting + stretching) - swelling[:, None] / 2
    if frame.shapes is not None and change.own_shape is not None:
        ratio = frame.shapes.log_ratio(frame.dim)
        radii = np.sqrt(squared_norms(cloud))
        by_shape, _ = frame.shapes.slopes(lambda shape: ratio.at(np.array(shape), radii))
        linear += np.outer(change.own_shape, by_shape)
    return linear


def _density(probes: Probes, chunk: tuple[PerDraw, tuple[Densities, Array | None]]) -> Array:
    weights, (densities, own_shape) = chunk
    values = densities.at(probes)
    if own_shape is not None:
        values *= jnp.exp(jnp.minimum(densities.by_shape(probes, own_shape), MOST_LOG_RATIO))
    return dot(weights, values)


def _excess(frame: Frame, draws: Ellipses, cloud: Cloud, groups: int, whole: Frame) -> PerPoint:
    """p_n − p_∞ at each point of a widened cloud, over the cloud's own density.

    `frame` has some of the axes of `whole`. Zeros stand for the rest, so one program serves all.
    """

    def densities_of(rows: slice) -> Densities:
        return Densities.of(draws.shift[rows], np.linalg.inv(draws.root[rows]))

    densities = join_rows(share_out(densities_of, chunks_of(len(draws.weights))))
    square = squared_norms(cloud) / frame.widening**2
    log_jacobian = np.full(len(cloud), -frame.dim * math.log(frame.widening))
    probes = probes_at(frame, cloud, len(frame.scales), square, log_jacobian)
    spare = (0, count_monomials(whole) - count_monomials(frame))
    densities = densities._replace(coefficients=np.pad(densities.coefficients, [(0, 0), spare]))
    monomials = np.pad(probes.monomials, [spare, (0, 0)])
    probes = dataclasses.replace(probes, head=cloud[:, :0], monomials=monomials)
    if frame.shapes is not None:
        probes = dataclasses.replace(probes, by_shape=frame.shapes.log_ratio(frame.dim))
    limit = np.exp(frame.log_density(cloud) - frame.log_density(cloud, frame.widening))
    weights = group_sums(draws.weights, groups)
    laws = densities, draws.own_shape
    sums = np.asarray(sum_by_group(_density, probes, draws.weights, laws, groups))
    sums -= np.outer(weights, limit)
    if (change := draws.group_control(groups)) is not None:
        sums = controlled(sums, weights, limit * _linear_excess(frame, change, cloud))
    return sums.sum(axis=0) / weights.sum()


def _count_holding(share: float, amounts: np.ndarray) -> int:
    """How many of the first amounts make up this share of them all."""
    return int(np.sum(np.cumsum(amounts) < share * amounts.sum())) + 1


def _headings(flux: Flux) -> Float[np.ndarray, "coordinates coordinates"]:
    """The scatter of the directions in which mass moves. Each counts by how much moves."""
    vectors = flux.vectors.whole
    return (vectors.T * reciprocal(np.linalg.norm(vectors, axis=1))) @ vectors


def _potentials(
    random: np.random.Generator, frame: Frame, half: _Half, size: int
) -> list[_Potential] | None:
    """One for each cloud, unless the clouds miss the mass that moves."""
    if not np.isfinite(headings := _headings(half.flux)).all():
        return None
    by_axis = np.diag(headings).reshape(len(frame.scales), -1).sum(axis=1)
    seen = frame.longest(_count_holding(_SHARE_OF_AXES, by_axis))
    cloud = seen.widening * seen.standard_cloud(random, REPLICATES * size)
    draws = half.draws.longest(len(seen.scales))
    excess = _excess(seen, draws, cloud, len(half.flux.weights), whole=frame)
    # The true excess has mean zero. Draws that are thin beside the limit fall between its points.
    allowed = _MOST_UNBALANCED * np.abs(excess).mean() + ROUNDING * (seen.dim + 4)
    if not abs(excess.mean()) <= allowed < math.inf:
        return None

    amounts, turned = np.linalg.eigh(headings[: seen.dim, : seen.dim])
    leading = turned[:, -_count_holding(_SHARE_OF_DIRECTIONS, amounts[::-1]) :]
    directions = np.pad(leading, [(0, frame.dim - seen.dim), (0, 0)])
    projected = seen.in_units_of_f(cloud) @ leading
    spread = typical_distance(*np.split(projected, 2))
    epsilon, offset = _SMOOTHING * spread, random.random()

    def potential(rows: np.ndarray) -> _Potential:
        points, own = projected[rows], excess[rows]
        surplus = points[resample(np.maximum(own, 0), size, offset)]
        deficit = points[resample(np.maximum(-own, 0), size, offset)]
        transport = coarse_transport(surplus, deficit, spread)
        both = [
            _Potential(directions, deficit, transport.receiving, epsilon, sign=1),
            _Potential(directions, surplus, transport.sending, epsilon, sign=-1),
        ]
        return max(both, key=lambda each: half.flux.gain(each.slopes(half.flux.cloud)).value)

    return share_out(potential, np.split(np.arange(len(cloud)), _CLOUDS))


def _score(potentials: list[_Potential], flux: Flux) -> Estimate:
    """Their mean gain, with an error that covers the draws, the points and the clouds."""
    slopes = [each.slopes(flux.cloud) for each in potentials]
    gain = flux.gain(np.mean(slopes, axis=0))
    by_cloud = mean_of_repeats([flux.gain(each).value for each in slopes])
    return Estimate(gain.value, math.hypot(gain.se, by_cloud.se))


def signed_bound(
    random: np.random.Generator, frame: Frame, draws: Ellipses, flux: Flux, size: int
) -> Halves | None:
    """Each half's score of the other's potentials, or `None` if the clouds miss the mass."""
    size = max(size, _SMALLEST_SIDE)
    members = np.array_split(np.arange(len(draws.weights)), len(flux.weights))
    middle = sum(map(len, members[: len(members) // 2]))
    first, second = (
        _Half(take_rows(draws, rows).normalised(), own)
        for rows, own in zip(
            (slice(middle), slice(middle, None)), flux.halves(_SCORING_POINTS), strict=True
        )
    )
    scores = []
    for choosing, scoring in [(second, first), (first, second)]:
        if (potentials := _potentials(random, frame, choosing, size)) is None:
            return None
        scores.append(_score(potentials, scoring.flux))
    return Halves(*scores)
