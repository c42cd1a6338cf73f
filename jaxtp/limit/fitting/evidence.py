"""The limit's evidence as a function of θ, the logarithms of factors on its hyperparameters."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array, Inputs, PerPoint, Scalar, Targets
from jaxtp.limit.process import condition, is_safely_ok
from jaxtp.model.model import Model

Theta = Float[np.ndarray, " parameters"]
_PADDING = 64


class Evidence(NamedTuple):
    """The free entries of `start` are multiplied by exp(θ), which keeps them positive."""

    start: Model
    free: Bool[Array, " parameters"]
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

    def on_rows(self, rows: np.ndarray) -> "Evidence":
        """That of these rows alone. Padding lets tables of like length share one compilation."""
        padded = np.resize(rows, len(rows) + -len(rows) % _PADDING)
        return self._replace(
            x=self.x[padded],
            y=self.y[padded],
            noise_scale=self.noise_scale[padded],
            mask=self.mask[padded] & (np.arange(len(padded)) < len(rows)),
        )


@jax.jit
@functools.partial(jax.value_and_grad, argnums=(0, 1))
def _loss(theta: Array, y: Targets, evidence: Evidence) -> Scalar:
    process = condition(
        evidence.model(theta), evidence.x, y, mask=evidence.mask, noise_scale=evidence.noise_scale
    )
    return jnp.where(is_safely_ok(process), -process.log_evidence / evidence.num_values, jnp.inf)


def loss_and_gradient(evidence: Evidence, theta: Theta) -> tuple[float, Theta]:
    """Minus the log evidence per value, which is infinite where the precision fails."""
    loss, (gradient, _) = jax.device_get(_loss(theta, evidence.y, evidence))
    return (float(loss) if np.isfinite(gradient).all() else math.inf), gradient


def residuals(evidence: Evidence, theta: Theta) -> np.ndarray:
    """A multiple of y less the posterior mean: the gradient of the loss in y is that."""
    _, (_, by_targets) = _loss(theta, evidence.y, evidence)
    return np.asarray(by_targets)
