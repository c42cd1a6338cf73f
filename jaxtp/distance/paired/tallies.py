"""Linear figures of weighted values of f, from which every paired distance is made.

A distribution function of single values has steps, so the difference of two that are paired would
be noisy however near the pairs are. Each value is therefore spread over a few knots by a cubic
B-spline, and the blur is taken off again. Ripples much shorter than a standard deviation, which are
nearly all noise, are then filtered out. That lowers W₁ by under 1%.
"""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Float

from jaxtp._core.precision import in_float64
from jaxtp._core.types import Array
from jaxtp._numerics.estimate import jackknife_mean
from jaxtp.distance.marginal.cdfs import TINY_SCALE
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.labels import Labels

STEP = 0.08  # Between knots, in asinh((f − centre) / unit).
_UNIT = 4.0  # In mean absolute deviations, so that the middle knots are 0.25 σ apart.
_MOST_AXES = 16
_MOST_REACH = 16.0
_SPARE_KNOTS = 12
_BLUR = 1.3  # In steps.
_ORDER = 4
_CHUNK = 2**16  # Of the values that a compiled call takes.


class Cloud(NamedTuple):
    """Weighted values of f."""

    weights: Float[np.ndarray, "draws particles"]
    f: Float[np.ndarray, "draws particles points outputs"]

    def mean_of(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of something that each particle has."""
        return np.tensordot(self.weights, values, 2) / self.weights.sum()


class Ruler(NamedTuple):
    """Where the knots are. A *column* is an output at a test point, or along one of the `axes`."""

    axes: Float[np.ndarray, "points axes"]
    centre: Float[np.ndarray, " columns"]
    unit: Float[np.ndarray, " columns"]
    reach: int  # The knots on each side of the centre.

    @classmethod
    def of(cls, limit: Cloud, joint: bool, *others: Cloud) -> "Ruler":
        """One that suits the limit, and reaches as far as any of these clouds."""
        axes = _principal_axes(limit) if joint else np.zeros((limit.f.shape[2], 0))
        columns = _columns(axes, limit.f)
        centre = limit.mean_of(columns)
        unit = np.maximum(_UNIT * limit.mean_of(np.abs(columns - centre)), TINY_SCALE)
        furthest = max(
            (np.abs(_columns(axes, each.f) - centre) / unit).max() for each in (limit, *others)
        )
        reach = math.ceil(min(math.asinh(furthest), _MOST_REACH) / STEP) + _SPARE_KNOTS
        return cls(axes, centre, unit, reach)

    @property
    def edges(self) -> Float[np.ndarray, " knots"]:
        """Where the distribution functions are known: halfway from each knot to the next."""
        return STEP * (np.arange(-self.reach, self.reach + 1) + 0.5)


def _columns(axes: np.ndarray, f: np.ndarray) -> Float[np.ndarray, "draws particles columns"]:
    along = np.moveaxis(np.tensordot(f, axes, (2, 0)), -1, 2)
    return np.concatenate([f, along], axis=2).reshape(*f.shape[:2], -1)


def _principal_axes(limit: Cloud) -> Float[np.ndarray, "points axes"]:
    offsets = (limit.f - limit.mean_of(limit.f)) * np.sqrt(limit.weights)[..., None, None]
    rows = np.moveaxis(offsets, 2, -1).reshape(-1, offsets.shape[2])
    squares, axes = np.linalg.eigh(rows.T @ rows)
    return axes[:, squares > 1e-6 * squares[-1]][:, -_MOST_AXES:]


class Tallies(NamedTuple):
    """Sums or means over values of f. Any axes in front are of groups.

    Attributes:
        weight: Of ones.
        below: Of each column's distribution function, at the ruler's edges.
        powers: Of f less the ruler's centre, and of its square.
        probabilities: Of the classes' probabilities. Without classes it is empty.
    """

    weight: Float[np.ndarray, "*groups"]
    below: Float[np.ndarray, "*groups columns knots"]
    powers: Float[np.ndarray, "*groups 2 points outputs"]
    probabilities: Float[np.ndarray, "*groups points classes"]


def _below(ruler: Ruler, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    knots = 2 * ruler.reach + 1
    place = np.arcsinh((columns - ruler.centre) / ruler.unit) / STEP + ruler.reach
    index, t = np.divmod(place.clip(_SPARE_KNOTS, knots - 1 - _SPARE_KNOTS), 1)
    index = (index.astype(np.intp) + knots * np.arange(columns.shape[1])).ravel()
    squares = t * t
    first, last = (1 - t) * (1 - t) * (1 - t) / 6, squares * t / 6
    second = 2 / 3 - squares + 3 * last
    masses = sum(
        np.bincount(index + offset, (weights[:, None] * share).ravel(), columns.shape[1] * knots)
        for offset, share in enumerate([first, second, 1 - first - second - last, last], -1)
    )
    below = np.reshape(masses, (-1, knots)).cumsum(axis=1)
    below[:, 1:-1] -= np.diff(below, 2) / 8  # The blur has the variance of a quarter of a step².
    finest = below
    for _ in range(_ORDER):
        finest = finest - scipy.ndimage.gaussian_filter1d(finest, _BLUR, mode="nearest")
    return below - finest


@jax.jit
def _compiled_probabilities(likelihood: Labels, f: Array) -> Array:
    return likelihood.probabilities(f)


def probabilities_at(likelihood: Labels, f: Float[np.ndarray, "*shape outputs"]) -> np.ndarray:
    """The classes' probabilities in float64, by one program whatever the shape."""
    rows, size = f.reshape(-1, f.shape[-1]), max(_CHUNK // f.shape[-1], 1)
    chunks = np.resize(rows, (math.ceil(len(rows) / size), size, f.shape[-1])).astype(np.float64)
    with in_float64():
        found = list(map(functools.partial(_compiled_probabilities, likelihood), chunks))
    return np.concatenate(found)[: len(rows)].reshape(f.shape)


def sums_of(ruler: Ruler, likelihood: Likelihood, cloud: Cloud) -> Tallies:
    """Those of a cloud."""
    weights, shape = cloud.weights.ravel(), cloud.f.shape[2:]
    columns = _columns(ruler.axes, cloud.f).reshape(len(weights), -1)
    offsets = (columns - ruler.centre)[:, : math.prod(shape)]
    powers = np.reshape([weights @ offsets, weights @ offsets**2], (2, *shape))
    probabilities = np.zeros((shape[0], 0))
    if isinstance(likelihood, Labels):
        probabilities = np.tensordot(cloud.weights, probabilities_at(likelihood, cloud.f), 2)
    return Tallies(weights.sum(), _below(ruler, weights, columns), powers, probabilities)


def stacked(tallies: list[Tallies]) -> Tallies:
    """With a first axis for these groups."""
    return jax.tree.map(lambda *parts: np.stack(parts), *tallies)


def means_of(sums: Tallies) -> Tallies:
    """The means over all the groups."""
    return jax.tree.map(lambda each: each.sum(axis=0) / sums.weight.sum(), sums)


def pseudo_values(sums: Tallies) -> Tallies:
    """Each group's own estimate of the means, as the jackknife gives it."""
    groups = len(sums.weight)

    def of(each: np.ndarray) -> np.ndarray:
        whole, left_out = jackknife_mean(each, sums.weight)
        return whole + (groups - 1) * (whole - left_out)

    return jax.tree.map(of, sums)
