"""Fitting a model's hyperparameters by maximising the evidence of the limit."""

import contextlib
import math
import types
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._numerics.random import random_source
from jaxtp._runtime.checks import as_count, as_data, as_key, as_noise_scale, as_parameter
from jaxtp._runtime.cores import serial_blas
from jaxtp._runtime.errors import FitWarning, JaxtpError, NumericalError, unknown
from jaxtp._runtime.precision import driver_precision
from jaxtp._runtime.progress import show_progress
from jaxtp._runtime.types import Inputs, Key, PerPoint, Targets
from jaxtp.model.model import Model, check_model, hyperparameters
from jaxtp.model.network import check_features
from jaxtp.process.process import condition, require_room
from jaxtp.process.runaway import Runaway, describe_runaway, find_runaway
from jaxtp.process.search import Minimum, Objective, minimise, noisier
from jaxtp.process.starts import MAGNIFICATIONS, try_finer_starts

FIT_ROWS = 2000
MAX_RESTARTS = 10_000
_PADDING = 64
_DISTRIBUTION = "distribution"  # A `ScaleMixture`'s parameters, which are always held.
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
        log_evidence: Its log evidence on all the rows.
        converged: Whether the gradient vanished there. If not, the evidence may have no
            maximum, as on noise-free data, or `max_steps` ran out.
        runaway: The parameters that no maximum holds, each with where it is heading: 0 or
            infinity. It is no part of the tuple, which unpacks into the other three.
    """

    model: Model
    log_evidence: float
    converged: bool
    runaway: Runaway = types.MappingProxyType({})


def _on_all_rows(
    objective: Objective, best: Minimum, x: Inputs, y: Targets, noise_scale: PerPoint
) -> Fit:
    """The fit, checked on all the rows. They may need more noise than the search did."""
    for attempt, theta in enumerate(noisier(objective, best.theta.astype(np.float64))):
        model = objective.model(theta)
        with contextlib.suppress(NumericalError):
            process = condition(model, x, y, noise_scale=noise_scale)
            return Fit(model, float(process.log_evidence), best.converged and attempt == 0)
    raise NumericalError(_SINGULAR)


def _spread_out(model: Model, fixed: set[str], features: int) -> tuple[Model, np.ndarray]:
    """The model with a value for each layer and feature to be fitted, and each entry's name."""
    own = hyperparameters(model.net, model.prior)
    values = {name: np.array(value, float) for name, value in own.items()}
    # The default, ("a",), must also suit a prior that has no a.
    for name in sorted(fixed - {"a", _DISTRIBUTION, *values}):
        raise unknown("parameter", name, values)
    sizes = {"weight_var": model.net.depth, "bias_var": model.net.depth, "input_scale": features}
    for name in sizes.keys() - fixed:
        values[name] = np.broadcast_to(values[name], sizes[name])
    leaves, names = [], []
    for path, leaf in jax.tree.leaves_with_path(model):
        name = path[1].name if path[1].name in values else _DISTRIBUTION
        leaves.append(values.get(name, np.array(leaf, float)))
        names += [name] * leaves[-1].size
    return jax.tree.unflatten(jax.tree.structure(model), leaves), np.array(names)


def _random(key: Key | None, stream: int) -> np.random.Generator:
    return random_source(jax.random.key(0) if key is None else as_key(key), stream)


def random_subset(key: Key | None, count: int, most: int) -> np.ndarray:
    """The indices of at most `most` of `count` rows, in order."""
    return np.sort(_random(key, 0).permutation(count)[:most])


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
    max_steps: int = 300,
    magnifications: Sequence[float] = MAGNIFICATIONS,
    dtype: DTypeLike | None = None,
    progress: bool = True,
) -> Fit:
    """Maximise the limit's evidence over the model's hyperparameters, by L-BFGS.

    Each layer gets its own variances and each feature or channel its own input scale. They are
    fitted through their logarithms, so one that starts at zero stays there. If it does not
    converge because parameters run away, it names them in a warning. The distribution of a
    `ScaleMixture` is held, and the readout's variances and the noise set the scale.

    Args:
        model: Where to start.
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
    runs = as_count(num_restarts, "num_restarts", 0, MAX_RESTARTS) + 1
    max_rows, max_steps = as_count(max_rows, "max_rows"), as_count(max_steps, "max_steps", 0)
    factors = as_parameter(magnifications, "magnifications", positive=True, vector=True).ravel()
    held = {fixed} if isinstance(fixed, str) else set(fixed)
    start, names = _spread_out(model, held, x.shape[-1])
    free = ~np.isin(names, [*held, _DISTRIBUTION])
    is_noise = names == model.prior.noise_field
    noise_scale = as_noise_scale(noise_scale, len(x))
    subset = random_subset(key, len(x), max_rows)
    random = _random(key, 1)

    with driver_precision(dtype) as dtype, show_progress("Fitting", progress) as report:
        require_room(len(x), dtype)
        x, y = x.astype(dtype), y.astype(dtype)
        # Padding lets tables of about the same length share one compilation.
        rows = np.resize(subset, len(subset) + -len(subset) % _PADDING)
        mask = np.arange(len(rows)) < len(subset)
        objective = Objective(start, free, is_noise, x[rows], y[rows], noise_scale[rows], mask)
        starts = [
            np.zeros(len(free), dtype),
            *random.normal(size=(runs, len(free)))[1:].astype(dtype),
        ]
        with serial_blas() if len(subset) <= FIT_ROWS else contextlib.nullcontext():
            minima = [minimise(objective, start, max_steps, report) for start in starts]
            best = min(minima, key=lambda minimum: minimum.loss)
            if not math.isfinite(best.loss):
                raise NumericalError(f"{_SINGULAR} {model.prior.failure() or ''}".strip())
            best = try_finer_starts(objective, names, best, factors.tolist(), max_steps, report)
            runaway = find_runaway(objective, best, names)
        fitted = objective.model(best.theta.astype(np.float64))
        # At huge variances the kernel itself loses digits, so its success may not repeat.
        largest = max(np.max(leaf) for leaf in jax.tree.leaves(fitted.net))
        if len(subset) < len(x) or largest > _HUGE_VARIANCE:
            result = _on_all_rows(objective, best, x, y, noise_scale)
        else:
            result = Fit(fitted, -best.loss * y.size, best.converged)
    result.runaway = runaway
    if runaway and not result.converged:
        warnings.warn(describe_runaway(runaway), FitWarning, stacklevel=2)
    return result
