"""Fitting a model's hyperparameters by maximising the evidence of the limit."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._numerics.random import random_source
from jaxtp._runtime.checks import as_count, as_data, as_key, as_noise_scale
from jaxtp._runtime.cores import serial_blas
from jaxtp._runtime.errors import JaxtpError, NumericalError, unknown
from jaxtp._runtime.precision import driver_precision, namespace
from jaxtp._runtime.progress import Report, show_progress
from jaxtp._runtime.types import Array, Inputs, Key, PerPoint, Scalar, Targets
from jaxtp.model.model import Model, check_model, hyperparameters
from jaxtp.model.network import check_features
from jaxtp.process.process import condition, is_safely_ok, require_room

if TYPE_CHECKING:
    import optax

Theta = Float[np.ndarray, " parameters"]
FIT_ROWS = 2000
_PADDING = 64
_HUGE_VARIANCE = 1e5
_MAX_HALVINGS = 20
_MAX_STEP = 2.0
_MEMORY = 30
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
    free: Bool[Array, " parameters"]
    is_noise: Bool[Array, " parameters"]
    x: Inputs
    y: Targets
    noise_scale: PerPoint
    mask: Bool[Array, " points"]

    @property
    def num_values(self) -> Scalar:
        """The number of values that count."""
        return self.mask.sum() * self.y.shape[1]

    def model(self, theta: Array) -> Model:
        """The model at θ."""
        xp = namespace(theta)
        leaves, structure = jax.tree.flatten(self.start)
        ends = np.cumsum([leaf.size for leaf in leaves])
        factors = xp.split(xp.exp(theta * self.free), ends[:-1])
        moved = [
            xp.asarray(leaf * factor.reshape(leaf.shape))
            for leaf, factor in zip(leaves, factors, strict=True)
        ]
        return jax.tree.unflatten(structure, moved)


class _Minimum(NamedTuple):
    """Where one run ended."""

    loss: float
    theta: Theta
    converged: bool


@jax.jit
@jax.value_and_grad
def _loss(theta: Array, objective: _Objective) -> Scalar:
    process = condition(
        objective.model(theta),
        objective.x,
        objective.y,
        mask=objective.mask,
        noise_scale=objective.noise_scale,
    )
    return jnp.where(is_safely_ok(process), -process.log_evidence / objective.num_values, jnp.inf)


@functools.cache
def _lbfgs() -> "optax.GradientTransformation":
    import optax

    optimiser = optax.scale_by_lbfgs(memory_size=_MEMORY)
    return optax.GradientTransformation(optimiser.init, jax.jit(optimiser.update))


def _noisier(objective: _Objective, theta: Theta) -> Iterator[Theta]:
    """θ, and then θ with ever more noise, if the noise is free."""
    attempts = _MAX_HALVINGS if (objective.free & objective.is_noise).any() else 1
    for power in range(attempts):
        yield np.where(objective.is_noise, theta + power * math.log(10), theta)


def _on_all_rows(
    objective: _Objective, best: _Minimum, x: Inputs, y: Targets, noise_scale: PerPoint
) -> Fit:
    """The fit, checked on all the rows. They may need more noise than the search did."""
    for attempt, theta in enumerate(_noisier(objective, best.theta.astype(np.float64))):
        model = objective.model(theta)
        with contextlib.suppress(NumericalError):
            process = condition(model, x, y, noise_scale=noise_scale)
            return Fit(model, float(process.log_evidence), best.converged and attempt == 0)
    raise NumericalError(_SINGULAR)


def _minimise(objective: _Objective, start: Theta, max_steps: int, report: Report) -> _Minimum:
    """L-BFGS directions with a line search on the host, which backs out of failed Choleskys."""

    def evaluate(theta: Theta) -> tuple[float, Theta]:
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
        proposed, state = update(gradient, state, theta)
        direction = np.asarray(proposed)
        if not direction @ gradient > 0:  # Negative curvature has spoilt the memory.
            proposed, state = update(gradient, init(theta), theta)
            direction = np.asarray(proposed)
        direction = direction * min(1, _MAX_STEP / np.abs(direction).max())
        for _ in range(_MAX_HALVINGS):
            new_loss, new_gradient = evaluate(theta - direction)
            if new_loss < loss - 1e-4 * direction @ gradient:
                break
            direction = direction / 2
        else:
            break
        theta, loss, gradient = theta - direction, new_loss, new_gradient
    converged = math.isfinite(loss) and bool(np.abs(gradient).max() < _TOLERANCE)
    return _Minimum(loss, theta, converged)


def _spread_out(model: Model, fixed: set[str], features: int) -> tuple[Model, np.ndarray]:
    """The model with a value for each layer and feature to be fitted, and each entry's name."""
    values = {name: np.array(value, float) for name, value in hyperparameters(model).items()}
    # The default, ("a",), must also suit a prior that has no a.
    for name in sorted(fixed - {"a", *values}):
        raise unknown("parameter", name, values)
    sizes = {"weight_var": model.net.depth, "bias_var": model.net.depth, "input_scale": features}
    for name in sizes.keys() - fixed:
        values[name] = np.broadcast_to(values[name], sizes[name])
    names = np.concatenate([np.full(value.size, name) for name, value in values.items()])
    return jax.tree.unflatten(jax.tree.structure(model), values.values()), names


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
    dtype: DTypeLike | None = None,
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
    held = {fixed} if isinstance(fixed, str) else set(fixed)
    start, names = _spread_out(model, held, x.shape[1])
    free = ~np.isin(names, list(held))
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
        objective = _Objective(start, free, is_noise, x[rows], y[rows], noise_scale[rows], mask)
        starts = [np.zeros(len(free)), *random.normal(size=(runs, len(free)))[1:]]
        with serial_blas() if len(subset) <= FIT_ROWS else contextlib.nullcontext():
            minima = [_minimise(objective, t.astype(dtype), max_steps, report) for t in starts]
        best = min(minima, key=lambda minimum: minimum.loss)
        if not math.isfinite(best.loss):
            raise NumericalError(_SINGULAR)
        fitted = objective.model(best.theta.astype(np.float64))
        # At huge variances the kernel itself loses digits, so its success may not repeat.
        largest = max(np.max(leaf) for leaf in jax.tree.leaves(fitted.net))
        if len(subset) < len(x) or largest > _HUGE_VARIANCE:
            return _on_all_rows(objective, best, x, y, noise_scale)
    return Fit(fitted, -best.loss * y.size, best.converged)
