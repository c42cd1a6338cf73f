"""The two sides of a marginal distance: a law, or draws. A *column* is one output at one point.

Draws are split into consecutive groups, long enough to be nearly independent, for a jackknife.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.trees import join_rows
from jaxtp._core.types import Array, PerDraw
from jaxtp._numerics.estimate import Jackknifed, controlled, group_sums, jackknife_mean
from jaxtp._numerics.splines import Surface
from jaxtp._numerics.statistics import weight_ess
from jaxtp.distance.group_totals import sum_by_group
from jaxtp.distance.observables import Control
from jaxtp.model.laws.cdf_table import CdfTable, Lookup
from jaxtp.model.laws.law import Components, Law
from jaxtp.model.laws.scale_mixtures.shapes import Shapes, reshaped_cdf

Grid = Float[np.ndarray, " nodes"]
PerColumn = Float[np.ndarray, " columns"]
Powers = Float[np.ndarray, "groups 2 columns"]
TINY_SCALE = 1e-100  # Stands in for the zero scale of a point that has no variance.
_NODES_AT_ONCE = 128
_NO_VARIANCE = 1e-12


class Extent(NamedTuple):
    """Where a law's mass lies.

    Beyond `low` and `high` it falls as the distance to the power `tail_order`. A law that is made
    of draws cannot show a mass below its `grain`.
    """

    centre: float
    scale: float
    low: float
    high: float
    tail_order: float = math.inf
    grain: float = 0.0


class Side(Protocol):
    """One of the two laws."""

    @property
    def columns(self) -> int:
        """The number of columns."""

    def extent(self, column: int) -> Extent:
        """Where a column's mass lies."""

    def cdf(self, column: int, grid: Grid, groups: int) -> Jackknifed:
        """A column's distribution function."""


def _as_columns(values: Array) -> Float[np.ndarray, "draws columns"]:
    return np.asarray(values, np.float64).reshape(len(values), -1)


class _Nodes(NamedTuple):
    """Where distribution functions are wanted, and the tables that give them."""

    places: Grid
    lookup: Lookup
    log_tail_ratio: Surface | None


class _Draws(NamedTuple):
    loc: PerDraw
    inverse_scale: PerDraw
    own_shape: PerDraw | None


def _below(nodes: _Nodes, chunk: tuple[PerDraw, _Draws]) -> Array:
    weights, draws = chunk
    z = (nodes.places - draws.loc[:, None]) * draws.inverse_scale[:, None]
    below = nodes.lookup.cdf(z)
    if nodes.log_tail_ratio is not None and draws.own_shape is not None:
        below = reshaped_cdf(nodes.log_tail_ratio, draws.own_shape[:, None], z, below)
    return dot(weights, below)


def count_telling(weights: PerDraw, sizes: PerDraw) -> float:
    """How many of these weighted draws make up the variance of their sizes."""
    shares = weights * (sizes / (weights @ sizes) - 1) ** 2
    return weight_ess(shares) if shares.sum() > _NO_VARIANCE else math.inf


class LawSide:
    """A mixture on the host, whose components are the draws and have the law of `table`.

    If they have shapes of their own, `shapes` says how their laws differ from that.
    """

    def __init__(
        self, table: CdfTable, components: Components, shapes: Shapes | None = None
    ) -> None:
        self.shapes = shapes
        self._own_shape = np.asarray(() if shapes is None else components.own_shape, np.float64)
        scale = np.broadcast_to(components.scale, components.loc.shape)
        self.weights = np.asarray(components.weights, np.float64)
        self.loc = _as_columns(components.loc)
        self.scale = np.maximum(_as_columns(scale), TINY_SCALE)
        self.table = table

    @classmethod
    def of(cls, law: Law) -> "LawSide":
        """The side of a law."""
        return cls(CdfTable(law.standard), join_rows(list(law.blocks)), law.shapes)

    @property
    def columns(self) -> int:
        return self.loc.shape[1]

    @property
    def centre(self) -> PerColumn:
        """The mean of the locations."""
        return self.weights @ self.loc

    @property
    def has_variance(self) -> bool:
        """Whether the law has one."""
        return self.table.has_variance

    def extent(self, column: int) -> Extent:
        loc, scale = self.loc[:, column], self.scale[:, column]
        centre = float(self.weights @ loc)
        spread = float(self.weights @ (scale + np.abs(loc - centre)))
        reach = self.table.reach * scale
        return Extent(
            centre, spread, (loc - reach).min(), (loc + reach).max(), self.table.tail_order
        )

    def _sums(self, column: int, grid: Grid, groups: int) -> Float[np.ndarray, "groups nodes"]:
        """Each group's weighted sum of its components' distribution functions."""
        ratio = None if self.shapes is None else self.shapes.log_tail_ratio
        own_shape = None if self.shapes is None else self._own_shape
        draws = _Draws(self.loc[:, column], 1 / self.scale[:, column], own_shape)
        parts = []
        for start in range(0, len(grid), _NODES_AT_ONCE):
            nodes = _Nodes(np.resize(grid[start:], _NODES_AT_ONCE), self.table.lookup, ratio)
            parts.append(sum_by_group(_below, nodes, self.weights, draws, groups))
        return np.hstack(parts)[:, : len(grid)]

    def cdf(self, column: int, grid: Grid, groups: int) -> Jackknifed:
        if len(self.weights) == 1:
            exact = self.table.cdf((grid - self.loc[0, column]) / self.scale[0, column])
            return Jackknifed(exact, np.broadcast_to(exact, (groups, len(grid))))
        return jackknife_mean(self._sums(column, grid, groups), group_sums(self.weights, groups))

    def count_telling_draws(self) -> float:
        """How many of the draws make up the variance of their sizes, and so any error bar."""
        sizes = np.mean(self.scale + np.abs(self.loc - self.weights @ self.loc), axis=1)
        return count_telling(self.weights, sizes)

    @property
    def _variance(self) -> float:
        """The standard law's. If it has none, only the first moment means anything."""
        return self.table.variance if self.table.has_variance else 0.0

    def _powers(self, centre: PerColumn, groups: int) -> Powers:
        variances = np.full(len(self.weights), self._variance)
        if self.shapes is not None and self.table.has_variance:
            variances = self.shapes.variance(self._own_shape)
        sums = []
        for rows in np.array_split(np.arange(len(self.weights)), groups):
            offsets = self.loc[rows] - centre
            squares = offsets**2 + variances[rows, None] * self.scale[rows] ** 2
            sums.append([self.weights[rows] @ offsets, self.weights[rows] @ squares])
        return np.array(sums)

    def moments(self, centre: PerColumn, groups: int) -> Jackknifed:
        """The means of f − centre and of its square, with shape (2, columns)."""
        if len(self.weights) == 1:
            (exact,) = self._powers(centre, groups=1)
            return Jackknifed(exact, np.broadcast_to(exact, (groups, *exact.shape)))
        return jackknife_mean(self._powers(centre, groups), group_sums(self.weights, groups))


