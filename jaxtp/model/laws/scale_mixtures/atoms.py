"""A scale mixture of normals on the host, as its quadrature's nodes, and quick tables of it."""

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Key, Shape
from jaxtp._numerics.root_search import Trial, find_root
from jaxtp._numerics.splines import STEP, Spline, spline_nodes
from jaxtp.model.laws.standard import RadialDensity, StandardLaw

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

PerSquare = Float[np.ndarray, " squares"]
_LEAST_LOG_SQUARE = -60.0
_MOST_LOG_SQUARE = 80.0
_PAST_LAST_ATOM = 12.0
_TINY = 1e-300


class Atoms(NamedTuple):
    """The logarithms of the variances that are mixed, and their weights."""

    log_variances: Float[Array, "*laws atoms"]
    weights: Float[Array, "*laws atoms"]

    def log_density(self, squares: PerSquare, dim: int) -> tuple[PerSquare, PerSquare]:
        """That at these squared norms, and its slope in their logarithms."""
        halves = squares[:, None] / 2 * np.exp(-self.log_variances)
        own = np.log(self.weights + _TINY) - dim / 2 * (self.log_variances + math.log(2 * math.pi))
        terms = own - halves
        peak = terms.max(axis=1)
        terms = np.exp(terms - peak[:, None])
        total = terms.sum(axis=1)
        return peak + np.log(total), -np.sum(terms * halves, axis=1) / total

    def log_tail(self, sizes: PerSquare) -> PerSquare:
        """ln P(z > size), down to where it underflows."""
        tails = special.ndtr(-sizes[:, None] * np.exp(-self.log_variances / 2))
        return np.log(tails @ self.weights + _TINY)


def _at_square(spline: Spline, square: Array) -> Array:
    xp = namespace(spline, square)
    return spline.at(xp.log(xp.clip(square, math.exp(_LEAST_LOG_SQUARE), 1e38)))


class _SplineDensity(RadialDensity):
    """A log density in one number of dimensions, which can be traced."""

    spline: Spline

    def log_kernel(self, square: Array) -> Array:
        return _at_square(self.spline, square)


class _Tables:
    """Splines in the logarithm of the squared norm, made when they are first needed."""

    def __init__(self, atoms: Atoms) -> None:
        self._atoms = atoms
        self._densities: dict[int, Spline] = {}
        last = min(float(atoms.log_variances.max()) + _PAST_LAST_ATOM, _MOST_LOG_SQUARE)
        self.nodes = spline_nodes(_LEAST_LOG_SQUARE, int((last - _LEAST_LOG_SQUARE) / STEP))

    def density(self, dim: int) -> Spline:
        if dim not in self._densities:
            values, slopes = self._atoms.log_density(np.exp(self.nodes), dim)
            self._densities[dim] = Spline.through(self.nodes, values, slopes)
        return self._densities[dim]

    @functools.cached_property
    def tail(self) -> Spline:
        values = self._atoms.log_tail(np.exp(self.nodes / 2))
        slopes = -np.exp(self.density(1).at(self.nodes) + self.nodes / 2 - values) / 2
        return Spline.through(self.nodes, values, slopes)


class TabulatedLaw(StandardLaw):
    """A law that answers in NumPy, to about 1e-8, and holds nothing but arrays."""

    atoms: Atoms
    df: float
    own_variance: float
    _tables: _Tables = eqx.field(static=True)

    def __init__(self, atoms: Atoms, df: float, variance: float) -> None:
        self.atoms = atoms
        self.df = df
        self.own_variance = variance
        self._tables = _Tables(atoms)

    @property
    def mean(self) -> float:
        return 0.0 if self.df > 1 else math.nan

    @property
    def variance(self) -> float:
        return self.own_variance

    def in_dimensions(self, dim: int) -> RadialDensity:
        return _SplineDensity(self._tables.density(dim))

    def log_prob(self, square: Array, dim: int = 1) -> Array:
        return np.where(square == np.inf, -np.inf, _at_square(self._tables.density(dim), square))

    def cdf(self, z: Array) -> Array:
        tail = np.where(np.abs(z) == np.inf, 0, np.exp(_at_square(self._tables.tail, z * z)))
        return np.where(z > 0, 1 - tail, tail)

    def quantile(self, q: Array) -> Array:
        tail, spline = np.minimum(q, 1 - q), self._tables.tail
        log_square = find_root(
            lambda place: Trial(np.exp(spline.at(place)) - tail),
            start=np.zeros(np.shape(q)),
            bracket=(_LEAST_LOG_SQUARE, 4 * _MOST_LOG_SQUARE),
            most_steps=60,
        )
        return np.sign(q - 0.5) * np.where(tail == 0, np.inf, np.exp(log_square / 2))

    def _host_radius(self, random: np.random.Generator, count: int) -> np.ndarray:
        log_variances, weights = self.atoms
        return np.exp(random.choice(log_variances, count, p=weights / weights.sum()) / 2)

    def sample_radius(self, key: Key, shape: Shape, dtype: np.dtype) -> Array:
        radii = np.exp(self.atoms.log_variances / 2).astype(dtype)
        return jax.random.choice(key, radii, shape, p=self.atoms.weights)

    def to_numpyro(self, loc: Array, lower: Array) -> "Distribution":
        from jaxtp.model.laws.numpyro_laws import Elliptical

        return Elliptical(self, loc, lower)
