"""The one-dimensional W₁ = ∫ |F − F′| at each test point, with errors from a grouped jackknife.

Draws are split into consecutive groups, long enough to be nearly independent. A *side* gives,
for each group, the weighted sum of its draws' distribution functions on a grid.
"""

import functools
import math
from typing import NamedTuple, Protocol

import numpy as np

from jaxtp.finite.mixture import TINY_SCALE, standard_cdf, standard_quantile
from jaxtp.finite.statistics import Estimate, jackknife_se

_NODES, _TABLE, _CHUNK = 256, 2**16, 256


def count_groups(ess: float, count: int) -> int:
    """How many groups to make: many for a steady error, but each with several effective draws."""
    return min(int(np.clip(ess / 10, 8, 64)), count)


def group_sums(values: np.ndarray, groups: int) -> np.ndarray:
    """Sums over consecutive groups of the first axis."""
    return np.array([part.sum(axis=0) for part in np.array_split(values, groups)])


def _left_out(sums: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean, and the same without each group."""
    # One group can hold all the weight only when the sampler has collapsed, which it reports.
    others = np.maximum(weights.sum() - weights, 1e-12 * weights.sum())
    total = sums.sum(axis=0)
    return total / weights.sum(), ((total - sums).T / others).T


def weighted_mean(values: np.ndarray, weights: np.ndarray, groups: int) -> Estimate:
    """A posterior mean with its error."""
    mean, left_out = _left_out(group_sums(values * weights, groups), group_sums(weights, groups))
    return Estimate(float(mean), jackknife_se(left_out))


@functools.lru_cache(maxsize=8)
def _table(df: float) -> tuple[np.ndarray, np.ndarray]:
    v = np.linspace(-1, 1, _TABLE + 1)[1:-1]
    values = np.concatenate([[0], standard_cdf(df, v / (1 - np.abs(v))), [1]])
    return values, np.append(np.diff(values), 0)


def _lookup(df: float, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The standard CDF to 1e-9 from a table in z / (1 + |z|), and two factors of its slope.

    All draws share `df`, and a look-up is fifty times cheaper than the incomplete beta function.
    """
    values, steps = _table(df)
    squeeze = 1 / (1 + np.abs(z))
    place = (z * squeeze + 1) * (_TABLE / 2)
    index = place.astype(np.intp)
    step = steps[index]
    return values[index] + (place - index) * step, step, squeeze


class Side(Protocol):
    """One of the two laws. A *column* is one output at one test point."""

    def extent(self, column: int) -> tuple[float, float, float, float]:
        """A centre, a scale, and the two ends beyond which there is no mass to speak of."""

    def cdf(self, column: int, grid: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The distribution function, and the same with each group left out."""


class Components(NamedTuple):
    """A weighted mixture of Student-t laws, with arrays of shape (draws, columns).

    The tangents, if given, are changes in the location and scale of `centre` whose mean over
    the draws, unweighted, is known to be zero. They serve as a control variate.
    """

    df: float
    loc: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    centre: "Components | None" = None
    loc_tangent: np.ndarray | None = None
    scale_tangent: np.ndarray | None = None

    def _column(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        scale = np.maximum(self.scale[:, column].astype(np.float64), TINY_SCALE)
        return self.loc[:, column].astype(np.float64), scale

    def extent(self, column: int) -> tuple[float, float, float, float]:
        loc, scale = self._column(column)
        reach = scale * min(-standard_quantile(self.df, 1e-8), 1e6)
        centre = self.weights @ loc
        spread = self.weights @ (scale + np.abs(loc - centre))
        return centre, spread, (loc - reach).min(), (loc + reach).max()

    def cdf(self, column: int, grid: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
        loc, scale = self._column(column)
        if len(loc) == 1:
            exact = _lookup(self.df, (grid - loc) / scale)[0]
            return exact, np.broadcast_to(exact, (groups, len(grid)))
        sums = np.zeros((groups, len(grid)))
        for total, group in zip(sums, np.array_split(np.arange(len(loc)), groups), strict=True):
            for rows in np.array_split(group, len(group) // _CHUNK + 1):
                z = (grid - loc[rows, None]) / scale[rows, None]
                total += self.weights[rows] @ _lookup(self.df, z)[0]
        weights = group_sums(self.weights, groups)
        if self.centre is not None:
            linear = self._linear(self.centre, column, grid, groups)
            # The multiple is fitted, so that a poor linearisation cannot add noise.
            residual = sums - np.outer(weights, sums.sum(axis=0) / weights.sum())
            centred = linear - linear.mean(axis=0)
            sums -= linear * (np.sum(residual * centred) / (np.sum(centred**2) or 1))
        return _left_out(sums, weights)

    def _linear(
        self, centre: "Components", column: int, grid: np.ndarray, groups: int
    ) -> np.ndarray:
        """Each group's first-order change in the centre's distribution function."""
        assert self.loc_tangent is not None and self.scale_tangent is not None
        loc, scale = centre._column(column)
        z = (grid - loc) / scale
        _, step, squeeze = _lookup(centre.df, z)
        by_loc, by_scale = (
            group_sums(tangent[:, column].astype(np.float64), groups)[:, None]
            for tangent in (self.loc_tangent, self.scale_tangent)
        )
        return -step * (_TABLE / 2) * squeeze**2 * (by_loc + z * by_scale) / scale


def as_columns(loc: np.ndarray, per_point: np.ndarray) -> np.ndarray:
    """(draws, columns) from (draws, points) values that the outputs of `loc` share."""
    return np.repeat(per_point, math.prod(loc.shape[2:]), axis=1)


def components(df: float, loc: np.ndarray, scale: np.ndarray, weights: np.ndarray) -> Components:
    """A mixture from locations (draws, points[, outputs]) and scales (draws, points)."""
    return Components(df, loc.reshape(len(loc), -1), as_columns(loc, scale), weights)


class Points(NamedTuple):
    """Weighted draws with shape (draws, columns), and their empirical distribution function."""

    f: np.ndarray
    weights: np.ndarray

    def extent(self, column: int) -> tuple[float, float, float, float]:
        values = self.f[:, column]
        centre = self.weights @ values
        return centre, self.weights @ np.abs(values - centre), values.min(), values.max()

    def cdf(self, column: int, grid: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.array_split(np.searchsorted(grid, self.f[:, column]), groups)
        pairs = zip(places, np.array_split(self.weights, groups), strict=True)
        counts = np.array([np.bincount(place, weights, len(grid) + 1) for place, weights in pairs])
        return _left_out(counts.cumsum(axis=1)[:, :-1], group_sums(self.weights, groups))


class MarginalDistance(NamedTuple):
    """The mean and the largest over the columns, and what noise alone would make the mean."""

    mean: Estimate
    largest: Estimate
    noise: float


def _grid(side: Side, reference: Side, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes that are dense in the bulk and reach far into the tails, and their weights."""
    own, other = side.extent(column), reference.extent(column)
    low, high = min(own[2], other[2]), max(own[3], other[3])
    centre, scale = (own[0] + other[0]) / 2, (own[1] + other[1]) / 2 + abs(own[0] - other[0])
    scale = max(scale, TINY_SCALE)
    ends = np.arcsinh((np.array([low, high]) - centre) / scale)
    u, step = np.linspace(ends[0], ends[1], _NODES, retstep=True)
    return centre + scale * np.sinh(u), scale * np.cosh(u) * step


def marginal_distance(side: Side, reference: Side, columns: int, groups: int) -> MarginalDistance:
    """W₁ between the marginals of two laws."""
    values, left_out, noise = np.zeros(columns), np.zeros((groups, columns)), np.zeros(columns)
    for column in range(columns):
        grid, spacing = _grid(side, reference, column)
        pairs = zip(
            side.cdf(column, grid, groups), reference.cdf(column, grid, groups), strict=True
        )
        gap, gaps = (own - other for own, other in pairs)
        values[column], left_out[:, column] = np.abs(gap) @ spacing, np.abs(gaps) @ spacing
        noise[column] = math.sqrt(2 / math.pi * (groups - 1)) * gaps.std(axis=0) @ spacing
    # Noise biases ∫ |·| upwards. The jackknife removes the leading part, which is about half
    # of the value where there is nothing but noise.
    bias = np.clip((groups - 1) * (left_out.mean(axis=0) - values), 0, values / 2)
    values, left_out = values - bias, left_out - bias
    return MarginalDistance(
        Estimate(float(values.mean()), jackknife_se(left_out.mean(axis=1))),
        Estimate(float(values.max()), jackknife_se(left_out.max(axis=1))),
        float(noise.mean()),
    )