class ControlledSide(LawSide):
    """The same with less noise: the limit's first-order change along `control` is taken off."""

    def __init__(
        self, components: Components, limit: LawSide, control: Control, shapes: Shapes | None = None
    ) -> None:
        super().__init__(limit.table, components, shapes)
        self._shape_change = np.asarray(control.own_shape, np.float64)
        self._limit = limit
        self._loc_change = _as_columns(control.loc)
        self._scale_change = _as_columns(control.scale)

    def _sums(self, column: int, grid: Grid, groups: int) -> Float[np.ndarray, "groups nodes"]:
        sums = super()._sums(column, grid, groups)
        scale = self._limit.scale[0, column]
        z = (grid - self._limit.loc[0, column]) / scale
        by_loc = group_sums(self._loc_change[:, column], groups)[:, None]
        by_scale = group_sums(self._scale_change[:, column], groups)[:, None]
        linear = -self._limit.table.density(z) * (by_loc + z * by_scale) / scale
        if (shapes := self.shapes) is not None:
            below = self.table.cdf(z)
            slope, _ = shapes.slopes(lambda shape: shapes.cdf(shape, z, below))
            linear += np.outer(group_sums(self._shape_change, groups), slope)
        return controlled(sums, group_sums(self.weights, groups), linear)

    def _powers(self, centre: PerColumn, groups: int) -> Powers:
        """`centre` must be the limit's location."""
        sums, weights = super()._powers(centre, groups), group_sums(self.weights, groups)
        by_loc = group_sums(self._loc_change, groups)
        by_scale = 2 * self._variance * self._limit.scale * group_sums(self._scale_change, groups)
        if self.shapes is not None and self.table.has_variance:
            slope, _ = self.shapes.slopes(self.shapes.variance)
            by_scale += np.outer(
                group_sums(self._shape_change, groups), slope * self._limit.scale**2
            )
        first = controlled(sums[:, 0], weights, by_loc)
        return np.stack([first, controlled(sums[:, 1], weights, by_scale)], axis=1)


class DrawsSide(NamedTuple):
    """Weighted draws, and their empirical distribution function."""

    f: Float[np.ndarray, "draws columns"]
    weights: PerDraw

    @property
    def columns(self) -> int:
        return self.f.shape[1]

    @property
    def centre(self) -> PerColumn:
        """The mean."""
        return self.weights @ self.f

    @property
    def has_variance(self) -> bool:
        """Draws cannot show that there is none."""
        return True

    def extent(self, column: int) -> Extent:
        values = self.f[:, column]
        centre = float(self.weights @ values)
        spread = float(self.weights @ np.abs(values - centre))
        return Extent(
            centre, spread, values.min(), values.max(), grain=float(self.weights @ self.weights)
        )

    def cdf(self, column: int, grid: Grid, groups: int) -> Jackknifed:
        places = np.array_split(np.searchsorted(grid, self.f[:, column]), groups)
        pairs = zip(places, np.array_split(self.weights, groups), strict=True)
        counts = np.array([np.bincount(place, weights, len(grid) + 1) for place, weights in pairs])
        return jackknife_mean(counts.cumsum(axis=1)[:, :-1], group_sums(self.weights, groups))

    def moments(self, centre: PerColumn, groups: int) -> Jackknifed:
        """As in `LawSide`."""
        offsets = self.f - centre
        powers = self.weights[:, None, None] * np.stack([offsets, offsets**2], axis=1)
        return jackknife_mean(group_sums(powers, groups), group_sums(self.weights, groups))
