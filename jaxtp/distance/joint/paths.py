"""The straight paths on which each draw moves the limit's mass to its own law.

The axes move in *stages*, the longest first. Draws differ most, in relative terms, along the short
axes. If all moved at once, that would show in the flow along the long ones, where moving is dear.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.cores import share_out
from jaxtp._core.trees import join_rows, take_rows
from jaxtp._core.types import Array, PerDraw
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.densities import Densities
from jaxtp.distance.joint.ellipses import Ellipses, Matrices, Shifts, chunks_of, transposed

# The longest axis of a stage over its shortest. Finer stages cost more, and gain several percent.
COARSE = 8.0
FINE = 2.0


class Stage(NamedTuple):
    """Each draw's mass at one random time in a stage, which is right for ∫ dt on average.

    The mass that started at z is then at `shift + root @ z`, on the axes that have begun to move.
    On those that are moving, the mass at z has the velocity `drift + gradient @ z`. All are
    whitened. `linear_drift` and `linear_gradient` are the same to first order in the control.
    """

    shift: Shifts
    root: Matrices
    densities: Densities
    drift: Float[np.ndarray, "draws moving outputs"]
    gradient: Float[np.ndarray, "draws moving axes"]
    linear_drift: Float[np.ndarray, "draws moving outputs"] | None
    linear_gradient: Float[np.ndarray, "draws moving axes"] | None


class Reshaping(NamedTuple):
    """The last stage, if each draw has a shape of its own. Mass moves to or from its location.

    `densities` are the draws' before it. `linear_shape` is the control's change in the shape.
    """

    shift: Shifts
    densities: Densities
    own_shape: Array
    linear_shape: Array | None


class Paths(NamedTuple):
    """The draws' weights, and their stages in order."""

    weights: PerDraw
    stages: list[Stage]
    reshaping: Reshaping | None


def _reshaping(draws: Ellipses) -> Reshaping | None:
    if draws.own_shape is None:
        return None
    densities = Densities.of(draws.shift, np.linalg.inv(draws.root))
    linear = None if draws.control is None else draws.control.own_shape
    return Reshaping(draws.shift, densities, draws.own_shape, linear)


def _stage_edges(scales: Float[np.ndarray, " axes"], span: float) -> list[int]:
    edges = [0]
    while edges[-1] < len(scales):
        edges.append(int(np.sum(scales >= scales[edges[-1]] / span)))
    return edges


def _symmetric_maps(root: Matrices, squares: Float[np.ndarray, " axes"]) -> Matrices:
    """The roots of the same laws that are symmetric maps in the units of f, and so move least."""
    # The polar decomposition, since a root of a root would square the axes' range of lengths.
    left, _, right = np.linalg.svd(squares[:, None] * root)
    return root @ transposed(left @ right)


def _stage(frame: Frame, draws: Ellipses, times: PerDraw, moving: slice) -> Stage:
    final = draws.longest(moving.stop)
    control = final.control
    squares = frame.scales[moving] ** 2
    stretch = final.root[:, moving].copy()
    stretch[:, :, moving] = _symmetric_maps(stretch[:, :, moving], squares) - np.eye(len(squares))

    shift, root = final.shift.copy(), final.root.copy()
    shift[:, moving] *= times[:, None, None]
    root[:, moving] = np.eye(moving.stop)[moving] + times[:, None, None] * stretch
    inverse = np.linalg.inv(root)
    gradient = stretch @ inverse
    drift = final.shift[:, moving] - gradient @ shift

    linear_drift = linear_gradient = None
    if control is not None:
        linear_drift = control.shift[:, moving]
        linear_gradient = control.scale_matrix[:, moving].copy()
        linear_gradient[:, :, moving] *= squares / (squares[:, None] + squares)
    densities = Densities.of(shift, inverse)
    return Stage(shift, root, densities, drift, gradient, linear_drift, linear_gradient)


def paths_of(random: np.random.Generator, frame: Frame, draws: Ellipses, span: float) -> Paths:
    """The paths from the limit to each draw's law, in stages whose axes differ by up to `span`."""
    count = len(draws.weights)
    times = random.random(count)
    edges = _stage_edges(frame.scales, span)

    def part(rows: slice) -> Paths:
        own = take_rows(draws, rows)
        stages = [_stage(frame, own, times[rows], slice(*ends)) for ends in pairwise(edges)]
        return Paths(own.weights, stages, _reshaping(own))

    return join_rows(share_out(part, chunks_of(count)))
