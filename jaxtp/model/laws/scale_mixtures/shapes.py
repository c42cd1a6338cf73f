"""How the standard law differs from draw to draw, under a prior that is not conjugate.

A draw's *shape* is the logarithm of its quadratic form, which decides the posterior of σ². Each
function is that of one base law, with a tabulated correction. The tables' errors are relative to
the correction, and so stay small beside a distance at any width.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxtp._core.precision import namespace
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array
from jaxtp._numerics.splines import Surface
from jaxtp.model.laws.scale_mixtures.atoms import Atoms
from jaxtp.model.laws.standard import StandardLaw

Grid = Float[np.ndarray, "laws columns"]
LAWS = 33
_ROWS = 513
_COLUMNS = 512
MOST_LOG_RATIO = 60.0


class ShapeGrid(NamedTuple):
    """The laws at evenly spaced shapes, and the shape of the base law, which lies among them."""

    shapes: Float[np.ndarray, " laws"]
    atoms: Atoms
    variances: Float[np.ndarray, " laws"]
    base: float


def reshaped_cdf(log_tail_ratio: Surface, shape: Array, z: Array, base_cdf: Array) -> Array:
    """The distribution function at a shape, given the base law's at the same `z`."""
    xp = namespace(z)
    log_ratio = log_tail_ratio.at(shape, xp.abs(z))
    change = xp.minimum(base_cdf, 1 - base_cdf) * xp.expm1(xp.minimum(log_ratio, 700))
    return base_cdf - xp.sign(z) * change


class Shapes:
    """The standard laws at any shape that the grid spans. Its arguments broadcast."""

    def __init__(self, grid: ShapeGrid, law: StandardLaw) -> None:
        self.grid = grid
        self.base = float(grid.base)
        self.law = law
        self._log_ratios: dict[int, Surface] = {}
        self._speeds: dict[int, Surface] = {}

    def _each(self, fn: Callable[[Atoms], np.ndarray]) -> Grid:
        return np.array([fn(take_rows(self.grid.atoms, row)) for row in range(LAWS)])

    def _surface(self, values: Grid, middle: float) -> Surface:
        """The change in these values from the base law."""
        shapes = self.grid.shapes
        spline = scipy.interpolate.CubicSpline(shapes, values)
        rows = spline(np.linspace(shapes[0], shapes[-1], _ROWS)) - spline(self.base)
        return Surface(shapes[0], shapes[-1], np.array(middle), rows)

    @functools.cached_property
    def log_tail_ratio(self) -> Surface:
        """The logarithm of a coordinate's tail over the base law's."""
        sizes = Surface.radii(_middle(1), _COLUMNS)
        return self._surface(self._each(lambda atoms: atoms.log_tail(sizes)), _middle(1))

    def log_ratio(self, dim: int) -> Surface:
        """The logarithm of the density over the base law's, in `dim` dimensions."""
        if dim not in self._log_ratios:
            squares = Surface.radii(_middle(dim), _COLUMNS) ** 2
            densities = self._each(lambda atoms: atoms.log_density(squares, dim)[0])
            self._log_ratios[dim] = self._surface(densities, _middle(dim))
        return self._log_ratios[dim]

    def speed(self, dim: int) -> Surface:
        """The flow of mass at z that turns the base law into another, over z and that density."""
        if dim not in self._speeds:
            ratio = self.log_ratio(dim)
            self._speeds[dim] = ratio._replace(values=self._radial_speeds(ratio, dim))
        return self._speeds[dim]

    def _radial_speeds(self, ratio: Surface, dim: int) -> Grid:
        radii = Surface.radii(_middle(dim), _COLUMNS).clip(min=1e-12)
        log_pdf = np.asarray(self.law.log_prob(radii**2, dim)) + (dim - 1) * np.log(radii)
        pdf = np.exp((log_pdf - log_pdf.max()).clip(min=-600))
        per_column = pdf * (radii + _middle(dim)) ** 2 / (_middle(dim) * _COLUMNS)
        gain = np.expm1(np.minimum(ratio.values, MOST_LOG_RATIO)) * per_column
        # The mass that crosses a sphere, summed from the nearer end so that nothing cancels.
        inside = -scipy.integrate.cumulative_trapezoid(gain, initial=0)
        outside = scipy.integrate.cumulative_trapezoid(gain[:, ::-1], initial=0)[:, ::-1]
        is_inner = np.cumsum(per_column) < per_column.sum() / 2
        speeds = np.where(is_inner, inside, outside) / (radii * pdf)
        return speeds.clip(-math.exp(MOST_LOG_RATIO), math.exp(MOST_LOG_RATIO))

    def cdf(self, shape: Array | float, z: Array, base_cdf: Array) -> np.ndarray:
        """The distribution function, given the base law's at the same `z`."""
        return np.asarray(reshaped_cdf(self.log_tail_ratio, np.asarray(shape), z, base_cdf))

    def variance(self, shape: Array | float) -> np.ndarray:
        """The variance, which is finite at every shape or at none."""
        base = float(self.law.variance)
        if not math.isfinite(base):
            return np.full(np.shape(shape), base)
        spline = scipy.interpolate.CubicSpline(self.grid.shapes, np.log(self.grid.variances))
        return np.asarray(base * np.exp(spline(shape) - spline(self.base)))

    def slopes(self, fn: Callable[[float], Array]) -> tuple[np.ndarray, np.ndarray]:
        """The first two derivatives of a function of the shape, at the base law."""
        step = (self.grid.shapes[-1] - self.grid.shapes[0]) / (LAWS - 1)
        below, at, above = (np.asarray(fn(self.base + side * step)) for side in (-1, 0, 1))
        return (above - below) / (2 * step), (above + below - 2 * at) / step**2


def _middle(dim: int) -> float:
    return math.sqrt(dim + 3)


def shapes_around(base: float, low: float, high: float) -> Float[np.ndarray, " laws"]:
    """The shapes of a grid that spans these, with `base` at an inner node."""
    step = max((max(high, base) - min(low, base)) / (LAWS - 5), 1e-4)
    below = math.ceil(max(base - low, 0) / step) + 1
    return base + step * (np.arange(LAWS) - below)
