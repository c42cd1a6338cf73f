"""The stand-in at one σ².

At the variational fixed point, each row's precision and slope are its likelihood's curvature and
slope, averaged over the stand-in's own posterior. The averages take first derivatives alone, by
Stein's identity, so a likelihood may have a kink.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.special import ndtri

from jaxtp._core.errors import NumericalError
from jaxtp._core.precision import to_host
from jaxtp._core.types import Inputs, PerPoint, Scalar, Targets
from jaxtp.limit.kernels.kernel import kernel
from jaxtp.model.model import Model, count_outputs, log_likelihoods
from jaxtp.nn.moments import relative_jitter
from jaxtp.nn.network import Sequential

_NODES = 64
_LANDMARKS = 2048
_MOST_ROUNDS = 40
_MOST_STEPS = 12
_MOST_HALVINGS = 40
_SETTLED = 0.03  # The change in the logarithms of the precisions at which the rounds end.


@functools.cache
def normal_nodes(outputs: int, count: int = _NODES) -> Float[np.ndarray, "nodes outputs"]:
    """Equally weighted points with the standard normal law's first three moments."""
    half = max(count // 2, outputs)
    sizes = ndtri(0.5 + (np.arange(half) + 0.5) / (2 * half))
    random = np.random.default_rng(0)
    signed = random.permuted(np.tile(sizes, (outputs, 1)), axis=1).T
    left, _, right = np.linalg.svd(signed * random.choice([-1, 1], signed.shape), False)
    nodes = math.sqrt(half) * left @ right
    return np.vstack([nodes, -nodes])


class Rows(NamedTuple):
    """The targets, with the model that they are seen through."""

    model: Model
    y: Targets
    noise_scale: PerPoint | None


class _Averages(NamedTuple):
    """Of the log likelihood under independent normal f: its sum, and each row's derivatives."""

    total: Scalar
    slope: Targets
    curvature: PerPoint


@jax.jit
def _averages(rows: Rows, sigma2: Scalar, mean: Targets, std: PerPoint) -> _Averages:
    def total(f: Targets) -> Scalar:
        return log_likelihoods(rows.model, rows.y, f, sigma2, rows.noise_scale).sum()

    nodes = normal_nodes(mean.shape[1])[:, None]
    totals, slopes = jax.vmap(jax.value_and_grad(total))(mean + std[:, None] * nodes)
    seen = mean.shape[1] - rows.model.likelihood._unseen_outputs
    curvature = -jnp.mean(slopes * nodes, axis=0).sum(axis=1) / (seen * std)
    return _Averages(totals.mean(), slopes.mean(axis=0), curvature)


def features_of(net: Sequential, x: Inputs) -> Float[np.ndarray, "rows features"]:
    """H with H Hᵀ near the kernel. With many rows, it spans that of some of them."""
    chosen = np.random.default_rng(0).permutation(len(x))[:_LANDMARKS]
    cross = np.asarray(kernel(net, x, x[chosen]))
    values, vectors = np.linalg.eigh(cross[chosen])
    kept = values > 1e-11 * values[-1]
    return cross @ (vectors[:, kept] / np.sqrt(values[kept]))


class Sites(NamedTuple):
    """A stand-in's part for each row, as in `StandIn`."""

    precision: np.ndarray
    slope: np.ndarray

    @property
    def targets(self) -> np.ndarray:
        """Those that say the same under Gaussian noise of this precision."""
        return self.slope / self.precision[:, None]


class Fit(NamedTuple):
    """The stand-in at one σ², and the lower bound that it gives on the log evidence."""

    sites: Sites
    bound: float


class Fitter:
    """Fits at one σ² after another, each of which starts where the last ended."""

    def __init__(self, rows: Rows, features: np.ndarray, jitter: float) -> None:
        self.rows, self._features, self._jitter = rows, features, jitter
        outputs = count_outputs(rows.model, rows.y)
        self._seen = outputs - rows.model.likelihood._unseen_outputs
        self._mean = np.zeros((features.shape[1], outputs))  # Of σ times the coefficients.
        self._precision = np.ones(len(features))

    def start_near(self, sites: Sites, sigma2: float) -> None:
        """Start from the stand-in of a like model."""
        self._precision = sites.precision
        self._mean = np.linalg.solve(self._matrix(sigma2), self._features.T @ sites.slope)

    def marginals(self, sites: Sites, sigma2: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of f at each row, under a stand-in. It starts from there."""
        self.start_near(sites, sigma2)
        root = scipy.linalg.solve_triangular(
            np.linalg.cholesky(self._matrix(sigma2)), self._features.T, lower=True
        )
        return self._features @ self._mean, np.sum(root**2, axis=0) + 1e-12 * sigma2

    def _matrix(self, sigma2: float) -> np.ndarray:
        """The precision of σ times the coefficients."""
        weighted = np.sqrt(self._precision)[:, None] * self._features
        return weighted.T @ weighted + np.eye(weighted.shape[1]) / sigma2

    def _ascend(self, sigma2: float, root: np.ndarray, std: np.ndarray) -> tuple[float, _Averages]:
        """Move the mean uphill, by steps like Newton's. It gives the height, and the averages."""

        def at(mean: np.ndarray) -> tuple[float, _Averages]:
            found = to_host(_averages(self.rows, np.array(sigma2), self._features @ mean, std))
            return float(found.total) - np.sum(mean**2) / (2 * sigma2), found

        height, averages = at(self._mean)
        for _ in range(_MOST_STEPS):
            gradient = self._features.T @ averages.slope - self._mean / sigma2
            step = root.T @ (root @ gradient)
            if not np.sum(step * gradient) > 1e-2:
                break
            for _ in range(_MOST_HALVINGS):
                new_height, new_averages = at(self._mean + step)
                if new_height > height + np.sum(step * gradient) / 4:
                    self._mean, height, averages = self._mean + step, new_height, new_averages
                    break
                step = step / 2
        return height, averages

    def _floor(self, sigma2: float, curvature: PerPoint) -> float:
        """A precision so small that it changes little, and yet outweighs the jitter."""
        negligible = 0.01 / (sigma2 * np.sum(self._features**2) + 1e-30)
        return max(min(negligible, 1.0), 1e3 * self._jitter * float(curvature.clip(0).mean()))

    def fit(self, sigma2: float) -> Fit:
        """That at this σ²."""
        features, size = self._features, self._features.shape[1]
        for _ in range(_MOST_ROUNDS):
            lower = np.linalg.cholesky(self._matrix(sigma2))
            root, _ = scipy.linalg.lapack.dtrtri(lower, lower=True)
            variances = np.sum((features @ root.T) ** 2, axis=1) + 1e-12 * sigma2
            height, averages = self._ascend(sigma2, root, np.sqrt(variances))
            if not (np.isfinite(height) and np.isfinite(np.sum(averages.curvature))):
                raise NumericalError(
                    f"The log_prob of {self.rows.model.likelihood!r}, or its derivative, is NaN "
                    "or infinite at some f. It must be finite for every real f."
                )
            wanted = np.maximum(averages.curvature, self._floor(sigma2, averages.curvature))
            # A change matters as far as it would change the variance of that row's f.
            change = np.abs(wanted - self._precision) * variances
            if change.max() < _SETTLED:
                break
            self._precision = np.sqrt(wanted * self._precision)
        log_det = 2 * np.log(np.diag(lower)).sum() + size * math.log(sigma2)
        divergence = np.sum(root**2) / sigma2 - size + log_det
        slope = averages.slope + self._precision[:, None] * (features @ self._mean)
        return Fit(Sites(self._precision, slope), height - self._seen * divergence / 2)


def fit_sites(model: Model, x: Inputs, y: Targets, near: Sites | None) -> Fit:
    """The stand-in of a model with a fixed σ², in float64. It may start `near` another's."""
    fitter = Fitter(Rows(model, y, None), features_of(model.net, x), relative_jitter(x.dtype))
    if near is not None:
        fitter.start_near(near, float(model.prior.mean))
    return fitter.fit(float(model.prior.mean))
