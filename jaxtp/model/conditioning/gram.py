"""Conditioning on a Gram matrix: the one routine behind the limit and every finite network.

With A = K_DD + diag(noise) = L Lᵀ, the values L⁻¹ Y are independent N(0, σ²). That gives the
evidence and the posterior of σ², and K itself is never inverted.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, PerPoint, Scalar, Square, Targets
from jaxtp._numerics.roots import add_diagonal, cholesky, invert, whiten
from jaxtp.model.priors.base import ScalePrior

Cross = Float[Array, "test train"]


class Sums(NamedTuple):
    """All that the evidence needs: ln |A| and tr(Yᵀ A⁻¹ Y)."""

    log_det: Scalar
    quadratic: Scalar


def _sums(lower: Square, white: Targets) -> Sums:
    return Sums(2 * jnp.log(jnp.diag(lower)).sum(), jnp.sum(white**2))


@jax.custom_jvp
def _differentiable_sums(gram: Square, noise: Array, y: Targets, lower: Square) -> Sums:
    return _sums(lower, whiten(lower, y))


@_differentiable_sums.defjvp
@usual_promotion()
def _sums_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Sums, Sums]:
    # One inverse is several times cheaper than differentiating through the factorisation.
    _, _, y, lower = primals
    d_gram, d_noise, d_y, _ = tangents
    change = add_diagonal(d_gram, d_noise)
    upper, precision = invert(lower)
    white = whiten(lower, y)
    solved = dot(upper, white)
    d_quadratic = 2 * jnp.sum(solved * d_y) - jnp.sum(dot(solved, solved.T) * change)
    return _sums(lower, white), Sums(jnp.sum(precision * change), d_quadratic)


class Solution(NamedTuple):
    """A⁻¹ Y, the diagonal of A⁻¹, and tr(Yᵀ A⁻¹ Y)."""

    solved: Targets
    precision: PerPoint
    quadratic: Scalar


def tempered_count(count: int, temperature: float) -> float:
    """How many of these rows or values σ² sees."""
    return count if temperature == 1 else count / temperature


def tempering_terms(noise: Array, temperature: float) -> Array:
    """What a value adds to the log evidence, if its `noise` is the true one times `temperature`."""
    return (jnp.log(noise) - jnp.log(noise / temperature) / temperature) / 2


def left_out_log_density(prior: ScalePrior, solution: Solution, temperature: float) -> PerPoint:
    """The log density of each row of Y given the other rows, but for any `tempering_terms`."""
    rows, outputs = solution.solved.shape
    own = jnp.sum(solution.solved**2, axis=1) / solution.precision
    count = tempered_count((rows - 1) * outputs, temperature)

    def of_row(square: Scalar) -> Scalar:
        # Where one row holds nearly all of the sum, rounding can take the rest below zero.
        others = prior.updated(count, jnp.maximum(solution.quadratic - square, 0))
        return others.log_marginal(tempered_count(outputs, temperature), square)

    return jax.vmap(of_row)(own) + outputs / 2 * jnp.log(solution.precision)


class Conditioned(eqx.Module):
    """What the training data say, given one kernel."""

    lower: Square
    white: Targets
    log_evidence: Scalar
    sigma2: ScalePrior

    def project(self, cross: Cross) -> tuple[Targets, Float[Array, "train test"]]:
        """From K_TD, the location at test points and V, with which S = K_TT − Vᵀ V."""
        explained = whiten(self.lower, cross.T)
        return dot(explained.T, self.white), explained

    def marginal(self, cross: Cross, diagonal: PerPoint) -> tuple[Targets, PerPoint]:
        """The location and the diagonal of S. Given σ², the covariance is σ² S."""
        loc, explained = self.project(cross)
        return loc, diagonal - jnp.sum(explained**2, axis=0)

    def joint(self, cross: Cross, test: Square) -> tuple[Targets, Square]:
        """The location and S."""
        loc, explained = self.project(cross)
        spread = test - dot(explained.T, explained)
        return loc, (spread + spread.T) / 2

    def solution(self) -> Solution:
        """What leaving out a row needs."""
        inverse = whiten(self.lower, jnp.eye(len(self.lower), dtype=self.lower.dtype))
        solved = dot(self.white.T, inverse).T
        return Solution(solved, jnp.sum(inverse**2, axis=0), jnp.sum(self.white**2))


def evidence_of(
    prior: ScalePrior, rows: Scalar | float, outputs: int, sums: Sums
) -> tuple[Scalar, ScalePrior]:
    """The log evidence, and the posterior of σ²."""
    count = rows * outputs
    log_evidence = prior.log_marginal(count, sums.quadratic) - outputs / 2 * sums.log_det
    return log_evidence, prior.updated(count, sums.quadratic)


def _conditioned(
    prior: ScalePrior, lower: Square, white: Targets, rows: Scalar | float, sums: Sums
) -> Conditioned:
    return Conditioned(lower, white, *evidence_of(prior, rows, white.shape[1], sums))


def condition_on_gram(
    prior: ScalePrior,
    gram: Square,
    y: Targets,
    noise: PerPoint | Scalar,
    rows: Scalar | float | None = None,
) -> Conditioned:
    """Condition on `y` of shape (k, outputs), given K_DD.

    `noise` is added to the diagonal. `rows` is the number of rows that count: by default all.
    """
    lower = cholesky(gram, noise)
    sums = _differentiable_sums(gram, noise, y, lower)
    return _conditioned(prior, lower, whiten(lower, y), len(y) if rows is None else rows, sums)


def extend(
    prior: ScalePrior,
    old: Conditioned,
    cross: Cross,
    gram: Square,
    y: Targets,
    noise: PerPoint,
    rows: Scalar,
) -> Conditioned:
    """Append rows, with kernel `cross` to the old ones and `gram` among them, in O(k²) each."""
    loc, explained = old.project(cross)
    corner = cholesky(gram - dot(explained.T, explained), noise)
    lower = jnp.block([[old.lower, jnp.zeros_like(explained)], [explained.T, corner]])
    white = jnp.concatenate([old.white, whiten(corner, y - loc)])
    return _conditioned(prior, lower, white, rows, _sums(lower, white))


def is_factorised(conditioned: Conditioned, kernel_rounding: Scalar, margin: float = 1.0) -> Array:
    """Whether every pivot stands clear of its rounding error.

    `kernel_rounding` is the relative error of the kernel's own entries.
    """
    lower = jax.lax.stop_gradient(conditioned.lower)
    relative = jnp.maximum(jnp.finfo(lower.dtype).eps, kernel_rounding / 2)
    rounding = relative * jnp.sum(lower**2, axis=1)
    clear = jnp.diag(lower) ** 2 > 16 * margin * len(lower) ** 0.5 * rounding
    return clear.all()


def is_accurate(conditioned: Conditioned, kernel_rounding: Scalar, margin: float = 1.0) -> Array:
    """Whether the evidence is finite too."""
    is_finite = jnp.isfinite(conditioned.log_evidence)
    return is_factorised(conditioned, kernel_rounding, margin) & is_finite
