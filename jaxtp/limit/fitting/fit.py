"""Fitting a model's hyperparameters by the evidence of the limit."""

import contextlib
import math
import types
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import as_count, as_data, as_key, as_noise_scale, as_parameter
from jaxtp._core.cores import serial_blas
from jaxtp._core.errors import FitWarning, JaxtpError, NumericalError
from jaxtp._core.precision import driver_precision, fresh
from jaxtp._core.progress import Report, show_progress
from jaxtp._core.types import Inputs, Key, PerPoint, Targets
from jaxtp._distributions.uncertain import priors_of
from jaxtp._numerics.random import random_source
from jaxtp.limit.fitting.copies import originals
from jaxtp.limit.fitting.evidence import Theta, loss_and_gradient
from jaxtp.limit.fitting.occam import Peak, best_of, climb
from jaxtp.limit.fitting.parameters import objective_of, other_units
from jaxtp.limit.fitting.probable import Data
from jaxtp.limit.fitting.runaway import Runaway, describe_runaway, find_runaway
from jaxtp.limit.fitting.search import Objective, noisier
from jaxtp.limit.fitting.starts import MAGNIFICATIONS, try_finer_starts
from jaxtp.limit.fitting.with_priors import most_probable
from jaxtp.limit.process import condition, require_room
from jaxtp.model.likelihoods.base import check_targets
from jaxtp.model.model import Model, as_row_noise, check_model, has_gaussian_noise
from jaxtp.nn.network import check_features

FIT_ROWS = 2000
MAX_RESTARTS = 10_000
MAX_STEPS = 300
_HUGE_VARIANCE = 1e5
_SINGULAR = "The kernel plus the noise is singular. Give a larger noise, and standardise x and y."


class _Fitted(NamedTuple):
    model: Model
    log_evidence: float
    converged: bool


class Fit(_Fitted):
    """The result of `fit`.

    Attributes:
        model: The best model found.
        log_evidence: Its log evidence on all the rows. Under a likelihood that is not Gaussian,
            a lower bound on that, given the most probable σ².
        converged: Whether the gradient vanished there. If not, there may be no maximum, as on
            noise-free data, or `max_steps` ran out.
        runaway: The parameters that no maximum holds, each with where it is heading: 0 or
            infinity. It is no part of the tuple, which unpacks into the other three.
    """

    model: Model
    log_evidence: float
    converged: bool
    runaway: Runaway = types.MappingProxyType({})


def _random(key: Key | None, stream: int) -> np.random.Generator:
    return random_source(jax.random.key(0) if key is None else as_key(key), stream)


def random_subset(key: Key | None, count: int, most: int) -> np.ndarray:
    """The indices of at most `most` of `count` rows, in random order."""
    return _random(key, 0).permutation(count)[:most]


def averaging_random(key: Key | None) -> np.random.Generator:
    """The source of the draws that predictions average over."""
    return _random(key, 2)


def restarts(objective: Objective, key: Key | None, num_restarts: int) -> list[Theta]:
    """Random starts about the hyperprior's centre."""
    centre = objective.hyperprior.centre
    count = as_count(num_restarts, "num_restarts", 0, MAX_RESTARTS)
    steps = _random(key, 1).normal(size=(count, len(centre))) * objective.evidence.free
    return list(centre + steps.astype(centre.dtype))


def highest_peak(
    objective: Objective,
    starts: Sequence[Theta],
    magnifications: Sequence[float],
    max_steps: int,
    report: Report,
) -> Peak:
    """The best that is reached from these starts, from other units and from finer starts."""
    with serial_blas() if objective.evidence.mask.sum() <= FIT_ROWS else contextlib.nullcontext():
        peaks = [climb(objective, start, max_steps, report) for start in starts]
        for other in other_units(objective):
            peaks.append(climb(other, other.hyperprior.centre, max_steps, report))
        best = best_of(*peaks)
        if not math.isfinite(best.minimum.loss):
            cause = objective.evidence.start.prior.failure() or ""
            raise NumericalError(f"{_SINGULAR} {cause}".strip())
        return try_finer_starts(best, magnifications, max_steps, report)


def _on_all_rows(peak: Peak, x: Inputs, y: Targets, noise_scale: PerPoint) -> Fit:
    """The fit, checked on all the rows. They may need more noise than the search did."""
    evidence, best = peak.objective.evidence, peak.minimum
    model = evidence.model(best.theta.astype(np.float64))
    # At huge variances the kernel itself loses digits, so its success may not repeat.
    largest = max(np.max(leaf) for leaf in jax.tree.leaves(model.net))
    if evidence.mask.sum() == len(x) and largest <= _HUGE_VARIANCE:
        loss, _ = loss_and_gradient(evidence, best.theta)
        return Fit(model, -loss * y.size, best.converged)
    for attempt, theta in enumerate(noisier(peak.objective, best.theta.astype(np.float64))):
        model = evidence.model(theta)
        with contextlib.suppress(NumericalError):
            process = condition(model, x, y, noise_scale=noise_scale)
            return Fit(model, float(process.log_evidence), best.converged and attempt == 0)
    raise NumericalError(_SINGULAR)


