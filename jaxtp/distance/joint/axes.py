"""The limit's principal axes at the test points, in which the joint distances are computed.

*Whitened* coordinates are those along the axes, from the limit's location and in units of its
scales. The limit is the standard law in them.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.types import Array, PerPoint, Targets
from jaxtp.model.laws.scale_mixtures.shapes import Shapes
from jaxtp.model.laws.standard import StandardLaw

Cloud = Float[np.ndarray, "cloud axes outputs"]
AxisMatrix = Float[Array, "axes axes"]
MOST_AXES = 64  # Each draw costs the square of their number in memory, and the cube in time.


class Frame(NamedTuple):
    """An elliptical law by its axes, the longest first.

    Attributes:
        law: The standard law.
        loc: The location.
        axes: Orthonormal columns. Directions in which there is only rounding are left out.
        scales: The scale along each.
        complete: Whether no other direction is left out.
        shapes: How the standard laws of a finite network's draws differ from `law`, if they do.
    """

    law: StandardLaw
    loc: Targets
    axes: Float[np.ndarray, "points axes"]
    scales: Float[np.ndarray, " axes"]
    complete: bool
    shapes: Shapes | None = None

    @property
    def whitener(self) -> Float[np.ndarray, "axes points"]:
        """The matrix that takes f − loc to whitened coordinates."""
        return (self.axes / self.scales).T

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return len(self.scales) * self.loc.shape[1]

    @property
    def is_line(self) -> bool:
        """Whether the law has one dimension, as at one test point or at copies of it."""
        return self.complete and self.dim == 1

    @property
    def widening(self) -> float:
        """The scale of a cloud for integrals of p_n − p_∞, which lies further out than p_∞.

        Their ratio grows as about the cube of the radius, which is like three more dimensions.
        """
        return math.sqrt(1 + 3 / self.dim)

    def log_density(self, cloud: Cloud, scale: float = 1.0) -> Float[np.ndarray, " cloud"]:
        """That of whitened points under the law, stretched by `scale`."""
        squares = np.sum(cloud**2, axis=(1, 2)) / scale**2
        return np.asarray(self.law.log_prob(squares, self.dim)) - self.dim * math.log(scale)

    def log_slope(self, cloud: Cloud) -> Float[np.ndarray, " cloud"]:
        """The derivative of `log_density` in a point's squared length."""
        square = np.sum(cloud**2, axis=(1, 2))
        step = 1e-5 * (1 + square)
        here, further = np.asarray(self.law.log_prob(np.array([square, square + step]), self.dim))
        return (further - here) / step

    def standard_cloud(self, random: np.random.Generator, count: int) -> Cloud:
        """Draws of the law, whitened."""
        return self.law.sample_on_host(random, count, (len(self.scales), self.loc.shape[1]))

    def in_units_of_f(self, whitened: Cloud) -> Float[np.ndarray, "cloud coordinates"]:
        """Whitened points or displacements as vectors with their true lengths."""
        return (whitened * self.scales[:, None]).reshape(len(whitened), -1)

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws of f, if the frame is complete."""
        return self.loc + (self.axes * self.scales) @ self.standard_cloud(random, count)

    def longest(self, count: int) -> "Frame":
        """The same with at most this many axes."""
        complete = self.complete and count >= len(self.scales)
        return self._replace(
            axes=self.axes[:, :count], scales=self.scales[:count], complete=complete
        )


def frame_of(
    law: StandardLaw, loc: Array, scale_matrix: Array, rounding: PerPoint | float = 0.0
) -> Frame:
    """The frame of a law whose squared scale at each point is known only to within `rounding`."""
    squares, axes = np.linalg.eigh(np.asarray(scale_matrix, np.float64))
    floors = (axes**2 * np.reshape(rounding, (-1, 1))).sum(axis=0)
    kept = np.flatnonzero(squares > floors)[::-1]
    centre = np.asarray(loc, np.float64).reshape(len(loc), -1)
    return Frame(law, centre, axes[:, kept], np.sqrt(squares[kept]), complete=True)
