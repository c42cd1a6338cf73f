"""The limit at the test points, in the forms that the distances take it in."""

import math
from typing import NamedTuple

import numpy as np

from jaxtp._core.precision import to_host
from jaxtp._core.types import Array, PerPoint
from jaxtp.distance.joint.axes import MOST_AXES, Frame, frame_of
from jaxtp.distance.marginal.cdfs import LawSide
from jaxtp.distance.observables import Coupling, Roots, Tangents, radii_of
from jaxtp.finite.observables import Observable
from jaxtp.finite.own_shapes import shapes_about
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import kernel_diag
from jaxtp.limit.process import Process
from jaxtp.model.laws.law import Law
from jaxtp.model.laws.marginals import Marginals
from jaxtp.model.laws.scale_mixtures.shapes import Shapes
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.moments import jitter

_MOST_ENTRIES = 2**25  # Of all the draws' roots together.


class Frames(NamedTuple):
    """The joint law as it is, and along the axes on which the draws' laws are kept."""

    exact: Frame
    followed: Frame


class Reference(NamedTuple):
    """The limit's marginals, and unless they are all that is wanted, its joint law.

    `blur` is the mean scale that jitter gives to the draws at points where the limit has none.
    `sigma2` is the limit's posterior, if each draw has a standard law of its own.
    """

    marginals: LawSide
    blur: float
    frames: Frames | None
    sigma2: ScalePrior | None = None

    @property
    def axes(self) -> int:
        """The number of axes that are followed."""
        return 0 if self.frames is None else len(self.frames.followed.scales)

    def observables(self, dtype: np.dtype) -> list[Observable]:
        """What the distances to it need of each draw."""
        with_shape = self.sigma2 is not None
        if self.frames is None:
            return [Tangents(with_shape=with_shape)]
        exact, followed = self.frames.exact, self.frames.followed
        whitener = followed.whitener.astype(dtype)
        root = (exact.axes * exact.scales) @ exact.axes.T
        mean_radius = np.array(self.marginals.table.mean_size * math.sqrt(math.pi / 2), dtype)
        radii = None if self.sigma2 is None else to_host(radii_of(self.sigma2))
        coupling = Coupling(exact.loc.astype(dtype), root.astype(dtype), mean_radius, radii)
        return [Tangents(whitener, with_shape=with_shape), Roots(whitener), coupling]

    def shapes(self, problem: Problem, drawn: Array | None) -> Shapes | None:
        """How the laws of draws with these shapes differ from the limit's, if they do."""
        if self.sigma2 is None or drawn is None:
            return None
        base = float(np.asarray(self.sigma2.own_shape))
        return shapes_about(problem, self.marginals.table.law, base, drawn)


def count_axes(problem: Problem, num_samples: int) -> int:
    """The most axes that may be followed."""
    if not problem.joint:
        return 0
    return min(len(problem.x_test), MOST_AXES, math.isqrt(_MOST_ENTRIES // num_samples))


def _side(marginals: Marginals) -> LawSide:
    marginals = to_host(marginals)
    return LawSide.of(Law.single(marginals.law.tabulated(), marginals.loc, marginals.scale))


def _blur(side: LawSide, rounding: PerPoint) -> float:
    squares = side.scale.reshape(len(rounding), -1)[:, 0] ** 2
    return float(np.mean(np.sqrt(rounding) * (squares <= rounding)))


def reference_of(problem: Problem, limit: Process, most_axes: int) -> Reference:
    """The reference for a problem's test points."""
    net, train = problem.model.net, len(problem.x)
    diagonal = np.asarray(kernel_diag(net, np.concatenate([problem.x, problem.x_test])))
    # A draw of f gets this jitter, so the limit gets it too. Each hidden layer adds about as much,
    # and so a direction with little more, as between repeated points, is rounding.
    added = float(to_host(limit.sigma2).scale) * jitter(diagonal, train)[train:]
    rounding = (2 + net.depth) * added
    sigma2 = limit.sigma2 if len(problem.x) and limit.sigma2.own_shape is not None else None
    if not problem.joint:
        side = _side(limit.predict(problem.x_test))
        return Reference(side, _blur(side, rounding), None, sigma2)
    joint = to_host(limit.joint(problem.x_test))
    side = _side(joint.marginals)
    scale_matrix = joint.scale_matrix + np.diag(added)
    followed = frame_of(side.table.law, joint.loc, scale_matrix, rounding)
    exact = frame_of(side.table.law, joint.loc, joint.scale_matrix)
    frames = Frames(exact, followed.longest(most_axes))
    return Reference(side, _blur(side, rounding), frames, sigma2)
