"""The marginal distances that a first-order change in the distribution functions gives."""

import numpy as np

from jaxtp._numerics.estimate import Jackknifed, jackknife_mean
from jaxtp.distance.marginal.cdfs import Extent, Grid, LawSide
from jaxtp.distance.marginal.distance import MarginalDistance, marginal_distance
from jaxtp.distance.reference import Reference
from jaxtp.expansion.cost import GROUPS
from jaxtp.expansion.effects import Effects
from jaxtp.model.laws.scale_mixtures.shapes import Shapes

_STEP = 1e-4
_ROUNDING = 1e-7  # Of the derivatives of the kernel, relative to the scale of f.


class _ShiftedSide:
    """The limit's marginals plus their 1/n term at n = 1, which need not be distributions."""

    def __init__(self, limit: LawSide, shapes: Shapes | None, effects: Effects) -> None:
        self._limit = limit
        self._law = limit.table.law
        self._shapes = shapes
        self._effects = effects

    @property
    def columns(self) -> int:
        return self._limit.columns

    def extent(self, column: int) -> Extent:
        return self._limit.extent(column)

    def _density(self, z: Grid) -> Grid:
        return np.exp(np.asarray(self._law.log_prob(z**2), np.float64))

    def cdf(self, column: int, grid: Grid, groups: int) -> Jackknifed:
        effects, scale = self._effects, self._limit.scale[0, column]
        point, output = divmod(column, effects.mean.loc.shape[2])
        z = (grid - self._limit.loc[0, column]) / scale
        # Moments of u, the shift in scales, and of v, the relative change in the squared scale.
        u = effects.mean.loc[:, point, output, None] / scale
        v = effects.mean.square[:, point, None] / scale**2
        uu = effects.loc_variance[:, point, output, None] / scale**2
        uv = effects.loc_with_square[:, point, output, None] / scale**3
        vv = effects.square_variance[:, point, None] / scale**2 / scale**2
        # z becomes (z − u) / √(1 + v), whose change has this mean and this mean square.
        mean = -u - z * v / 2 + uv / 2 + 3 * z * vv / 8
        square = uu + z * uv + z**2 * vv / 4
        slope = (self._density(z + _STEP) - self._density(z - _STEP)) / (2 * _STEP)
        change = self._density(z) * mean + slope * square / 2
        below = self._limit.cdf(column, grid, groups).whole
        if (shapes := self._shapes) is not None:
            by_shape, bend = shapes.slopes(lambda shape: shapes.cdf(shape, z, below))
            ratio = shapes.log_ratio(1)
            tilt, _ = shapes.slopes(lambda shape: ratio.at(np.array(shape), np.abs(z)))
            with_z = -effects.loc_with_shape[:, point, output, None] / scale
            with_z = with_z - z * effects.square_with_shape[:, point, None] / (2 * scale**2)
            change += np.outer(effects.mean.own_shape, by_shape)
            change += np.outer(effects.shape_variance, bend / 2) + self._density(z) * tilt * with_z
        return jackknife_mean(below + change, np.ones(groups))


def marginal_term(
    reference: Reference, shapes: Shapes | None, effects: Effects
) -> MarginalDistance:
    """The marginal distances, from each group's effects."""
    limit = reference.marginals
    distance = marginal_distance(_ShiftedSide(limit, shapes, effects), limit, GROUPS)
    return distance._replace(rounding=_ROUNDING * float(limit.scale.mean()))
