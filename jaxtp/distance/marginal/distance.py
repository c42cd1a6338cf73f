"""The one-dimensional W₁ = ∫ |F − F′| at each test point, with errors from a grouped jackknife."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxtp._core.cores import share_out
from jaxtp._core.types import Shape
from jaxtp._numerics.estimate import ErrorOf, Estimate, Halves, jackknife_se, mean_of_repeats
from jaxtp.distance.gap import ByPoint, Finding, judged
from jaxtp.distance.marginal.cdfs import TINY_SCALE, Extent, Grid, Side

_NODES = 256


class MarginalDistance(NamedTuple):
    """The columns' distances, and summaries of them.

    Attributes:
        columns: Each column's.
        mean: Their mean.
        largest: Their maximum, with no upward bias from choosing it.
        norm: Their Euclidean norm, with no upward bias from noise. It may be negative.
        norm_by_half: The same from each half of the draws.
        noise: What noise alone would make the mean.
        largest_noise: What it would make the maximum.
        rounding: What rounding could make it. That shifts all draws alike, unseen by a jackknife.
    """

    columns: list[Estimate]
    mean: Estimate
    largest: Estimate
    norm: Estimate
    norm_by_half: Halves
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


class _Splits(NamedTuple):
    """A column's distance on each split of the groups into two halves.

    `seen` is on one half. `scored` is the other's gain from that half's best 1-Lipschitz function.
    """

    seen: Float[np.ndarray, " splits"]
    scored: Float[np.ndarray, " splits"]


class _Column(NamedTuple):
    """One column's distance, the same with each group left out, and its noise.

    `scores` is each group's own gain from the best 1-Lipschitz function of the other groups.
    `unseen` is from one side's tails, which the other's draws are too few to reach.
    """

    value: float
    left_out: Float[np.ndarray, " groups"]
    scores: Float[np.ndarray, " groups"]
    splits: _Splits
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


def _beyond(below: Grid, grain: float) -> Grid:
    """A law's mass beyond each node, where draws with this grain could not show it."""
    tail = np.minimum(below, 1 - below).clip(0)  # A filtered one may overshoot.
    return tail * (tail < grain)


def _split(alone: Float[np.ndarray, "groups nodes"], spacing: Grid) -> _Splits:
    """From each group's own F − F′. A half starts at each group in turn."""
    groups = len(alone)
    chooses = linalg.circulant(np.arange(groups) < groups // 2)
    seen, other = (half / half.sum(axis=1, keepdims=True) @ alone for half in (chooses, ~chooses))
    return _Splits(np.abs(seen) @ spacing, (np.sign(seen) * other) @ spacing)


def _largest(columns: list[Estimate], splits: list[_Splits]) -> Estimate:
    """The largest distance. One half of the draws chooses the column, and the other scores it."""
    values, errors = np.transpose(columns)
    chosen = np.argmax([each.seen for each in splits], axis=0)
    score = np.mean([splits[column].scored[split] for split, column in enumerate(chosen)])
    value = min(max(score, values.mean()), values.max())
    return Estimate(float(value), float(np.median(errors[chosen])))


def marginal_distance(
    side: Side, reference: Side, groups: int, nodes: int = _NODES, error_of: ErrorOf = jackknife_se
) -> MarginalDistance:
    """W₁ between the marginals of two laws."""

    def measure(column: int) -> _Column:
        own_extent, other_extent = side.extent(column), reference.extent(column)
        grid, spacing = _grid(own_extent, other_extent, nodes)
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
        tails = _beyond(other.whole, own_extent.grain) + _beyond(own.whole, other_extent.grain)
        unseen = float(tails @ spacing)
        splits = _split(alone, spacing)
        return _Column(value - bias, left_out - bias, scores, splits, noise + unseen, unseen)

    columns = share_out(measure, range(side.columns))
    values = np.array([column.value for column in columns])
    left_out = np.array([column.left_out for column in columns])
    shares = left_out / np.maximum(np.linalg.norm(left_out, axis=0), TINY_SCALE)
    scores = np.sum(shares * np.array([column.scores for column in columns]), axis=0)
    noises = np.array([column.noise for column in columns])
    unseen = np.array([column.unseen for column in columns])

    def estimate(value: float, left_out: np.ndarray, unseen: float) -> Estimate:
        return Estimate(float(value), math.hypot(error_of(left_out), unseen))

    estimates = [estimate(column.value, column.left_out, column.unseen) for column in columns]
    norm = Estimate(float(scores.mean()), math.hypot(mean_of_repeats(scores).se, *unseen))
    halves = np.split(scores, [groups // 2])
    return MarginalDistance(
        columns=estimates,
        mean=estimate(values.mean(), left_out.mean(axis=0), unseen.mean()),
        largest=_largest(estimates, [column.splits for column in columns]),
        norm=norm,
        norm_by_half=Halves(*(Estimate(float(h.mean()), math.sqrt(2) * norm.se) for h in halves)),
        noise=float(noises.mean()),
        largest_noise=float(noises.max()),
    )
