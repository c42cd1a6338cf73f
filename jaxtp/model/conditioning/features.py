"""Conditioning in feature space, for a kernel H Hᵀ that has fewer features than rows.

It gives what `gram.py` gives, from B = Hᵀ H + τI = L Lᵀ, at a cost linear in the rows.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Scalar, Square, Targets
from jaxtp._numerics.products import cross_product
from jaxtp._numerics.roots import cholesky, invert, whiten
from jaxtp.model.conditioning.gram import Solution, Sums, evidence_of
from jaxtp.model.priors.base import ScalePrior

Design = Float[Array, "rows features"]
Coefficients = Float[Array, "features outputs"]


class _Ridge(NamedTuple):
    """L, and the posterior mean v = B⁻¹ Hᵀ Y of the coefficients."""

    lower: Square
    mean: Coefficients


def _ridge(design: Design, noise: Scalar, y: Targets) -> _Ridge:
    # Y rides along as more columns. Alone, one column would take half as long as all of H.
    both, features = jnp.hstack([design, y]), design.shape[1]
    products = cross_product(both, both)[:features]
    lower = cholesky(products[:, :features], noise)
    return _Ridge(lower, cho_solve((lower, True), products[:, features:]))


def _sums(noise: Scalar, ridge: _Ridge, residual: Targets) -> Sums:
    spare = len(residual) - len(ridge.lower)
    log_det = 2 * jnp.log(jnp.diag(ridge.lower)).sum() + spare * jnp.log(noise)
    # A sum of squares, where YᵀY − vᵀBv would cancel on data that are fitted well.
    return Sums(log_det, jnp.sum(residual**2) / noise + jnp.sum(ridge.mean**2))


@jax.custom_jvp
def _differentiable_sums(design: Design, noise: Scalar, y: Targets, ridge: _Ridge) -> Sums:
    return _sums(noise, ridge, y - dot(design, ridge.mean))


@_differentiable_sums.defjvp
def _sums_jvp(
    primals: tuple[Design, Scalar, Targets, _Ridge],
    tangents: tuple[Design, Scalar, Targets, _Ridge],
) -> tuple[Sums, Sums]:
    design, noise, y, ridge = primals
    d_design, d_noise, d_y, _ = tangents
    inverse = invert(ridge.lower).square
    slope, fitted = jnp.split(
        dot(design, jnp.hstack([inverse, ridge.mean])), [len(inverse)], axis=1
    )
    solved = (y - fitted) / noise  # A⁻¹ Y
    trace = jnp.trace(inverse) + (len(design) - len(inverse)) / noise  # Of A⁻¹.
    d_log_det = 2 * jnp.sum(slope * d_design) + trace * d_noise
    d_quadratic = jnp.sum(solved * (2 * (d_y - dot(d_design, ridge.mean)) - solved * d_noise))
    return _sums(noise, ridge, y - fitted), Sums(d_log_det, d_quadratic)


class OnFeatures(eqx.Module):
    """What the training data say, given their features.

    Given σ², the coefficients have the mean `mean` and the covariance σ² τ B⁻¹.
    """

    lower: Square
    mean: Coefficients
    noise: Scalar
    log_evidence: Scalar
    sigma2: ScalePrior

    def project(self, design: Design) -> tuple[Targets, Float[Array, "features test"]]:
        """From the test points' features, their location and V, with which S = Vᵀ V."""
        root = jnp.sqrt(self.noise) * whiten(self.lower, design.T)
        return dot(design, self.mean), root

    def solution(self, design: Design, y: Targets) -> Solution:
        """What leaving out a row needs, from the training rows' features and targets."""
        fitted, root = self.project(design)
        solved = (y - fitted) / self.noise
        # A leverage is below one, but rounding can take it there.
        slack = jnp.maximum(1 - jnp.sum(root**2, axis=0) / self.noise, jnp.finfo(y.dtype).eps)
        quadratic = self.noise * jnp.sum(solved**2) + jnp.sum(self.mean**2)
        return Solution(solved, slack / self.noise, quadratic)


def condition_on_features(
    prior: ScalePrior, design: Design, y: Targets, noise: Scalar, rows: float
) -> OnFeatures:
    """Condition on `y` of shape (k, outputs), given H and τ. σ² sees this many `rows`."""
    noise = jnp.asarray(noise, design.dtype)
    ridge = _ridge(design, noise, y)
    sums = _differentiable_sums(design, noise, y, ridge)
    log_evidence, sigma2 = evidence_of(prior, rows, y.shape[1], sums)
    return OnFeatures(ridge.lower, ridge.mean, noise, log_evidence, sigma2)
