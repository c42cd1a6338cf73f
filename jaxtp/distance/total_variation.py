"""The total variation between two laws of a label or a count, averaged over the test points."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxtp._core.types import Shape
from jaxtp._numerics.estimate import ErrorOf, Estimate, Jackknifed
from jaxtp.distance.gap import TOTAL_VARIATION, Discrete, Finding, judged
from jaxtp.distance.marginal.cdfs import Side
from jaxtp.model.likelihoods.labels import Labels

_NODES = 1024
_CELLS = 160  # Large counts are taken in ranges, across which the two laws' ratio hardly changes.
_LARGEST_LOG_RATE = 36.0


class TotalVariation(NamedTuple):
    """The distance, and what noise and rounding alone would make it.

    For labels, `shift` is the change in each probability and `limit` is the reference's own.
    """

    estimate: Estimate
    noise: float
    shift: Jackknifed | None = None
    limit: Float[np.ndarray, "points outputs"] | None = None

    def finding(self) -> Finding:
        """The distance with any doubt."""
        return judged(TOTAL_VARIATION, self.estimate, self.noise)

    def figures(self, shape: Shape) -> Discrete:
        """All that it has, in the shape of a mean."""
        if self.shift is None or self.limit is None:
            return Discrete(self.finding())
        whole, left_out = self.shift
        errors = math.sqrt(len(left_out) - 1) * left_out.std(axis=0)
        return Discrete(
            self.finding(), *(each.reshape(shape) for each in (whole, errors, self.limit))
        )


def _of_changes(changes: Jackknifed, error_of: ErrorOf, rounding: float) -> TotalVariation:
    """From those in the probabilities of all the outcomes, which are on a last axis."""

    def size(values: np.ndarray) -> np.ndarray:
        return np.abs(values).sum(axis=-1).reshape(len(values), -1).mean(axis=1) / 2

    groups = len(changes.left_out)
    (value,), left_out = size(changes.whole[None]), size(changes.left_out)
    errors = math.sqrt(groups - 1) * changes.left_out.std(axis=0)
    (noise,) = math.sqrt(2 / math.pi) * size(errors[None])
    # Noise lifts a sum of sizes. The jackknife takes off the leading part.
    bias = np.clip((groups - 1) * (left_out.mean() - value), 0, value / 2)
    return TotalVariation(Estimate(float(value - bias), error_of(left_out)), noise + rounding)


def of_labels(
    likelihood: Labels,
    own: Jackknifed,
    other: Jackknifed | np.ndarray,
    error_of: ErrorOf,
    rounding: float = 0.0,
) -> TotalVariation:
    """That between two sets of probabilities of shape (points, outputs)."""
    if not isinstance(other, Jackknifed):
        other = Jackknifed(other, other[None])
    by_class = likelihood._by_class
    changes = Jackknifed(*(by_class(a) - by_class(b) for a, b in zip(own, other, strict=True)))
    shift = Jackknifed(own.whole - other.whole, own.left_out - other.left_out)
    return _of_changes(changes, error_of, rounding)._replace(shift=shift, limit=other.whole)


def of_counts(
    own: Side, other: Side, groups: int, error_of: ErrorOf, rounding: float = 0.0
) -> TotalVariation:
    """That between the Poisson counts that two laws of the log rate give."""

    def changes(column: int) -> Jackknifed:
        extents = own.extent(column), other.extent(column)
        centre, scale = extents[1].centre, extents[1].scale
        ends = np.array([min(each.low for each in extents), max(each.high for each in extents)])
        first, last = np.arcsinh((ends - centre) / scale)
        grid = centre + scale * np.sinh(np.linspace(first, last, _NODES))
        rates = np.exp(np.minimum((grid[1:] + grid[:-1]) / 2, _LARGEST_LOG_RATE))
        # The ranges are as dense as the nodes, and about the centre as dense as a count's noise.
        around = rates[_NODES // 2] + np.linspace(-6, 6, _CELLS // 4) * np.sqrt(rates[_NODES // 2])
        lasts = np.sort(np.concatenate([rates[:: _NODES // _CELLS], around.clip(0), np.arange(16)]))
        below = special.pdtr(np.floor(lasts), rates[:, None])
        cells = np.diff(below, axis=1, prepend=0, append=1)
        finite, limit = own.cdf(column, grid, groups), other.cdf(column, grid, groups)
        return Jackknifed(*(np.diff(a - b) @ cells for a, b in zip(finite, limit, strict=True)))

    wholes, left_out = zip(*map(changes, range(own.columns)), strict=True)
    return _of_changes(Jackknifed(np.stack(wholes), np.stack(left_out, axis=1)), error_of, rounding)
