"""Gaussian noise, under which the readout and σ² are integrated out."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Inputs, Key, PerPoint, Scalar, Shape, Targets
from jaxtp._numerics.special import safe_sqrt
from jaxtp.model.conditioning.features import Design, OnFeatures, condition_on_features
from jaxtp.model.conditioning.gram import (
    Conditioned,
    Solution,
    condition_on_gram,
    left_out_log_density,
    tempered_count,
    tempering_terms,
)
from jaxtp.model.conditioning.observations import Conditional, Factorised, Observations, Shared
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.layers.base import Parameters
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.moments import Gram


class ClosedForm(Observations):
    """Targets that are f plus Gaussian noise, times `noise_scale` in variance if there is one."""

    prior: ScalePrior
    y: Targets
    noise_scale: PerPoint | None = None
    temperature: float = eqx.field(static=True, default=1.0)

    @property
    def noise(self) -> Array:
        """What is added to the kernel's diagonal: one number, or one for each row."""
        noise = self.temperature * self.prior.noise_ratio
        return noise if self.noise_scale is None else noise * self.noise_scale

    @property
    def is_plain(self) -> bool:
        """Whether every row has the prior's own noise."""
        return self.noise_scale is None and self.temperature == 1

    @property
    def integrated(self) -> ScalePrior:
        return self.prior

    @property
    def count(self) -> float:
        return tempered_count(self.y.size, self.temperature)

    @property
    def least_noise(self) -> float:
        return float(np.min(self.noise))

    @property
    def surprise(self) -> float:
        return float(np.fmax(np.mean(self.y**2) / self.prior.scale, 1))  # A vague prior has none.

    def shared_shapes(self, size: int, particles: int) -> list[Shape]:
        return []

    def conditioned(self, gram: Array) -> Conditioned:
        """What they say, given K on the training rows."""
        rows = tempered_count(len(self.y), self.temperature)
        return condition_on_gram(self.prior, gram, self.y, self.noise, rows)

    def on_kernel(self, kernel: Gram, joint: bool) -> Factorised:
        train = len(self.y)
        return _OnKernel(self, self.conditioned(kernel.matrix[:train, :train]), kernel, joint)

    def _evened(self, values: Array) -> Array:
        """Training rows, scaled so that all have the same noise."""
        return values if self.noise_scale is None else values / jnp.sqrt(self.noise_scale)[:, None]

    def on_features(self, design: Design, joint: bool) -> Factorised:
        train, noise = len(self.y), self.temperature * self.prior.noise_ratio
        given = condition_on_features(
            self.prior,
            self._evened(design[:train]),
            self._evened(self.y),
            noise,
            tempered_count(train, self.temperature),
        )
        return _OnFeatures(self, given, design, joint)

    def sample_readout(
        self, key: Key, layer: Dense, features: Inputs, given: Conditional, sigma2: Scalar
    ) -> Parameters:
        return layer.weights_given(key, features, self.y / jnp.sqrt(sigma2), self.noise)

    def _row_terms(self, evened: bool = False) -> PerPoint:
        """What each row adds to the log density that the conditioning routines give."""
        terms = jnp.zeros(len(self.y), self.y.dtype)
        if self.temperature != 1:
            terms += tempering_terms(self.noise, self.temperature)
        if evened and self.noise_scale is not None:
            terms -= jnp.log(self.noise_scale) / 2
        return self.y.shape[1] * terms

    def _completed(self, log_evidence: Scalar, evened: bool = False) -> Scalar:
        return log_evidence if self.is_plain else log_evidence + self._row_terms(evened).sum()

    def _left_out(self, solution: Solution, evened: bool = False) -> PerPoint:
        densities = left_out_log_density(self.prior, solution, self.temperature)
        return densities + self._row_terms(evened)


class _Settled(Factorised):
    """A posterior that no draw changes."""

    given: Conditional

    def log_weight(self, shared: Shared) -> Scalar:
        return self.given.log_evidence

    def conditional(self, key: Key | None, shared: Shared) -> Conditional:
        return self.given


class _OnKernel(Factorised):
    observations: ClosedForm
    given: Conditioned
    kernel: Gram
    joint: bool = eqx.field(static=True)

    def log_weight(self, shared: Shared) -> Scalar:
        return self.observations._completed(self.given.log_evidence)

    def conditional(self, key: Key | None, shared: Shared) -> Conditional:
        given, kernel, train = self.given, self.kernel, len(self.observations.y)
        cross = kernel.matrix[train:, :train]
        loc, diagonal = given.marginal(cross, kernel.diagonal[train:])
        spread = None
        if self.joint:
            _, spread = given.joint(cross, kernel.matrix[train:, train:])
        scale = safe_sqrt(given.sigma2.scale * diagonal)

        def left_out() -> PerPoint:
            return self.observations._left_out(given.solution())

        return Conditional(self.log_weight(()), loc, scale, spread, given.sigma2, left_out)

    def settled(self) -> Factorised:
        given = self.conditional(None, ())
        return _Settled(
            given._replace(left_out=jax.tree_util.Partial(jnp.asarray, given.left_out()))
        )


class _OnFeatures(Factorised):
    observations: ClosedForm
    given: OnFeatures
    design: Design
    joint: bool = eqx.field(static=True)

    def log_weight(self, shared: Shared) -> Scalar:
        return self.observations._completed(self.given.log_evidence, evened=True)

    def conditional(self, key: Key | None, shared: Shared) -> Conditional:
        own, given, train = self.observations, self.given, len(self.observations.y)
        loc, root = given.project(self.design[train:])
        spread = dot(root.T, root) if self.joint else None
        scale = safe_sqrt(given.sigma2.scale * jnp.sum(root**2, axis=0))

        def left_out() -> PerPoint:
            solution = given.solution(own._evened(self.design[:train]), own._evened(own.y))
            return own._left_out(solution, evened=True)

        return Conditional(self.log_weight(()), loc, scale, spread, given.sigma2, left_out)
