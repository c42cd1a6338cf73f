"""The posterior at the test points given one draw of the hidden layers, in either space."""

import jax.numpy as jnp

from jaxtp._numerics.special import safe_sqrt
from jaxtp._runtime.precision import dot
from jaxtp._runtime.types import PerPoint
from jaxtp.finite.observables import Conditional
from jaxtp.finite.problem import Problem
from jaxtp.layers.moments import Gram
from jaxtp.process.features import Design, condition_on_features
from jaxtp.process.gram import condition_on_gram, left_out_log_density


def given_kernel(problem: Problem, kernel: Gram) -> Conditional:
    """The posterior given the readout's covariance."""
    train, prior = len(problem.x), problem.model.prior
    given = condition_on_gram(prior, kernel.matrix[:train, :train], problem.y)
    cross = kernel.matrix[train:, :train]
    loc, diagonal = given.marginal(cross, kernel.diagonal[train:])
    spread = None
    if problem.joint:
        _, spread = given.joint(cross, kernel.matrix[train:, train:])
    scale = safe_sqrt(given.sigma2.scale * diagonal)

    def left_out() -> PerPoint:
        return left_out_log_density(prior, given.solution())

    return Conditional(given.log_evidence, loc, scale, spread, given.sigma2, left_out)


def given_features(problem: Problem, design: Design) -> Conditional:
    """The same, given a root H of that covariance, with no rows × rows matrix."""
    train, prior = len(problem.x), problem.model.prior
    given = condition_on_features(prior, design[:train], problem.y)
    loc, root = given.project(design[train:])
    spread = dot(root.T, root) if problem.joint else None
    scale = safe_sqrt(given.sigma2.scale * jnp.sum(root**2, axis=0))

    def left_out() -> PerPoint:
        return left_out_log_density(prior, given.solution(design[:train], problem.y))

    return Conditional(given.log_evidence, loc, scale, spread, given.sigma2, left_out)
