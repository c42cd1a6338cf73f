"""A Gaussian stand-in for a likelihood. It only whitens, and the weights undo its errors."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float

from jaxtp._core.types import Array, PerPoint, Scalar, Targets
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.model import Model
from jaxtp.model.priors.base import ScalePrior

_BEND = 0.3


class VarianceMap(NamedTuple):
    """Takes a standard normal latent to σ², about as its posterior lies.

    The map bends outwards, so that the weights stay bounded however heavy the prior's tails are.
    `centre` and `width` are on the line of `ScalePrior.on_line`. The stand-in's precision and slope
    follow σ² as these powers of it.
    """

    centre: Scalar
    width: Scalar
    precision_power: Scalar = np.zeros(())
    slope_power: Scalar = np.zeros(())

    def at(self, prior: ScalePrior, latent: Scalar) -> tuple[Scalar, Scalar]:
        """σ², and the log weight that gives it the prior's law."""
        place = self.centre + self.width * jnp.sinh(_BEND * latent) / _BEND
        log_sigma2, log_density = prior.on_line(place)
        log_slope = jnp.log(self.width * jnp.cosh(_BEND * latent))
        log_normal = -(latent**2 + jnp.log(2 * jnp.pi)) / 2
        return jnp.exp(log_sigma2), log_density + log_slope - log_normal


class Scaled(NamedTuple):
    """σ² with its log weight, and the factors on the stand-in for coefficients of unit variance."""

    sigma2: Scalar
    log_weight: Scalar
    on_precision: Scalar
    on_slope: Scalar


class Doubts(NamedTuple):
    """A `row` at which f has another mode, or −1, and whether proposals reach every such mode."""

    row: Scalar = np.array(-1.0)
    is_covered: Scalar = np.array(True)


class StandIn(eqx.Module):
    """Each row's log likelihood is about slope · f − precision ‖f‖² / 2.

    Attributes:
        precision: One for all the outputs of a row, so that one factorisation serves them.
        slope: At f = 0.
        sigma2: The σ² at which it was fitted.
        variance: How σ² is drawn, unless it is fixed.
        doubts: Whether the posterior has other modes.
        nugget: The jitter of a kernel whose errors are more than rounding, relative to its size.
    """

    precision: PerPoint
    slope: Targets
    sigma2: Scalar
    variance: VarianceMap | None
    doubts: Doubts = Doubts()
    nugget: float = eqx.field(static=True, default=0.0)

    def moved(self, old: Model, new: Model) -> "StandIn":
        """That of a model with other values and a fixed σ². It follows the size of any noise."""
        ratio: Scalar | float = 1.0
        if old.likelihood._needs_noise:
            before, after = (each.prior.scale * each.prior.noise_ratio for each in (old, new))
            ratio = before / after
        precision, slope = ratio * self.precision, ratio * self.slope
        return dataclasses.replace(self, precision=precision, slope=slope, sigma2=new.prior.scale)

    def scaled(self, prior: ScalePrior, latents: Float[Array, " variances"]) -> Scaled:
        """At the σ² that a latent gives. If σ² is fixed, there is none."""
        if self.variance is None:
            return Scaled(self.sigma2, jnp.zeros_like(self.sigma2), self.sigma2, self.sigma2**0.5)
        sigma2, log_weight = self.variance.at(prior, latents[0])
        ratio = sigma2 / self.sigma2
        on_precision = sigma2 * ratio**self.variance.precision_power
        return Scaled(
            sigma2, log_weight, on_precision, sigma2**0.5 * ratio**self.variance.slope_power
        )


def seen_targets(likelihood: Likelihood, precision: PerPoint, slope: Targets) -> Targets:
    """The targets that say the same under Gaussian noise, on the outputs that a likelihood sees."""
    identity = np.eye(slope.shape[1])
    with jax.ensure_compile_time_eval():
        seen = scipy.linalg.orth(identity - np.asarray(likelihood._unseen(identity)), rcond=1e-6)
    return slope @ seen / precision[:, None]
