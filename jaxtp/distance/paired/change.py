"""The distances that a change in the limit's tallies amounts to."""

import functools
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxtp._core.types import Shape
from jaxtp._numerics.estimate import ErrorOf, Jackknifed, jackknife_mean, jackknife_se
from jaxtp.distance.gap import Finding
from jaxtp.distance.joint.bracket import best_lower
from jaxtp.distance.marginal.cdfs import Extent, Grid
from jaxtp.distance.marginal.distance import MarginalDistance, marginal_distance
from jaxtp.distance.marginal.moments import MomentShifts, shifts_between
from jaxtp.distance.paired.tallies import Ruler, Tallies
from jaxtp.distance.total_variation import TotalVariation, of_counts, of_labels
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.counts import Poisson
from jaxtp.model.likelihoods.labels import Labels


def _of_groups(values: np.ndarray) -> Jackknifed:
    return jackknife_mean(values, np.ones(len(values)))


class _Tabulated(NamedTuple):
    """A side of a marginal distance: some of a ruler's columns, as each group gives them."""

    ruler: Ruler
    below: Float[np.ndarray, "groups columns knots"]
    chosen: range

    @property
    def columns(self) -> int:
        return len(self.chosen)

    def extent(self, column: int) -> Extent:
        centre, unit = (each[self.chosen[column]] for each in (self.ruler.centre, self.ruler.unit))
        low, high = centre + unit * np.sinh(self.ruler.edges[[0, -1]])
        return Extent(centre, unit / 3, low, high)

    def cdf(self, column: int, grid: Grid, groups: int) -> Jackknifed:
        own, edges = self.chosen[column], self.ruler.edges
        places = np.arcsinh((grid - self.ruler.centre[own]) / self.ruler.unit[own])
        values = scipy.interpolate.CubicSpline(edges, self.below[:, own], axis=1)(places)
        return _of_groups(np.broadcast_to(values, (groups, len(grid))))


class Change:
    """How a finite network's posterior differs from the limit's.

    Args:
        likelihood: The model's.
        ruler: Where the tallies' knots are.
        limit: The limit's means.
        groups: Independent estimates of the finite network's means less those.
        rounding: What rounding could make the marginal distance, relative to the scale of f.
        error_of: How the errors of the marginal distance and the total variation are found.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        ruler: Ruler,
        limit: Tallies,
        groups: Tallies,
        rounding: float,
        error_of: ErrorOf = jackknife_se,
    ) -> None:
        self.likelihood, self.ruler, self.limit, self.groups = likelihood, ruler, limit, groups
        self._rounding, self._error_of = rounding, error_of
        self._own_columns = range(limit.powers[0].size)

    def _sides(self, chosen: range) -> tuple[_Tabulated, _Tabulated]:
        limit = self.limit.below[None]
        finite = _Tabulated(self.ruler, limit + self.groups.below, chosen)
        return finite, _Tabulated(self.ruler, limit, chosen)

    @property
    def limit_std(self) -> Float[np.ndarray, "points outputs"]:
        """The standard deviation of f in the limit."""
        mean, square = self.limit.powers
        return np.sqrt(np.maximum(square - mean**2, 0))

    @functools.cached_property
    def marginal(self) -> MarginalDistance:
        """The distances at each test point."""
        sides = self._sides(self._own_columns)
        found = marginal_distance(*sides, len(self.groups.weight), error_of=self._error_of)
        return found._replace(rounding=self._rounding * float(self.limit_std.mean()))

    def joint_lower(self) -> Finding:
        """The better of the bounds along the test points and along the limit's principal axes."""
        axes, bounds = range(len(self._own_columns), len(self.ruler.centre)), []
        if axes:
            along = marginal_distance(*self._sides(axes), len(self.groups.weight))
            bounds.append(along.norm_by_half)
        return best_lower(self.marginal, bounds)

    def moment_shifts(self, shape: Shape, has_variance: bool, step: float = 1.0) -> MomentShifts:
        """Those of the mean and the standard deviation, for this multiple of the change."""
        limit = np.broadcast_to(self.limit.powers, self.groups.powers.shape)
        own, other = (
            _of_groups(powers.reshape(len(powers), 2, -1))
            for powers in (limit + step * self.groups.powers, limit)
        )
        return shifts_between(own, other, shape, has_variance)

    @functools.cached_property
    def total_variation(self) -> TotalVariation | None:
        """That between the two laws of a new observation, if those are discrete."""
        if isinstance(self.likelihood, Labels):
            limit = self.limit.probabilities
            finite = _of_groups(limit + self.groups.probabilities)
            return of_labels(self.likelihood, finite, limit, self._error_of, self._rounding)
        if type(self.likelihood) is Poisson:
            sides = self._sides(self._own_columns)
            return of_counts(*sides, len(self.groups.weight), self._error_of, self._rounding)
        return None
