"""A model's whole stand-in: its rows' part, its map of σ², and any doubts about it."""

import functools
import math

import jax
import numpy as np

from jaxtp._core.precision import cast, in_float64, to_host
from jaxtp._core.types import Inputs, PerPoint, Scalar, Targets
from jaxtp.limit.stand_ins.modes import best_mode, covering
from jaxtp.limit.stand_ins.variational import Fitter, Rows, features_of
from jaxtp.model.conditioning.stand_in import StandIn, VarianceMap
from jaxtp.model.likelihoods.counts import Poisson
from jaxtp.model.likelihoods.labels import Bernoulli, Categorical
from jaxtp.model.model import Model, count_outputs
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.nn.moments import relative_jitter

_LOG_CONCAVE = (Bernoulli, Categorical, Poisson)
_FAR = 3.0  # In widths of the posterior of σ².
_WIDENING = 1.15  # Of the posterior of σ². A proposal that is too narrow costs more.


@jax.jit
def _on_line(prior: ScalePrior, place: Scalar) -> tuple[Scalar, Scalar]:
    return prior.on_line(place)


def _with_powers(variance: VarianceMap, prior: ScalePrior, fitter: Fitter) -> VarianceMap:
    """From the stand-in at a large σ², where one that stood still would be far too narrow."""

    def logs(place: Scalar) -> np.ndarray:
        log_sigma2 = float(_on_line(prior, place)[0])
        precision, slope = fitter.fit(math.exp(log_sigma2)).sites
        return np.array([log_sigma2, *np.log([precision.sum(), np.abs(slope).sum() + 1e-30])])

    step, *changes = logs(variance.centre + _FAR * variance.width) - logs(variance.centre)
    precision, slope = np.clip(np.divide(changes, step + 1e-6), -1, 0)
    return variance._replace(precision_power=np.array(precision), slope_power=np.array(slope))


def _variance_map(prior: ScalePrior, fitter: Fitter | None) -> VarianceMap:
    """The mode and the width of σ²'s posterior, as the evidence's bound gives it."""

    @functools.cache
    def log_posterior(place: float) -> float:
        log_sigma2, log_density = map(float, _on_line(prior, np.array(place)))
        if fitter is None or not math.isfinite(log_density):
            return log_density
        return log_density + fitter.fit(math.exp(log_sigma2)).bound

    # Climb in steps that grow, and then in steps that shrink until they span the peak's width.
    centre, step = 0.0, 1.0
    for _ in range(64):
        below, here, above = (log_posterior(centre + side * step) for side in (-1, 0, 1))
        if max(below, above) > here and abs(centre) < 60:
            centre += math.copysign(step, above - below)
        elif (drop := 2 * here - below - above) > 4:
            step /= 2
        else:
            centre += step * float(np.clip((above - below) / (2 * drop + 1e-12), -1, 1))
            break
    width = min(_WIDENING * step / math.sqrt(max(2 * here - below - above, 1e-12)), 4.0)
    found = VarianceMap(np.array(centre), np.array(width))
    return found if fitter is None else _with_powers(found, prior, fitter)


def _sigma2_at(prior: ScalePrior, place: Scalar) -> float:
    return math.exp(_on_line(prior, place)[0])


def _fitted(rows: Rows, x: Inputs) -> StandIn:
    prior, fitter = rows.model.prior, None
    has_modes = type(rows.model.likelihood) not in _LOG_CONCAVE
    has_modes = has_modes and count_outputs(rows.model, rows.y) == rows.y.shape[1]
    if len(x):
        fitter = Fitter(
            rows, features_of(rows.model.net, x.astype(float)), relative_jitter(x.dtype)
        )
    if isinstance(prior, Fixed):
        variance, sigma2 = None, float(prior.variance)
    else:
        if fitter is not None and has_modes:
            best_mode(fitter, _sigma2_at(prior, np.zeros(())))
        variance = _variance_map(prior, fitter)
        sigma2 = _sigma2_at(prior, variance.centre)
    if fitter is None:
        slope = np.zeros((0, count_outputs(rows.model, rows.y)))
        return StandIn(np.zeros(0), slope, np.array(sigma2), variance)
    if not has_modes:
        return StandIn(*fitter.fit(sigma2).sites, np.array(sigma2), variance)
    sites, doubts = covering(fitter, best_mode(fitter, sigma2).sites, sigma2)
    return StandIn(*sites, np.array(sigma2), variance, doubts)


def fit_stand_in(model: Model, x: Inputs, y: Targets, noise_scale: PerPoint | None) -> StandIn:
    """That of a model on these rows, in the precision of `x`."""
    with in_float64():
        found = _fitted(to_host(cast(Rows(model, y, noise_scale), np.dtype(np.float64))), x)
    return jax.tree.map(lambda leaf: np.asarray(leaf, x.dtype), found)
