"""The one-dimensional W₁ = ∫ |F − F′| at each test point, with errors from a grouped jackknife."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._numerics.estimate import Estimate, jackknife_se
from jaxtp._runtime.cores import share_out
from jaxtp.distance.sides import TINY_SCALE, Extent, Grid, Side

_NODES = 256


class MarginalDistance(NamedTuple):
    """The mean and the largest over the columns, and what noise alone would make the mean."""

    mean: Estimate
    largest: Estimate
    noise: float


class _Column(NamedTuple):
    """One column's distance, the same with each group left out, and its noise."""

    value: float
    left_out: Float[np.ndarray, " groups"]
    noise: float


def _grid(own: Extent, other: Extent) -> tuple[Grid, Grid]:
    """Nodes that are dense in the bulk and reach far into the tails, and their weights."""
    centre = (own.centre + other.centre) / 2
    scale = max((own.scale + other.scale) / 2 + abs(own.centre - other.centre), TINY_SCALE)
    first = math.asinh((min(own.low, other.low) - centre) / scale)
    last = math.asinh((max(own.high, other.high) - centre) / scale)
    u, step = np.linspace(first, last, _NODES, retstep=True)
    return centre + scale * np.sinh(u), scale * np.cosh(u) * step


def marginal_distance(side: Side, reference: Side, groups: int) -> MarginalDistance:
    """W₁ between the marginals of two laws."""

    def measure(column: int) -> _Column:
        grid, spacing = _grid(side.extent(column), reference.extent(column))
        own, other = side.cdf(column, grid, groups), reference.cdf(column, grid, groups)
        gaps = own.left_out - other.left_out
        value = float(np.abs(own.whole - other.whole) @ spacing)
        left_out = np.abs(gaps) @ spacing
        noise = math.sqrt(2 / math.pi * (groups - 1)) * float(gaps.std(axis=0) @ spacing)
        # Noise biases ∫ |·| upwards. The jackknife removes the leading part, which is about half
        # of the value where there is nothing but noise.
        bias = float(np.clip((groups - 1) * (left_out.mean() - value), 0, value / 2))
        return _Column(value - bias, left_out - bias, noise)

    columns = share_out(measure, range(side.columns))
    values = np.array([column.value for column in columns])
    left_out = np.array([column.left_out for column in columns])
    return MarginalDistance(
        mean=Estimate(float(values.mean()), jackknife_se(left_out.mean(axis=0))),
        largest=Estimate(float(values.max()), jackknife_se(left_out.max(axis=0))),
        noise=float(np.mean([column.noise for column in columns])),
    )
