"""The one-dimensional W₁ = ∫ |F − F′| at each test point, with errors from a grouped jackknife."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._numerics.estimate import Estimate, jackknife_se, mean_of_repeats
from jaxtp._runtime.cores import share_out
from jaxtp._runtime.types import Shape
from jaxtp.distance.gap import ByPoint, Finding, judged
from jaxtp.distance.sides import TINY_SCALE, Extent, Grid, Side

_NODES = 256


class MarginalDistance(NamedTuple):
    """The columns' distances, and summaries of them.

    Attributes:
        columns: Each column's.
        mean: Their mean.
        largest: Their maximum.
        norm: Their Euclidean norm, with no upward bias from noise. It may be negative.
        noise: What noise alone would make the mean.
        largest_noise: What it would make the maximum.
        rounding: What rounding could make it. That shifts all draws alike, unseen by a jackknife.
    """

    columns: list[Estimate]
    mean: Estimate
    largest: Estimate
    norm: Estimate
    noise: float
    largest_noise: float
    rounding: float = 0.0

    @property
    def joint_rounding(self) -> float:
        """What rounding could make a joint distance."""
        return self.rounding * math.sqrt(len(self.columns))

    def findings(self) -> dict[str, Finding]:
        """`marginal` and `max_marginal`."""
        noise = self.noise + self.rounding
        return {
            "marginal": judged("The marginal distance", self.mean, noise),
            "max_marginal": judged(
                "max_marginal", self.largest, self.largest_noise + self.rounding
            ),
        }

    def by_point(self, shape: Shape) -> ByPoint:
        """The columns in the shape of a mean."""
        values, errors = np.transpose(self.columns)
        return ByPoint(values.reshape(shape), errors.reshape(shape))


class _Column(NamedTuple):
    """One column's distance, the same with each group left out, and its noise.

    `scores` is each group's own gain from the best 1-Lipschitz function of the other groups.
    `unseen` is from the reference's tails, which the draws are too few to reach.
    """

    value: float
    left_out: Float[np.ndarray, " groups"]
    scores: Float[np.ndarray, " groups"]
    noise: float
    unseen: float


def _grid(own: Extent, other: Extent, nodes: int) -> tuple[Grid, Grid]:
    """Nodes that are dense in the bulk and reach far into the tails, and their weights."""
    centre = (own.centre + other.centre) / 2
    scale = max((own.scale + other.scale) / 2 + abs(own.centre - other.centre), TINY_SCALE)
    first = math.asinh((min(own.low, other.low) - centre) / scale)
    last = math.asinh((max(own.high, other.high) - centre) / scale)
    u, step = np.linspace(first, last, nodes, retstep=True)
    offsets, weights = scale * np.sinh(u), scale * np.cosh(u) * step
    # The end nodes stand for the rest of the line too, which may hold most of a heavy tail's W₁.
    if math.isfinite(order := min(own.tail_order, other.tail_order)):
        ends = [0, -1]
        weights[ends] = weights[ends] / 2 + np.abs(offsets[ends]) / (order - 1)
    return centre + offsets, weights


def marginal_distance(
    side: Side, reference: Side, groups: int, nodes: int = _NODES
) -> MarginalDistance:
    """W₁ between the marginals of two laws."""

    def measure(column: int) -> _Column:
        extent = side.extent(column)
        grid, spacing = _grid(extent, reference.extent(column), nodes)
        own, other = side.cdf(column, grid, groups), reference.cdf(column, grid, groups)
        gaps = own.left_out - other.left_out
        value = float(np.abs(own.whole - other.whole) @ spacing)
        left_out = np.abs(gaps) @ spacing
        noise = math.sqrt(2 / math.pi * (groups - 1)) * float(gaps.std(axis=0) @ spacing)
        # Noise biases ∫ |·| upwards. The jackknife removes the leading part, which is about half
        # of the value where there is nothing but noise.
        bias = float(np.clip((groups - 1) * (left_out.mean() - value), 0, value / 2))
        alone = groups * (own.whole - other.whole) - (groups - 1) * gaps
        scores = (np.sign(gaps) * alone) @ spacing
        tail = np.minimum(other.whole, 1 - other.whole)
        unseen = float((tail * (tail < extent.grain)) @ spacing)
        return _Column(value - bias, left_out - bias, scores, noise + unseen, unseen)

    columns = share_out(measure, range(side.columns))
    values = np.array([column.value for column in columns])
    left_out = np.array([column.left_out for column in columns])
    shares = left_out / np.maximum(np.linalg.norm(left_out, axis=0), TINY_SCALE)
    scores = np.sum(shares * np.array([column.scores for column in columns]), axis=0)
    noises = np.array([column.noise for column in columns])
    unseen = np.array([column.unseen for column in columns])

    def estimate(value: float, left_out: np.ndarray, unseen: float) -> Estimate:
        return Estimate(float(value), math.hypot(jackknife_se(left_out), unseen))

    norm = mean_of_repeats(scores)
    return MarginalDistance(
        columns=[estimate(column.value, column.left_out, column.unseen) for column in columns],
        mean=estimate(values.mean(), left_out.mean(axis=0), unseen.mean()),
        largest=estimate(values.max(), left_out.max(axis=0), unseen.max()),
        norm=norm._replace(se=math.hypot(norm.se, *unseen)),
        noise=float(noises.mean()),
        largest_noise=float(noises.max()),
    )
