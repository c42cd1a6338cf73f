"""Rows at which the posterior has mass far from its stand-in.

A likelihood that is not log-concave may explain a row as signal or as an outlier, with a valley
between. No diagnostic sees a mode that no draw visits. But the stand-in's other rows give f a
normal law at that row, and its product with the row's own likelihood is an integral on a line.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxtp._core.types import Array, Scalar, Targets
from jaxtp.limit.stand_ins.variational import Fit, Fitter, Rows, Sites
from jaxtp.model.conditioning.stand_in import Doubts
from jaxtp.model.conditioning.whitened import LEAST_SHRINKAGE
from jaxtp.model.model import log_likelihoods

PerValue = Float[np.ndarray, "rows outputs"]

_NODES = 200  # Of each of three grids.
_SPAN = 10.0  # In standard deviations given the other rows.
_REACH = 4.0  # In those of the widest proposals.
_MOST_MISSED = 0.02  # Of a row's standard deviation: about the error of 2,500 draws.
_MOST_MOVES = 4


class _Tilted(NamedTuple):
    """Each value's law given the other rows' stand-in and its own likelihood, on a grid."""

    f: Float[np.ndarray, "nodes rows outputs"]
    masses: Float[np.ndarray, "nodes rows outputs"]
    is_far: np.ndarray
    missed: Float[np.ndarray, " rows"]  # The W₁ that the far mass makes, in standard deviations.
    others_precision: Float[np.ndarray, " rows"]
    others_slope: PerValue

    def sites_for(self, masses: np.ndarray, old: Sites, rows: np.ndarray) -> Sites:
        """The stand-in, changed at these rows to give f the mean and variance of some masses."""
        weights = masses / (masses.sum(axis=0) + 1e-300)
        mean = np.sum(weights * self.f, axis=0)
        variance = np.sum(weights * (self.f - mean) ** 2, axis=0).max(axis=1) + 1e-300
        least = np.minimum(old.precision, 1e-2 * self.others_precision)
        precision = np.maximum(1 / variance - self.others_precision, least)
        slope = (precision + self.others_precision)[:, None] * mean - self.others_slope
        return Sites(
            np.where(rows, precision, old.precision), np.where(rows[:, None], slope, old.slope)
        )


@jax.jit
def _log_likelihoods(rows: Rows, sigma2: Scalar, mean: Targets, grid: Array) -> Array:
    """At each node of each output, with the other outputs at their means."""

    def at(node: Targets, output: Array) -> Array:
        f = jax.numpy.where(np.arange(mean.shape[1]) == output, node, mean)
        return log_likelihoods(rows.model, rows.y, f, sigma2, rows.noise_scale)

    return jax.vmap(jax.vmap(at, (None, 0), 1), (0, None))(grid, np.arange(mean.shape[1]))


def _tilted(fitter: Fitter, sites: Sites, sigma2: float) -> _Tilted:
    mean, variance = fitter.marginals(sites, sigma2)
    precision = np.maximum(1 / variance - sites.precision, 1e-12 / variance)
    slope = mean / variance[:, None] - sites.slope
    centre, std = slope / precision[:, None], 1 / np.sqrt(precision)[:, None]
    even = _SPAN * std * np.linspace(-1, 1, _NODES)[:, None, None]
    near = _SPAN * std * np.sinh(np.linspace(-12, 12, _NODES))[:, None, None] / np.sinh(12)
    f = np.sort(np.concatenate([centre + even, mean + near, fitter.rows.y + near]), axis=0)
    logs = np.asarray(_log_likelihoods(fitter.rows, np.array(sigma2), mean, f))
    logs = np.nan_to_num(logs, nan=-np.inf) - ((f - centre) / std) ** 2 / 2
    masses = special.softmax(logs + np.log(np.gradient(f, axis=0) + 1e-300), axis=0)
    widest = 1 / np.sqrt(precision + LEAST_SHRINKAGE * sites.precision)[:, None]
    is_far = np.abs(f - mean) > _REACH * widest
    missed = np.sum(masses * is_far * np.abs(f - mean), axis=0).max(axis=1) / np.sqrt(variance)
    return _Tilted(f, masses, is_far, missed, precision, slope)


def best_mode(fitter: Fitter, sigma2: float) -> Fit:
    """The stand-in with the highest bound, of several starts. The fitter is left there."""

    def from_sites(sites: Sites) -> Fit:
        fitter.start_near(sites, sigma2)
        return fitter.fit(sigma2)

    best, (model, y, noise_scale) = fitter.fit(sigma2), fitter.rows
    if model.likelihood._needs_noise:  # Where every row is signal.
        noise = (
            sigma2
            * model.prior.noise_ratio
            * (np.ones(len(y)) if noise_scale is None else noise_scale)
        )
        fitted = from_sites(Sites(np.asarray(1 / noise), np.asarray(y / noise[:, None])))
        best = max(best, fitted, key=lambda each: each.bound)
    for _ in range(_MOST_MOVES):
        tilted = _tilted(fitter, best.sites, sigma2)
        far = tilted.masses * tilted.is_far
        if not (rows := far.sum(axis=0).min(axis=1) > 0.5).any():
            break
        moved = from_sites(tilted.sites_for(far, best.sites, rows))
        if moved.bound <= best.bound + 0.01:
            break
        best = moved
    fitter.start_near(best.sites, sigma2)
    return best


def covering(fitter: Fitter, sites: Sites, sigma2: float) -> tuple[Sites, Doubts]:
    """The stand-in, widened at the rows where that brings their far mass within reach."""
    tilted = _tilted(fitter, sites, sigma2)
    if not (rows := tilted.missed > _MOST_MISSED).any():
        return sites, Doubts()
    wider = tilted.sites_for(tilted.masses, sites, rows)
    row = np.array(tilted.missed.argmax(), float)
    if _tilted(fitter, wider, sigma2).missed.max() > _MOST_MISSED:
        return sites, Doubts(row, np.array(False))
    return wider, Doubts(row, np.array(True))
