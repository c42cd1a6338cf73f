"""The upper bound on the joint W₁: average the draws' displacements first, and then take the norm.

Each draw moves the limit's mass to its own law along `Paths`. The mean flow of mass, the
*flux* m, has divergence p_∞ − p_n, so W₁ ≤ ∫ ‖m‖. docs/distances.md has the formulas.
"""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, PerDraw
from jaxtp._numerics.estimate import (
    Estimate,
    Jackknifed,
    controlled,
    group_sums,
    jackknife_mean,
    jackknife_se,
    part_of_mean,
)
from jaxtp._numerics.statistics import resample
from jaxtp.distance.group_totals import sum_by_group
from jaxtp.distance.joint.axes import Cloud, Frame
from jaxtp.distance.joint.densities import Densities, Probes, probes_at
from jaxtp.distance.joint.ellipses import squared_norms
from jaxtp.distance.joint.paths import Paths, Reshaping, Stage

PerPoint = Float[np.ndarray, " cloud"]
Flows = Float[np.ndarray, "groups cloud moving outputs"]
_BLOCK = 1024
_CHUNK = 64  # A chunk's sums are large, so it takes more draws than usual.


class Flux(NamedTuple):
    """The flux at random points over their density, so that its mean over them is an integral.

    `sources` has the points that came from the widened limit, and then those from each stage.
    `weights` are those of the groups of draws. `density` is the limit's, over the points' own.
    """

    cloud: Float[np.ndarray, "cloud coordinates"]
    vectors: Jackknifed
    sources: list[np.ndarray]
    weights: Float[np.ndarray, " groups"]
    density: PerPoint

    def halves(self, most_points: float = math.inf) -> tuple["Flux", "Flux"]:
        """Those of the first and of the second half of the draws, each at points of its own."""
        stride, middle = max(int(len(self.cloud) / most_points), 2), len(self.weights) // 2

        def part(groups: slice, first: int) -> Flux:
            points = slice(first, None, stride)
            whole, left_out = self.vectors.whole[points], self.vectors.left_out[:, points]
            vectors = part_of_mean(Jackknifed(whole, left_out), self.weights, groups)
            sources = [rows[rows % stride == first] // stride for rows in self.sources]
            weights = self.weights[groups]
            return Flux(self.cloud[points], vectors, sources, weights, self.density[points])

        return part(slice(middle), 0), part(slice(middle, None), 1)

    def gain(self, slopes: Float[np.ndarray, "cloud coordinates"]) -> Estimate:
        """∫ g (p_n − p_∞), which is ∫ ∇g · m, from the gradient of g at each point."""
        gains = np.sum(slopes * self.vectors.whole, axis=1)
        without = np.tensordot(self.vectors.left_out, slopes) / len(slopes)
        return Estimate(float(gains.mean()), math.hypot(jackknife_se(without), self.mean_se(gains)))

    def mean_se(self, values: PerPoint) -> float:
        """The error that the choice of points gives the mean of `values`."""
        parts = [values[rows] for rows in self.sources]
        return math.sqrt(sum(len(part) * part.var(ddof=1) for part in parts)) / len(values)


class _Points(NamedTuple):
    """Points, each with the squared length and the Jacobian that give its own source's density."""

    cloud: Cloud
    square: PerPoint
    log_jacobian: PerPoint


def _choose_points(
    random: np.random.Generator, frame: Frame, paths: Paths, sources: list[np.ndarray]
) -> _Points:
    cloud = frame.standard_cloud(random, sum(map(len, sources)))
    square, log_jacobian = squared_norms(cloud), np.zeros(len(cloud))
    cloud[sources[0]] *= frame.widening
    log_jacobian[sources[0]] = -frame.dim * math.log(frame.widening)
    for stage, rows in zip(paths.stages, sources[1:], strict=True):
        chosen = resample(paths.weights, len(rows), random.random())
        moved = np.s_[rows, : stage.root.shape[1]]
        cloud[moved] = stage.shift[chosen] + stage.root[chosen] @ cloud[moved]
        log_jacobian[rows] = stage.densities.log_jacobian[chosen]
    return _Points(cloud, square, log_jacobian)


class _Moving(NamedTuple):
    """Draws' densities, and their velocities as matrices that act on (z, I)."""

    densities: Densities
    velocity: Float[np.ndarray, "draws moving axes+outputs"]


def _flow(probes: Probes, chunk: tuple[PerDraw, _Moving]) -> tuple[Array, Array]:
    """Some draws' weighted sums of density times velocity, and of density, at each point."""
    weights, (densities, velocity) = chunk
    count, axes, _ = probes.head.shape
    carried = jnp.column_stack([jnp.ones_like(weights), velocity.reshape(len(weights), -1)])
    summed = weights[:, None] * carried
    sums = dot(summed.T, densities.at(probes))
    gradient, drift = jnp.split(sums[1:].reshape(*velocity.shape[1:], count), [axes], axis=1)
    flow = drift + jnp.sum(gradient[:, :, None] * jnp.moveaxis(probes.head, 0, -1), axis=1)
    return jnp.moveaxis(flow, -1, 0), sums[0]


def _group_flows(
    frame: Frame, weights: PerDraw, stage: Stage, points: _Points, groups: int
) -> tuple[Flows, PerPoint]:
    """Each group's weighted sum of density times velocity, and the density of all the draws."""
    moving = _Moving(stage.densities, np.concatenate([stage.gradient, stage.drift], axis=2))
    flows, densities = [], []
    for start in range(0, len(points.cloud), _BLOCK):
        cloud, square, log_jacobian = take_rows(points, slice(start, start + _BLOCK))
        probes = probes_at(frame, cloud, stage.root.shape[1], square, log_jacobian)
        flow, density = sum_by_group(_flow, probes, weights, moving, groups, _CHUNK)
        flows.append(flow)
        densities.append(density.sum(axis=0))
    return np.concatenate(flows, axis=1), np.concatenate(densities) / weights.sum()


def _linear_velocities(stage: Stage, cloud: Cloud, groups: int) -> Flows | None:
    if stage.linear_drift is None or stage.linear_gradient is None:
        return None
    gradient = group_sums(stage.linear_gradient, groups)
    turning = np.einsum("gab,cbo->gcao", gradient, cloud[:, : gradient.shape[2]], optimize=True)
    return group_sums(stage.linear_drift, groups)[:, None] + turning


def _radial_flow(probes: Probes, chunk: tuple[PerDraw, Reshaping]) -> Array:
    """Some draws' weighted sum of the flows that change their shapes."""
    weights, (shift, densities, own_shape, _) = chunk
    pushes = weights[:, None] * densities.at(probes) * densities.by_shape(probes, own_shape)
    from_shifts = dot(pushes.T, shift.reshape(len(shift), -1)).reshape(probes.head.shape)
    return pushes.sum(axis=0)[:, None, None] * probes.head - from_shifts


def _reshaping_flows(
    frame: Frame, paths: Paths, points: _Points, limit_density: PerPoint, groups: int
) -> tuple[Flows, Flows | None]:
    """Each group's flow in the last stage, and the same to first order in the control."""
    stage, shapes = paths.reshaping, frame.shapes
    assert stage is not None and shapes is not None
    speed, flows = shapes.speed(frame.dim), []
    for start in range(0, len(points.cloud), _BLOCK):
        cloud, square, log_jacobian = take_rows(points, slice(start, start + _BLOCK))
        probes = probes_at(frame, cloud, len(frame.scales), square, log_jacobian)
        probes = dataclasses.replace(probes, by_shape=speed)
        own = stage._replace(linear_shape=None)
        flows.append(sum_by_group(_radial_flow, probes, paths.weights, own, groups))
    if stage.linear_shape is None:
        return np.concatenate(flows, axis=1), None
    radii = np.sqrt(squared_norms(points.cloud))
    slope, _ = shapes.slopes(lambda shape: speed.at(np.array(shape), radii))
    each = (slope * limit_density)[:, None, None] * points.cloud
    changes = group_sums(np.asarray(stage.linear_shape), groups)
    return np.concatenate(flows, axis=1), np.multiply.outer(changes, each)


def measure_flux(
    random: np.random.Generator, frame: Frame, paths: Paths, count: int, groups: int
) -> Flux:
    """The flux at `count` points. Half are from the paths, to find mass that the limit's miss."""
    from_limit, from_paths = np.array_split(np.arange(count), 2)
    sources = [from_limit, *np.array_split(from_paths, len(paths.stages))]
    points = _choose_points(random, frame, paths, sources)
    cloud = points.cloud
    # Every density below is in units of the one that its point was drawn from, and so is finite.
    log_unit = frame.law.log_prob(points.square, frame.dim) + points.log_jacobian
    limit_density = np.exp(frame.log_density(cloud) - log_unit)
    # That of all the points together: the widened limit's share, and then each stage's.
    density = len(from_limit) / count * np.exp(frame.log_density(cloud, frame.widening) - log_unit)
    flows = []
    for stage, source in zip(paths.stages, sources[1:], strict=True):
        flow, mass = _group_flows(frame, paths.weights, stage, points, groups)
        flows.append(flow)
        density += len(source) / count * mass

    weights = group_sums(paths.weights, groups)
    for index, stage in enumerate(paths.stages):
        _, moving, axes = stage.gradient.shape
        to_units = frame.scales[axes - moving : axes, None] / density[:, None, None]
        flows[index] *= to_units
        if (linear := _linear_velocities(stage, cloud, groups)) is not None:
            linear *= limit_density[:, None, None] * to_units
            flows[index] = controlled(flows[index], weights, linear)
    total = np.concatenate(flows, axis=2)
    if paths.reshaping is not None:
        to_units = frame.scales[:, None] / density[:, None, None]
        flow, linear = _reshaping_flows(frame, paths, points, limit_density, groups)
        flow *= to_units
        total += flow if linear is None else controlled(flow, weights, linear * to_units)
    sums = total.reshape(groups, count, -1)
    vectors = jackknife_mean(sums, weights)
    return Flux(frame.in_units_of_f(cloud), vectors, sources, weights, limit_density / density)


class Length(NamedTuple):
    """∫ ‖m‖, and what noise alone would make it."""

    estimate: Estimate
    noise: float


def flux_length(flux: Flux) -> Length:
    """The integral of the flux's norm, with an error that covers the draws and the points."""
    whole, left_out = flux.vectors
    groups = len(left_out)
    lengths = np.linalg.norm(whole, axis=-1)
    without = np.linalg.norm(left_out, axis=-1)
    # Noise lengthens a vector. The jackknife takes off the leading part, and never more than all.
    lengths -= np.clip((groups - 1) * (without.mean(axis=0) - lengths), 0, lengths / 2)
    se = math.hypot(jackknife_se(without.mean(axis=1)), flux.mean_se(lengths))
    noise = np.sqrt((groups - 1) * left_out.var(axis=0).sum(axis=-1))
    return Length(Estimate(float(lengths.mean()), se), float(noise.mean()))
