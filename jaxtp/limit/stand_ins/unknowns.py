"""The whitening of a model's unknowns, from the peaks of their posterior in the limit."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from jaxtp._core.cores import serial_blas
from jaxtp._core.precision import in_float64, to_host
from jaxtp._core.trees import take_rows
from jaxtp.limit.fitting.probable import Data, Landscape, Point
from jaxtp.model.model import Model
from jaxtp.model.unknowns.tails import tail_order
from jaxtp.model.unknowns.unknowns import Unknowns
from jaxtp.model.unknowns.whitening import Whitening

_MOST_ROWS = 1000
_FEW_ROWS = 128  # With more, a second peak seldom matters, and a search costs seconds.
_STARTS = 4
_STEPS = 60
_NUDGE = 1e-3
_PROBED_AXES = 12
_WIDENING = 1.1  # A proposal that is too narrow costs more than one that is too wide.
_LEAST_SHARE = 0.003  # Of a peak that counts.


class _Normal(NamedTuple):
    mean: np.ndarray
    axes: np.ndarray
    widths: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        return (self.axes * self.widths**2) @ self.axes.T

    def holds(self, scores: np.ndarray) -> bool:
        return bool(np.abs((scores - self.mean) @ self.axes / self.widths).max() < 2)


def _laplace(peak: Point) -> _Normal:
    """No wider than the prior, with the narrowest axis first."""
    _, gradient = peak.slope(peak.scores)
    moved = [peak.slope(peak.scores + step)[1] for step in _NUDGE * np.eye(len(gradient))]
    curvature = (gradient - np.array(moved)) / _NUDGE
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    return _Normal(peak.scores, axes[:, ::-1], values[::-1].clip(1) ** -0.5)


def _probed(landscape: Landscape, peak: Point, normal: _Normal) -> _Normal:
    """The same, moved and stretched to where the posterior really falls by two on each side."""

    def width_towards(direction: np.ndarray, width: float) -> float:
        for _ in range(2):
            drop = peak.height - landscape.at(peak.scores + 2 * width * direction).height
            factor = float(np.clip(np.sqrt(2 / max(drop, 1e-9)), 0.6, 2))
            width = min(width * factor, 1.2)
            if abs(factor - 1) < 0.2:
                break
        return width

    mean, widths = normal.mean, normal.widths.copy()
    for index in np.flatnonzero(normal.widths < 0.95)[:_PROBED_AXES]:
        axis = normal.axes[:, index]
        up, down = (width_towards(side * axis, widths[index]) for side in (1, -1))
        mean, widths[index] = mean + 0.7 * (up - down) * axis, (up + down) / 2
    return _Normal(mean, normal.axes, np.minimum(_WIDENING * widths, 1))


def _covering(landscape: Landscape, starts: np.ndarray) -> _Normal:
    """One normal law that reaches all the peaks that count."""
    normals: list[_Normal] = []
    log_masses = []
    peaks = [peak for peak, _ in landscape.peaks(starts, _STEPS)]
    for peak in peaks:
        if peak.height > peaks[0].height - 12 and not any(n.holds(peak.scores) for n in normals):
            normals.append(_probed(landscape, peak, _laplace(peak)))
            log_masses.append(peak.height + np.log(normals[-1].widths).sum())
    shares = special.softmax(log_masses)
    shares = np.where(shares > _LEAST_SHARE, shares + 0.1, 0)
    if np.count_nonzero(shares) == 1:
        return normals[shares.argmax()]
    mean = np.average([each.mean for each in normals], axis=0, weights=shares)
    seconds = [each.covariance + np.outer(each.mean - mean, each.mean - mean) for each in normals]
    squares, axes = np.linalg.eigh(np.average(seconds, axis=0, weights=shares))
    return _Normal(mean, axes, np.sqrt(squares))


def fit_whitening(model: Model, data: Data) -> tuple[Whitening, Model]:
    """That of a model with priors, in the precision of the data, and the model at its centre."""
    unknowns, dtype = Unknowns.of(model, data.x.shape[-1]), data.x.dtype
    count, random = unknowns.count, np.random.default_rng(0)
    some = take_rows(data, np.sort(random.permutation(len(data.x))[:_MOST_ROWS]))
    with in_float64(), serial_blas():
        landscape = Landscape(unknowns, jax.tree.map(lambda leaf: np.array(leaf, float), some))
        normal = _Normal(np.zeros(count), np.eye(count), np.ones(count))
        if len(data.x):
            others = random.normal(size=(_STARTS // 2 if len(data.x) <= _FEW_ROWS else 0, count))
            normal = _covering(landscape, np.vstack([np.zeros(count), others, -others]))
        typical = unknowns.model_at(landscape.prior_at(normal.mean)[1])
    arrays = (*normal, tail_order(unknowns, np.asarray(data.x), np.asarray(data.y)))
    return Whitening(unknowns, *(np.asarray(each, dtype) for each in arrays)), to_host(typical)