def fit_at(peak: Peak, x: Inputs, y: Targets, noise_scale: PerPoint) -> Fit:
    """The fit of all the rows at this peak, with a warning if its parameters run away."""
    result = _on_all_rows(peak, x, y, noise_scale)
    result.runaway = find_runaway(peak.objective, peak.minimum)
    if result.runaway and not result.converged:
        warnings.warn(describe_runaway(result.runaway), FitWarning, stacklevel=3)
    return result


def fit(
    model: Model,
    x: ArrayLike,
    y: ArrayLike,
    *,
    fixed: Iterable[str] = ("a",),
    key: Key | None = None,
    num_restarts: int = 0,
    noise_scale: ArrayLike | None = None,
    max_rows: int = FIT_ROWS,
    max_steps: int = MAX_STEPS,
    magnifications: Sequence[float] = MAGNIFICATIONS,
    dtype: DTypeLike | None = None,
    progress: bool = True,
) -> Fit:
    """Find the model's most probable hyperparameters, by the limit's evidence.

    Each layer gets its own variances and each feature or channel its own input scale. A weak
    prior holds their logarithms near the start, so one that starts at zero stays there. It also
    holds the features' scales together, as tightly as the evidence prefers. A copy of a row
    counts once, and a constant feature gets no weight. If the fit does not converge because
    parameters run away, it names them in a warning. The distribution of a `ScaleMixture` is
    held, and the readout's variances and the noise set the scale.

    If any fields have priors, only those move, to the peak of the posterior of their logarithms.
    With them, or under a likelihood that is not Gaussian, every row counts, and the search is in
    float64.

    Args:
        model: Where to start, and the centre of the hyperparameters' prior.
        x: Inputs, best standardised.
        y: Targets, best standardised.
        fixed: Names of the arguments of `MLP` and of the prior to hold fixed. `a` is held by
            default because one data set says little about it.
        key: Chooses the restarts and the subset. By default `jax.random.key(0)`.
        num_restarts: Further runs from random starts; the best result is kept.
        noise_scale: Multiplies each row's noise variance.
        max_rows: With more rows than this, fit on a random subset of this size.
        max_steps: The most L-BFGS steps in each run.
        magnifications: Also try the start with its inputs magnified by these factors, so that
            fine structure is not taken for noise.
        dtype: `float64`, or `float32`.
        progress: Whether to show progress.

    Example:
        ```python
        best = jaxtp.fit(model, x, y, fixed=("a", "noise_ratio"))
        limit = jaxtp.condition(best.model, x, y)
        ```
    """
    check_model(model)
    x, y, _, _ = as_data(x, y)
    check_features(model.net, x)
    if not len(x):
        raise JaxtpError("x and y have no rows to fit.")
    max_rows, max_steps = as_count(max_rows, "max_rows"), as_count(max_steps, "max_steps", 0)
    factors = as_parameter(magnifications, "magnifications", positive=True, vector=True).ravel()
    held = {fixed} if isinstance(fixed, str) else set(fixed)
    if priors_of(model) or not has_gaussian_noise(model):
        check_targets(model.likelihood, y)
        data = Data(x, y, as_row_noise(model, noise_scale, len(x)))
        count = as_count(num_restarts, "num_restarts", 0, MAX_RESTARTS)
        with driver_precision("float64") as dtype, show_progress("Fitting", progress):
            require_room(len(x), dtype)
            data = jax.tree.map(lambda leaf: np.array(leaf, dtype), data)
            rows = np.sort(random_subset(key, len(x), max_rows))
            random = _random(key, 1)
            return Fit(*most_probable(fresh(model), data, rows, held, random, count, max_steps))

    noise_scale = as_noise_scale(noise_scale, len(x))
    with driver_precision(dtype) as dtype, show_progress("Fitting", progress) as report:
        require_room(len(x), dtype)
        distinct = np.unique(originals(np.asarray(x), np.asarray(y)))
        rows = distinct[random_subset(key, len(distinct), max_rows)]
        x, y = x.astype(dtype), y.astype(dtype)
        objective = objective_of(model, held, x[rows], y[rows], noise_scale[rows])
        starts = [objective.hyperprior.centre, *restarts(objective, key, num_restarts)]
        peak = highest_peak(objective, starts, factors.tolist(), max_steps, report)
        return fit_at(peak, x, y, noise_scale)
