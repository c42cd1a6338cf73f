"""What the targets say of a kernel: its log weight, and the law at the test points given it."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jaxtp._core.precision import dot
from jaxtp._core.types import PerPoint, Scalar, Square, Targets
from jaxtp._numerics.special import safe_sqrt
from jaxtp.model.likelihoods.features import Design, condition_on_features
from jaxtp.model.likelihoods.gram import condition_on_gram, left_out_log_density
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.moments import Gram


class Conditional(NamedTuple):
    """The posterior given one kernel, at the test points.

    Attributes:
        log_evidence: ln p(y | kernel).
        loc: The location of f.
        scale: The scale of f at each point.
        spread: S, with which f has covariance σ² S; `None` with `marginals_only`.
        sigma2: The posterior of σ².
        left_out: Computes the log density of each training row given the others.
    """

    log_evidence: Scalar
    loc: Targets
    scale: PerPoint
    spread: Square | None
    sigma2: ScalePrior
    left_out: Callable[[], PerPoint]


class Observations(eqx.Module):
    """Targets that are f plus Gaussian noise of variance `noise` × σ².

    A kernel comes as a matrix, or as features H with K = H Hᵀ. Its first rows are the targets'.
    """

    prior: ScalePrior
    y: Targets
    noise: Scalar

    def log_weight_of_kernel(self, gram: Square) -> Scalar:
        """ln p(y | K), from K on the training rows."""
        return condition_on_gram(self.prior, gram, self.y, self.noise).log_evidence

    def log_weight_of_features(self, design: Design) -> Scalar:
        """The same from H."""
        return condition_on_features(self.prior, design, self.y, self.noise).log_evidence

    def given_kernel(self, kernel: Gram, joint: bool) -> Conditional:
        """The posterior at the test points, with their `joint` law or each alone."""
        train = len(self.y)
        given = condition_on_gram(self.prior, kernel.matrix[:train, :train], self.y, self.noise)
        cross = kernel.matrix[train:, :train]
        loc, diagonal = given.marginal(cross, kernel.diagonal[train:])
        spread = None
        if joint:
            _, spread = given.joint(cross, kernel.matrix[train:, train:])
        scale = safe_sqrt(given.sigma2.scale * diagonal)

        def left_out() -> PerPoint:
            return left_out_log_density(self.prior, given.solution())

        return Conditional(given.log_evidence, loc, scale, spread, given.sigma2, left_out)

    def given_features(self, design: Design, joint: bool) -> Conditional:
        """The same from H, with no rows × rows matrix."""
        train = len(self.y)
        given = condition_on_features(self.prior, design[:train], self.y, self.noise)
        loc, root = given.project(design[train:])
        spread = dot(root.T, root) if joint else None
        scale = safe_sqrt(given.sigma2.scale * jnp.sum(root**2, axis=0))

        def left_out() -> PerPoint:
            return left_out_log_density(self.prior, given.solution(design[:train], self.y))

        return Conditional(given.log_evidence, loc, scale, spread, given.sigma2, left_out)
