"""A lower bound on the joint W₁ from the one-dimensional ones along an orthonormal basis.

If each g_j is 1-Lipschitz and ‖c‖ = 1, then so is Σ c_j g_j(u_j · f). So the Euclidean norm of the
distances along the u_j is a lower bound. The basis is chosen on one half of the draws and scored
on the other, so that no choice is flattered by the noise that it was made on.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from jaxtp._core.types import PerDraw
from jaxtp._numerics.estimate import Halves, controlled, group_sums
from jaxtp.distance.joint.axes import AxisMatrix, Frame
from jaxtp.distance.joint.ellipses import Ellipses, transposed
from jaxtp.distance.marginal.cdfs import ControlledSide, DrawsSide, LawSide, Side
from jaxtp.distance.marginal.distance import marginal_distance
from jaxtp.distance.observables import Control
from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.law import Components

_CONTROL_GROUPS = 8
_NODES = 128


class Body(Protocol):
    """A joint law in the coordinates of a frame, in the units of f."""

    def halves(self) -> tuple["Body", "Body"]:
        """Two nearly independent estimates of it."""

    def scatter(self) -> AxisMatrix:
        """Its covariance between axes, or where there is none, its scale matrix."""

    def along(self, basis: AxisMatrix) -> Side:
        """Its marginals along the columns of `basis`."""


def variance_ratio(frame: Frame) -> float:
    """The covariance of a frame's law over its scale matrix; one if there is no covariance."""
    variance = float(frame.law.variance)
    return variance if math.isfinite(variance) else 1.0


class Limit(NamedTuple):
    """The frame's own law."""

    frame: Frame
    table: CdfTable

    def halves(self) -> tuple["Limit", "Limit"]:
        return self, self

    def scatter(self) -> AxisMatrix:
        return variance_ratio(self.frame) * np.diag(self.frame.scales**2)

    def along(self, basis: AxisMatrix) -> LawSide:
        scale = np.sqrt(self.frame.scales**2 @ basis**2)
        loc = np.zeros((1, len(scale), self.frame.loc.shape[1]))
        return LawSide(self.table, Components(np.ones(1), loc, scale[None, :, None]))


class Mixed(NamedTuple):
    """A finite posterior, by the law of each draw."""

    limit: Limit
    draws: Ellipses

    def halves(self) -> tuple["Mixed", "Mixed"]:
        first, second = self.draws.halves()
        return Mixed(self.limit, first), Mixed(self.limit, second)

    def scatter(self) -> AxisMatrix:
        weights, shift, root, control, _ = self.draws
        frame = self.limit.frame
        offsets = shift - np.tensordot(weights, shift, 1)
        each = variance_ratio(frame) * root @ transposed(root)
        each += offsets @ transposed(offsets) / shift.shape[2]
        to_units = np.outer(frame.scales, frame.scales)
        sums = to_units * group_sums(weights[:, None, None] * each, _CONTROL_GROUPS)
        if control is not None:
            linear = to_units * group_sums(control.scale_matrix, _CONTROL_GROUPS)
            sums = controlled(sums, group_sums(weights, _CONTROL_GROUPS), linear)
        return sums.sum(axis=0)

    def along(self, basis: AxisMatrix) -> Side:
        weights, shift, root, control, own_shape = self.draws
        shapes = self.limit.frame.shapes
        onto = np.asarray(basis).T * self.limit.frame.scales
        scale = np.linalg.norm(onto @ root, axis=2, keepdims=True)
        components = Components(weights, onto @ shift, scale, own_shape)
        if control is None:
            return LawSide(self.limit.table, components, shapes)
        squares = np.sum(onto @ control.scale_matrix * onto, axis=2, keepdims=True)
        scale_change = squares / (2 * np.linalg.norm(onto, axis=1, keepdims=True))
        scale_change = np.broadcast_to(scale_change, shift.shape)
        change = Control(onto @ control.shift, scale_change, control.own_shape)
        return ControlledSide(components, self.limit.along(basis), change, shapes)


class Sample(NamedTuple):
    """Weighted draws of f."""

    f: Float[np.ndarray, "draws axes outputs"]
    weights: PerDraw

    @property
    def middle(self) -> int:
        """The number of draws that hold the first half of the weight."""
        return int(np.searchsorted(np.cumsum(self.weights), 0.5))

    @property
    def fewest_in_a_half(self) -> int:
        """The number of draws with any weight, in the half that has fewer."""
        return min(int(np.count_nonzero(half)) for half in np.split(self.weights, [self.middle]))

    def halves(self) -> tuple["Sample", "Sample"]:
        first, second = (
            Sample(self.f[rows], self.weights[rows] / self.weights[rows].sum())
            for rows in (slice(self.middle), slice(self.middle, None))
        )
        return first, second

    def scatter(self) -> AxisMatrix:
        offsets = self.f - np.tensordot(self.weights, self.f, 1)
        weighted = self.weights[:, None, None] * offsets
        return np.tensordot(weighted, offsets, ([0, 2], [0, 2])) / self.f.shape[2]

    def along(self, basis: AxisMatrix) -> Side:
        return DrawsSide((np.asarray(basis).T @ self.f).reshape(len(self.f), -1), self.weights)


def _stretched_directions(own: Body, reference: Body) -> AxisMatrix:
    """The basis in which the least displacement between the two scatters is diagonal."""
    squares, axes = np.linalg.eigh((own.scatter() + reference.scatter()) / 2)
    sums = np.maximum(squares[:, None] + squares, np.finfo(float).tiny ** 0.5)
    stretch = axes.T @ (own.scatter() - reference.scatter()) @ axes
    return axes @ np.linalg.eigh(stretch / np.sqrt(sums)).eigenvectors


def basis_bound(own: Body, reference: Body, groups: int) -> Halves:
    """The bound in a basis that follows how the two laws differ in their spread."""
    first, second = zip(own.halves(), reference.halves(), strict=True)
    scores = []
    for choosing, scoring in [(second, first), (first, second)]:
        basis = _stretched_directions(*choosing)
        side, other = (body.along(basis) for body in scoring)
        scores.append(marginal_distance(side, other, groups // 2, _NODES).norm)
    return Halves(*scores)
