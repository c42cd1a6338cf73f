"""The search of `fit`: L-BFGS over the logarithms of a model's hyperparameters."""

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxtp._runtime.precision import namespace
from jaxtp._runtime.progress import Report
from jaxtp._runtime.types import Array, Inputs, PerPoint, Scalar, Targets
from jaxtp.model.model import Model
from jaxtp.process.process import condition, is_safely_ok

if TYPE_CHECKING:
    import optax

Theta = Float[np.ndarray, " parameters"]
_MAX_HALVINGS = 20
_MAX_STEP = 2.0
_MEMORY = 30
# Converged: no logarithm of a parameter changes the log evidence by more than this, per value.
TOLERANCE = 2e-4


class Objective(NamedTuple):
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
        factors = xp.split(xp.exp(xp.where(self.free, theta, 0)), ends[:-1])
        moved = [
            xp.asarray(leaf * factor.reshape(leaf.shape))
            for leaf, factor in zip(leaves, factors, strict=True)
        ]
        return jax.tree.unflatten(structure, moved)


class Minimum(NamedTuple):
    """Where one run ended."""

    loss: float
    theta: Theta
    converged: bool


@jax.jit
@functools.partial(jax.value_and_grad, argnums=(0, 1))
def _loss(theta: Array, y: Targets, objective: Objective) -> Scalar:
    process = condition(
        objective.model(theta),
        objective.x,
        y,
        mask=objective.mask,
        noise_scale=objective.noise_scale,
    )
    return jnp.where(is_safely_ok(process), -process.log_evidence / objective.num_values, jnp.inf)


def evaluate(objective: Objective, theta: Theta) -> tuple[float, Theta]:
    """The loss, which is infinite where the precision fails, and its gradient."""
    loss, (gradient, _) = jax.device_get(_loss(theta, objective.y, objective))
    return (float(loss) if np.isfinite(gradient).all() else math.inf), gradient


def residuals(objective: Objective, theta: Theta) -> np.ndarray:
    """A multiple of y less the posterior mean: the gradient of the loss in y is that."""
    _, (_, by_targets) = _loss(theta, objective.y, objective)
    return np.asarray(by_targets)


@functools.cache
def _lbfgs() -> "optax.GradientTransformation":
    import optax

    optimiser = optax.scale_by_lbfgs(memory_size=_MEMORY)
    return optax.GradientTransformation(optimiser.init, jax.jit(optimiser.update))


def noisier(objective: Objective, theta: Theta) -> Iterator[Theta]:
    """θ, and then θ with ever more noise, if the noise is free."""
    attempts = _MAX_HALVINGS if (objective.free & objective.is_noise).any() else 1
    for power in range(attempts):
        yield np.where(objective.is_noise, theta + power * math.log(10), theta)


def minimise(objective: Objective, start: Theta, max_steps: int, report: Report) -> Minimum:
    """L-BFGS directions with a line search on the host, which backs out of failed Choleskys."""
    init, update = _lbfgs()
    for theta in noisier(objective, start):
        loss, gradient = evaluate(objective, theta)
        if math.isfinite(loss):
            break
    state = init(theta)
    for step in range(max_steps):
        if not math.isfinite(loss) or np.abs(gradient).max() < TOLERANCE:
            break
        report(step / max_steps, f"log evidence {-loss * objective.num_values:.2f}")
        proposed, state = update(gradient, state, theta)
        direction = np.asarray(proposed)
        if not direction @ gradient > 0:  # Negative curvature has spoilt the memory.
            proposed, state = update(gradient, init(theta), theta)
            direction = np.asarray(proposed)
        direction = direction * min(1, _MAX_STEP / np.abs(direction).max())
        for _ in range(_MAX_HALVINGS):
            new_loss, new_gradient = evaluate(objective, theta - direction)
            if new_loss < loss - 1e-4 * direction @ gradient:
                break
            direction = direction / 2
        else:
            break
        theta, loss, gradient = theta - direction, new_loss, new_gradient
    converged = math.isfinite(loss) and bool(np.abs(gradient).max() < TOLERANCE)
    return Minimum(loss, theta, converged)
