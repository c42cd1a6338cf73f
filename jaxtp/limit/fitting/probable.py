"""The peaks of the limit's posterior over a model's unknowns.

With no closed form, the evidence is replaced by the stand-in's bound on it. That has the gradient
of the stand-in's own Gaussian evidence, plus that of the likelihood's mean under the stand-in. So
rounds alternate: fit the stand-in, and climb that sum.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxtp._core.errors import NumericalError
from jaxtp._core.precision import to_host
from jaxtp._core.types import Inputs, PerPoint, Scalar, Targets
from jaxtp.limit.kernels.kernel import kernel
from jaxtp.limit.stand_ins.variational import Fitter, Rows, Sites, features_of, normal_nodes
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.model.conditioning.stand_in import seen_targets
from jaxtp.model.model import has_gaussian_noise, log_likelihoods
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.model.unknowns.unknowns import Scores, Unknowns, Values
from jaxtp.nn.moments import Gram, relative_jitter

Slope = Callable[[np.ndarray], tuple[float, np.ndarray]]  # A height, and its gradient.

_MOST_ROUNDS = 24
_LEAST_GAIN = 0.01
_REACH = 2.0  # Of a round in each score, since the stand-in holds only nearby.
_FAILED = -1e30


class Data(NamedTuple):
    """The training rows."""

    x: Inputs
    y: Targets
    noise_scale: PerPoint | None


class _Nearby(NamedTuple):
    """A stand-in, with the mean and the standard deviation that it gives to f."""

    sites: Sites
    mean: Targets
    std: PerPoint


def _log_prior(unknowns: Unknowns, scores: Scores, of_logs: bool) -> tuple[Scalar, Values]:
    found, change = jax.jvp(unknowns.at, (scores,), (jnp.ones_like(scores),))
    log_slopes = jnp.log(change.log_values + 1e-300) if of_logs else 0
    return jnp.sum(found.log_densities - log_slopes), found.values


_compiled_log_prior = jax.jit(_log_prior, static_argnames="of_logs")


@functools.partial(jax.jit, static_argnames="of_logs")
@jax.value_and_grad
def _height(
    scores: Scores, unknowns: Unknowns, data: Data, nearby: _Nearby | None, of_logs: bool
) -> Scalar:
    total, values = _log_prior(unknowns, scores, of_logs)
    model = unknowns.model_at(values)
    if nearby is None:
        observations = ClosedForm(
            model.prior, data.y, data.noise_scale, model.likelihood.temperature
        )
    else:
        sigma2, (precision, slope) = model.prior.scale, nearby.sites
        targets = seen_targets(model.likelihood, precision, slope)
        observations = ClosedForm(Fixed(sigma2, 1.0), targets, 1 / precision)
        f = nearby.mean + nearby.std[:, None] * normal_nodes(nearby.mean.shape[1])[:, None]
        rows = jax.vmap(lambda f: log_likelihoods(model, data.y, f, sigma2, data.noise_scale))(f)
        total += rows.mean(axis=0).sum()
    matrix = kernel(model.net, data.x)
    return total + observations.on_kernel(Gram(matrix, jnp.diag(matrix)), False).log_weight(())


class Point(NamedTuple):
    """Scores, the log posterior there, and a function with the same gradient."""

    scores: np.ndarray
    height: float
    slope: Slope


class Landscape:
    """The log posterior of the scores, or if `of_logs` that of the values' logarithms."""

    def __init__(self, unknowns: Unknowns, data: Data, of_logs: bool = False) -> None:
        self._unknowns, self._data, self._of_logs = unknowns, data, of_logs
        self.is_exact = has_gaussian_noise(unknowns.model)
        self._sites: Sites | None = None

    def _slope(self, nearby: _Nearby | None, scores: np.ndarray) -> tuple[float, np.ndarray]:
        found = _height(scores, self._unknowns, self._data, nearby, of_logs=self._of_logs)
        height, gradient = to_host(found)
        if not (np.isfinite(height) and np.isfinite(gradient).all()):
            return _FAILED, np.zeros_like(scores)
        return float(height), gradient

    def prior_at(self, scores: np.ndarray) -> tuple[float, Values]:
        """The prior's part of the height, and the values."""
        log_prior, values = to_host(_compiled_log_prior(self._unknowns, scores, self._of_logs))
        return float(log_prior), values

    def at(self, scores: np.ndarray) -> Point:
        """The point of these scores. Where the kernel fails, it is very low."""
        if self.is_exact:
            slope = functools.partial(self._slope, None)
            return Point(scores, slope(scores)[0], slope)
        log_prior, values = self.prior_at(scores)
        model, (x, y, noise_scale) = self._unknowns.model_at(values), self._data
        sigma2 = float(model.prior.scale)
        try:
            features = features_of(model.net, x)
            fitter = Fitter(Rows(model, y, noise_scale), features, relative_jitter(x.dtype))
            if self._sites is not None:
                fitter.start_near(self._sites, sigma2)
            sites, bound = fitter.fit(sigma2)
            mean, variance = fitter.marginals(sites, sigma2)
        except (NumericalError, np.linalg.LinAlgError):
            return Point(scores, _FAILED, lambda scores: (_FAILED, np.zeros_like(scores)))
        self._sites, nearby = sites, _Nearby(sites, mean, np.sqrt(variance))
        return Point(scores, log_prior + bound, functools.partial(self._slope, nearby))

    def _uphill(self, point: Point, steps: int) -> np.ndarray:
        def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
            height, gradient = point.slope(scores)
            # A failure must look no worse than a steep rise, or the line search gives up.
            return min(start - height, 1e3 + abs(start)), -gradient

        start, _ = point.slope(point.scores)
        reach = math.inf if self.is_exact else _REACH
        bounds = scipy.optimize.Bounds(point.scores - reach, point.scores + reach)
        options = {"maxiter": steps, "gtol": 1e-4, "ftol": 1e-10 if self.is_exact else 1e-3}
        return scipy.optimize.minimize(
            loss, point.scores, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x

    def climb(self, start: np.ndarray, steps: int) -> tuple[Point, bool]:
        """The peak that is reached from there in about so many steps, and whether it was."""
        best = self.at(start)
        if self.is_exact:
            best = self.at(self._uphill(best, steps)) if steps else best
            gradient = best.slope(best.scores)[1]
            return best, bool(np.abs(gradient).max() < 1e-3 * self._data.y.size)
        for _ in range(min(_MOST_ROUNDS, steps)):
            step = self._uphill(best, 8) - best.scores
            moved = self.at(best.scores + step)
            if moved.height < best.height:
                moved = self.at(best.scores + step / 4)
            gain = moved.height - best.height
            best = max(best, moved, key=lambda each: each.height)
            if gain < _LEAST_GAIN:
                return best, True
        return best, False

    def peaks(self, starts: np.ndarray, steps: int) -> list[tuple[Point, bool]]:
        """What `climb` gives from each start, with the highest first."""
        found = [self.climb(start, steps) for start in starts]
        if not (sound := [each for each in found if each[0].height > _FAILED]):
            raise NumericalError(
                "The limit's evidence is not finite at the priors' typical values: the kernel "
                "overflows, or the noise is too small beside it. Standardise x and y, or give "
                "priors that suit their units."
            )
        return sorted(sound, key=lambda each: -each[0].height)
