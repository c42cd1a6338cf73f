"""Fitting a model's hyperparameters by maximising the evidence of the limit."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.cores import serial_blas
from jaxtp._runtime.errors import JaxtpError, NumericalError, unknown
from jaxtp._runtime.precision import Array, driver_precision
from jaxtp._runtime.progress import Report, show_progress
from jaxtp._runtime.random import random_source
from jaxtp.model.checks import as_count, as_data, as_key, as_noise_scale
from jaxtp.model.model import Model, check_model, hyperparameters
from jaxtp.model.network import check_features
from jaxtp.process.process import condition, is_safely_ok, require_room

FIT_ROWS = 2000
_PADDING, _HUGE = 64, 1e5
_MAX_HALVINGS, _MEMORY, _MAX_STEP = 20, 30, 2.0
# Converged: no logarithm of a parameter changes the log evidence by more than this, per value.
_TOLERANCE = 2e-4
_SINGULAR = "The kernel plus the noise is singular. Give a larger noise, and standardise x and y."


class Fit(NamedTuple):
    """The result of `fit`.

    Attributes:
        model: The best model found.
        log_evidence: Its log evidence on all the rows.
        converged: Whether the gradient vanished there. If not, the evidence may have no
            maximum, as on noise-free data, or `max_steps` ran out.
    """

    model: Model
    log_evidence: float
    converged: bool


class _Objective(NamedTuple):
    """The free entries of `start` are multiplied by exp(θ), which keeps them positive."""

    start: Model
    free: Array
    x: Array
    y: Array
    noise_scale: Array
    mask: Array

    @property
    def num_values(self) -> Array:
        """The number of values that count."""
        return self.mask.sum() * self.y.shape[1]

    def model(self, theta: Array) -> Model:
        leaves, structure = jax.tree.flatten(self.start)
        exp = jnp.exp if isinstance(theta, jax.Array) else np.exp
        factors, ends = exp(theta * self.free), np.cumsum([leaf.size for leaf in leaves])
        return jax.tree.unflatten(
            structure,
            [
                (leaf * factors[end - leaf.size : end].reshape(leaf.shape))[...]
                for leaf, end in zip(leaves, ends, strict=True)
            ],
        )


@jax.jit
@jax.value_and_grad
def _loss(theta: Array, objective: _Objective) -> Array:
    model = objective.model(theta)
    x, y, noise_scale, mask = objective[2:]
    process = condition(model, x, y, mask=mask, noise_scale=noise_scale)
    return jnp.where(is_safely_ok(process), -process.log_evidence / objective.num_values, jnp.inf)


@functools.cache
def _lbfgs() -> tuple[Any, Any]:
    import optax

    optimiser = optax.scale_by_lbfgs(memory_size=_MEMORY)
    return optimiser.init, jax.jit(optimiser.update)


def _noisier(objective: _Objective, theta: np.ndarray) -> Iterator[np.ndarray]:
    """θ, and then θ with ever more noise, if the noise (its last entry) is free."""
    for power in range(_MAX_HALVINGS if objective.free[-1] else 1):
        yield np.append(theta[:-1], theta[-1] + power * math.log(10)).astype(theta.dtype)


def _on_all_rows(objective: _Objective, theta: np.ndarray, converged: bool, *rows: Array) -> Fit:
    """The fit, checked on all the rows. They may need more noise than the search did."""
    for attempt, each in enumerate(_noisier(objective, theta)):
        model = objective.model(each)
        with contextlib.suppress(NumericalError):
            process = condition(model, rows[0], rows[1], noise_scale=rows[2])
            return Fit(model, float(process.log_evidence), converged and not attempt)
    raise NumericalError(_SINGULAR)


def _minimise(
    objective: _Objective, start: np.ndarray, max_steps: int, report: Report
) -> tuple[float, np.ndarray, bool]:
    """L-BFGS directions with a line search on the host, which backs out of failed Choleskys."""

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = jax.device_get(_loss(theta, objective))
        return (float(loss) if np.isfinite(gradient).all() else math.inf), gradient

    init, update = _lbfgs()
    for theta in _noisier(objective, start):
        loss, gradient = evaluate(theta)
        if math.isfinite(loss):
            break
    state = init(theta)
    for step in range(max_steps):
        if not math.isfinite(loss) or np.abs(gradient).max() < _TOLERANCE:
            break
        report(step / max_steps, f"log evidence {-loss * objective.num_values:.2f}")
        direction, state = update(gradient, state, theta)
        direction = np.asarray(direction)
        if not direction @ gradient > 0:  # Negative curvature has spoilt the memory.
            direction, state = update(gradient, init(theta), theta)
            direction = np.asarray(direction)
        direction = direction * min(1, _MAX_STEP / np.abs(direction).max())
        for _ in range(_MAX_HALVINGS):
            new_loss, new_gradient = evaluate(theta - direction)
            if new_loss < loss - 1e-4 * direction @ gradient:
                break
            direction = direction / 2
        else:
            break
        theta, loss, gradient = theta - direction, new_loss, new_gradient
    return loss, theta, math.isfinite(loss) and bool(np.abs(gradient).max() < _TOLERANCE)


def _free_entries(model: Model, fixed: set[str], features: int) -> tuple[Model, np.ndarray]:
    """The model with a value for each layer and feature to be fitted, and which entries are."""
    values = {name: np.array(value, float) for name, value in hyperparameters(model).items()}
    # The default, ("a",), must also suit a prior that has no a.
    for name in sorted(fixed - {"a", *values}):
        raise unknown("parameter", name, values)
    sizes = {"weight_var": model.net.depth, "bias_var": model.net.depth, "input_scale": features}
    for name in sizes.keys() - fixed:
        values[name] = np.broadcast_to(values[name], sizes[name])
    free = np.concatenate([np.full(v.size, name not in fixed) for name, v in values.items()])
    return jax.tree.unflatten(jax.tree.structure(model), values.values()), free


def _random(key: Array, stream: int) -> np.random.Generator:
    return random_source(jax.random.key(0) if key is None else as_key(key), stream)


def random_subset(key: Array, count: int, most: int) -> np.ndarray:
    """The indices of at most `most` of `count` rows, in order."""
    return np.sort(_random(key, 0).permutation(count)[:most])


def fit(
    model: Model,
    x: Any,
    y: Any,
    *,
    fixed: Iterable[str] = ("a",),
    key: Array = None,
    num_restarts: int = 0,
    noise_scale: Any = None,
    max_rows: int = FIT_ROWS,
    max_steps: int = 300,
    dtype: Any = None,
    progress: bool = True,
) -> Fit:
    """Maximise the limit's evidence over the model's hyperparameters, by L-BFGS.

    Each layer gets its own variances and each feature its own input scale. Parameters are
    fitted through their logarithms, so one that starts at zero stays there.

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
    runs = as_count(num_restarts, "num_restarts", 0) + 1
    max_rows, max_steps = as_count(max_rows, "max_rows"), as_count(max_steps, "max_steps", 0)
    start, free = _free_entries(
        model, {fixed} if isinstance(fixed, str) else set(fixed), x.shape[1]
    )
    noise_scale = as_noise_scale(noise_scale, len(x))
    subset, random = random_subset(key, len(x), max_rows), _random(key, 1)

    with driver_precision(dtype) as dtype, show_progress("Fitting", progress) as report:
        require_room(len(x), dtype)
        x, y = x.astype(dtype), y.astype(dtype)
        # Padding lets tables of about the same length share one compilation.
        rows = np.resize(subset, len(subset) + -len(subset) % _PADDING)
        mask = np.arange(len(rows)) < len(subset)
        objective = _Objective(start, free, x[rows], y[rows], noise_scale[rows], mask)
        starts = [random.normal(size=len(free)) * (run > 0) for run in range(runs)]
        with serial_blas() if len(subset) <= FIT_ROWS else contextlib.nullcontext():
            results = [_minimise(objective, t.astype(dtype), max_steps, report) for t in starts]
        loss, theta, converged = min(results, key=lambda result: result[0])
        if not math.isfinite(loss):
            raise NumericalError(_SINGULAR)
        theta = theta.astype(np.float64)
        best = objective.model(theta)
        # At huge variances the kernel itself loses digits, so its success may not repeat.
        if len(subset) < len(x) or max(map(np.max, jax.tree.leaves(best.net))) > _HUGE:
            return _on_all_rows(objective, theta, converged, x, y, noise_scale)
    return Fit(best, -loss * y.size, converged)
