"""Sinkhorn on the difference of two laws, which has no floor.

W₁ depends on p_n − p_∞ alone. So on one cloud with density q, the excess h = (p_n − p_∞) / q is
transported from where it is positive to where it is negative.
"""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._numerics.estimate import (
    Estimate,
    Jackknifed,
    controlled,
    group_sums,
    jackknife_mean,
    jackknife_se,
    mean_of_repeats,
)
from jaxtp._runtime.cores import share_out
from jaxtp._runtime.precision import dot
from jaxtp._runtime.trees import join_rows
from jaxtp._runtime.types import Array, PerDraw
from jaxtp.distance.clouds import REPLICATES, coarse_transport, typical_distance
from jaxtp.distance.densities import ROUNDING, Densities, Probes, probes_at, sum_by_group
from jaxtp.distance.ellipses import Change, Ellipses, chunks_of, squared_norms
from jaxtp.distance.frame import Cloud, Frame
from jaxtp.distance.gap import NOT_CONVERGED, Finding, judged
from jaxtp.laws.shapes import MOST_LOG_RATIO

_SMALLEST_CLOUD = 16
_MOST_UNBALANCED = 0.25
_UNSEEN_SHARE = 0.01  # Of the limit's squared scale.


class _Moved(NamedTuple):
    """One cloud's cost, its first-order change when each group is left out, and convergence."""

    cost: float
    changes: Float[np.ndarray, " groups"]
    converged: bool


def _linear_excess(frame: Frame, change: Change, cloud: Cloud) -> Float[np.ndarray, "groups cloud"]:
    """The change in ln p_∞ at each point, to first order in each change of the limit."""
    square = squared_norms(cloud)
    step = 1e-5 * (1 + square)
    log_density = frame.law.log_prob(np.array([square, square + step]), frame.dim)
    slope = (log_density[1] - log_density[0]) / step
    shifting = np.einsum("gao,cao->gc", change.shift, cloud, optimize=True)
    stretching = np.einsum("gab,cao,cbo->gc", change.scale_matrix, cloud, cloud, optimize=True)
    swelling = cloud.shape[2] * np.trace(change.scale_matrix, axis1=1, axis2=2)
    linear = -slope * (2 * shifting + stretching) - swelling[:, None] / 2
    if frame.shapes is not None and change.own_shape is not None:
        ratio = frame.shapes.log_ratio(frame.dim)
        by_shape, _ = frame.shapes.slopes(lambda shape: ratio.at(np.array(shape), np.sqrt(square)))
        linear += np.outer(change.own_shape, by_shape)
    return linear


def _density(probes: Probes, chunk: tuple[PerDraw, tuple[Densities, Array | None]]) -> Array:
    weights, (densities, own_shape) = chunk
    values = densities.at(probes)
    if own_shape is not None:
        values *= jnp.exp(jnp.minimum(densities.by_shape(probes, own_shape), MOST_LOG_RATIO))
    return dot(weights, values)


def _excess(frame: Frame, draws: Ellipses, cloud: Cloud, groups: int) -> Jackknifed:
    """p_n − p_∞ at each point of a widened cloud, over the cloud's own density."""

    def densities_of(rows: slice) -> Densities:
        return Densities.of(draws.shift[rows], np.linalg.inv(draws.root[rows]))

    densities = join_rows(share_out(densities_of, chunks_of(len(draws.weights))))
    square = squared_norms(cloud) / frame.widening**2
    log_jacobian = np.full(len(cloud), -frame.dim * math.log(frame.widening))
    probes = probes_at(frame, cloud, len(frame.scales), square, log_jacobian)
    if frame.shapes is not None:
        probes = dataclasses.replace(probes, by_shape=frame.shapes.log_ratio(frame.dim))
    limit = np.exp(frame.log_density(cloud) - frame.log_density(cloud, frame.widening))
    weights = group_sums(draws.weights, groups)
    laws = densities, draws.own_shape
    sums = np.asarray(sum_by_group(_density, probes, draws.weights, laws, groups))
    sums -= np.outer(weights, limit)
    if (change := draws.group_control(groups)) is not None:
        sums = controlled(sums, weights, limit * _linear_excess(frame, change, cloud))
    return jackknife_mean(sums, weights)


def _move(points: np.ndarray, excess: Jackknifed, spread: float) -> _Moved:
    h = excess.whole
    surplus, deficit = np.maximum(h, 0), np.maximum(-h, 0)
    if not (surplus.any() and deficit.any()):
        return _Moved(0.0, np.zeros(len(excess.left_out)), converged=True)
    transport = coarse_transport(points, points, spread, surplus, deficit)

    # The dual potentials are the cost's derivative in the two laws' weights.
    def cost(values: np.ndarray) -> np.ndarray:
        above, below = np.maximum(values, 0), np.maximum(-values, 0)
        mass = np.abs(values).mean(axis=-1) / 2
        tiny = np.finfo(float).tiny
        sending = above @ transport.sending / (above.sum(axis=-1) + tiny)
        receiving = below @ transport.receiving / (below.sum(axis=-1) + tiny)
        return mass * (sending + receiving)

    value = float(np.abs(h).mean() / 2 * transport.value)
    return _Moved(value, cost(excess.left_out) - cost(h), transport.converged)


def seen_axes(frame: Frame) -> Frame:
    """A cloud cannot resolve the shortest axes, and would take changes there for long moves."""
    from_axis = np.cumsum(frame.scales[::-1] ** 2)[::-1]
    return frame.longest(int(np.sum(from_axis > _UNSEEN_SHARE * from_axis[0])))


def signed_transport(
    random: np.random.Generator, frame: Frame, draws: Ellipses, size: int, groups: int
) -> Finding:
    """The mean over clouds of `size`, with an error that covers the draws and the clouds."""
    if size < _SMALLEST_CLOUD:
        return Finding.absent(f"It needs num_transport_samples of at least {_SMALLEST_CLOUD}.")
    draws = draws.longest(len(frame.scales))
    cloud = frame.widening * frame.standard_cloud(random, REPLICATES * size)
    excess = _excess(frame, draws, cloud, groups)
    h = excess.whole
    # The true excess has mean zero. Draws that are thin beside the limit fall between its points.
    allowed = _MOST_UNBALANCED * np.abs(h).mean()
    if not np.isfinite(excess.left_out).all() or not abs(h.mean()) <= allowed:
        return Finding.absent(
            "The finite posterior has mass where the limit's cloud has too few points, as it does "
            "in a narrow network or at many test points. Use joint_lower and joint_upper."
        )
    points = np.split(frame.in_units_of_f(cloud), REPLICATES)
    spread = typical_distance(points[0], points[1])

    def move(index: int) -> _Moved:
        own = slice(index * size, (index + 1) * size)
        return _move(points[index], Jackknifed(h[own], excess.left_out[:, own]), spread)

    moved = share_out(move, range(REPLICATES))
    mean = mean_of_repeats([each.cost for each in moved])
    from_draws = jackknife_se(np.mean([each.changes for each in moved], axis=0))
    estimate = Estimate(mean.value, math.hypot(from_draws, mean.se))
    noise = math.sqrt(2 / math.pi * (groups - 1)) * excess.left_out.std(axis=0).mean()
    noise += ROUNDING * (frame.dim + 4)
    finding = judged("sinkhorn_signed", estimate, estimate.value * noise / (np.abs(h).mean() or 1))
    return finding if all(each.converged for each in moved) else finding.doubting(NOT_CONVERGED)
