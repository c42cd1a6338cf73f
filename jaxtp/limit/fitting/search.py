"""The search of `fit`: L-BFGS over the logarithms of a model's hyperparameters."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxtp._core.progress import Report
from jaxtp.limit.fitting.evidence import Evidence, Theta, loss_and_gradient
from jaxtp.limit.fitting.hyperprior import Hyperprior

_MAX_HALVINGS = 20
_MAX_STEP = 2.0
_MEMORY = 30
# Converged: no logarithm of a parameter changes the loss, which is per value, by more than this.
TOLERANCE = 2e-4


class Objective(NamedTuple):
    """The evidence times the hyperprior. `names` has the name of each entry of θ."""

    evidence: Evidence
    hyperprior: Hyperprior
    names: np.ndarray

    @property
    def is_noise(self) -> Bool[np.ndarray, " parameters"]:
        """Which entry is the noise, if it is free."""
        return np.asarray(self.evidence.free) & (
            self.names == self.evidence.start.prior.noise_field
        )

    def with_spread(self, spread: float) -> "Objective":
        """The same, with the features' scales held together this loosely."""
        return self._replace(hyperprior=self.hyperprior._replace(spread=spread))


class Minimum(NamedTuple):
    """Where one run ended."""

    loss: float
    theta: Theta
    converged: bool


def evaluate(objective: Objective, theta: Theta) -> tuple[float, Theta]:
    """The loss per value, which is infinite where the precision fails, and its gradient."""
    loss, gradient = loss_and_gradient(objective.evidence, theta)
    penalty, by_penalty = objective.hyperprior.penalty(theta)
    count = int(objective.evidence.num_values)
    return loss + penalty / count, gradient + by_penalty / count


class _Secant(NamedTuple):
    """A step, and the change in the gradient over it."""

    step: Theta
    change: Theta


def _direction(gradient: Theta, memory: Sequence[_Secant]) -> Theta:
    """The gradient times L-BFGS's inverse Hessian.

    Loading and compiling a library's would take a quarter of the fit of a small table.
    """
    usable = [each for each in memory if each.step @ each.change]
    if not usable:
        return gradient / max(float(np.linalg.norm(gradient)), 1)
    direction, shares = gradient, []
    for step, change in reversed(usable):
        shares.append(step @ direction / (step @ change))
        direction = direction - shares[-1] * change
    last = usable[-1]
    direction = direction * (last.step @ last.change) / (last.change @ last.change)
    for (step, change), share in zip(usable, reversed(shares), strict=True):
        direction = direction + (share - change @ direction / (step @ change)) * step
    return direction


def noisier(objective: Objective, theta: Theta) -> Iterator[Theta]:
    """θ, and then θ with ever more noise, if the noise is free."""
    attempts = _MAX_HALVINGS if objective.is_noise.any() else 1
    for power in range(attempts):
        yield np.where(objective.is_noise, theta + power * math.log(10), theta)


def minimise(objective: Objective, start: Theta, max_steps: int, report: Report) -> Minimum:
    """L-BFGS directions with a line search on the host, which backs out of failed Choleskys."""
    for theta in noisier(objective, start):
        loss, gradient = evaluate(objective, theta)
        if math.isfinite(loss):
            break
    memory = collections.deque[_Secant](maxlen=_MEMORY)
    for step in range(max_steps):
        if not math.isfinite(loss) or np.abs(gradient).max() < TOLERANCE:
            break
        report(step / max_steps, f"log posterior {-loss * objective.evidence.num_values:.2f}")
        direction = _direction(gradient, memory)
        if not direction @ gradient > 0:  # Negative curvature has spoilt the memory.
            memory.clear()
            direction = _direction(gradient, memory)
        direction = direction * min(1, _MAX_STEP / np.abs(direction).max())
        for _ in range(_MAX_HALVINGS):
            new_loss, new_gradient = evaluate(objective, theta - direction)
            if new_loss < loss - 1e-4 * direction @ gradient:
                break
            direction = direction / 2
        else:
            break
        memory.append(_Secant(-direction, new_gradient - gradient))
        theta, loss, gradient = theta - direction, new_loss, new_gradient
    converged = math.isfinite(loss) and bool(np.abs(gradient).max() < TOLERANCE)
    return Minimum(loss, theta, converged)
