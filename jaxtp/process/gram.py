"""Conditioning on a Gram matrix: the one routine behind the limit and every finite network.

With A = K_DD + diag(noise) = L Lᵀ, the values L⁻¹ Y are independent N(0, σ²). That gives the
evidence and the posterior of σ², and K itself is never inverted.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxtp._runtime.precision import Array, dot
from jaxtp.model.priors import Prior


def whiten(lower: Array, values: Array) -> Array:
    """`lower⁻¹ values`."""
    return solve_triangular(lower, values, lower=True)


def cholesky(matrix: Array, diagonal: Array) -> Array:
    """The lower Cholesky factor of `matrix + diag(diagonal)`."""
    return jax.lax.linalg.cholesky(_add_diagonal(matrix, diagonal), symmetrize_input=False)


def _add_diagonal(matrix: Array, diagonal: Array) -> Array:
    return matrix + jnp.where(jnp.eye(len(matrix), dtype=bool), diagonal, 0)


def _invert(lower: Array) -> tuple[Array, Array]:
    """U = L⁻ᵀ and U Uᵀ. Halving skips the zero blocks, which are most of the arithmetic.

    It works with U since on a CPU a product is half as fast if its left factor is transposed.
    """
    if len(lower) <= 300:
        upper = whiten(lower, jnp.eye(len(lower), dtype=lower.dtype)).T
        return upper, dot(upper, upper.T)
    half = len(lower) // 2
    (top, top_square), (bottom, bottom_square) = map(
        _invert, (lower[:half, :half], lower[half:, half:])
    )
    corner = -dot(dot(top, lower[half:, :half].T), bottom)
    cross = dot(corner, bottom.T)
    return (
        jnp.block([[top, corner], [jnp.zeros_like(corner.T), bottom]]),
        jnp.block([[top_square + dot(corner, corner.T), cross], [cross.T, bottom_square]]),
    )


def _sums(lower: Array, white: Array) -> tuple[Array, Array]:
    return 2 * jnp.log(jnp.diag(lower)).sum(), jnp.sum(white**2)


@jax.custom_jvp
def _log_det_and_quadratic(
    gram: Array, noise: Array, y: Array, lower: Array
) -> tuple[Array, Array]:
    return _sums(lower, whiten(lower, y))


@_log_det_and_quadratic.defjvp
def _log_det_and_quadratic_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    # One inverse is several times cheaper than differentiating through the factorisation.
    _, _, y, lower = primals
    change = _add_diagonal(tangents[0], tangents[1])
    upper, precision = _invert(lower)
    white = whiten(lower, y)
    solved = dot(upper, white)
    d_quadratic = 2 * jnp.sum(solved * tangents[2]) - jnp.sum(dot(solved, solved.T) * change)
    return _sums(lower, white), (jnp.sum(precision * change), d_quadratic)


class Conditioned(eqx.Module):
    """What the training data say, given one kernel."""

    lower: Array
    white: Array
    log_evidence: Array
    sigma2: Prior

    def project(self, cross: Array) -> tuple[Array, Array]:
        """From K_TD, the location at test points and V, with which S = K_TT − Vᵀ V."""
        explained = whiten(self.lower, cross.T)
        return dot(explained.T, self.white), explained

    def marginal(self, cross: Array, diagonal: Array) -> tuple[Array, Array]:
        """The location and the diagonal of S. Given σ², the covariance is σ² S."""
        loc, explained = self.project(cross)
        return loc, diagonal - jnp.sum(explained**2, axis=0)

    def joint(self, cross: Array, test: Array) -> tuple[Array, Array]:
        """The location and S."""
        loc, explained = self.project(cross)
        spread = test - dot(explained.T, explained)
        return loc, (spread + spread.T) / 2


def _conditioned(prior: Prior, lower: Array, white: Array, rows: Array, sums: tuple) -> Conditioned:
    log_det, quadratic = sums
    count = rows * white.shape[1]
    log_evidence = prior.log_marginal(count, quadratic) - white.shape[1] / 2 * log_det
    return Conditioned(lower, white, log_evidence, prior.updated(count, quadratic))


def condition_on_gram(
    prior: Prior, gram: Array, y: Array, noise: Array = None, rows: Array = None
) -> Conditioned:
    """Condition on `y` of shape (k, outputs), given K_DD.

    `noise` is added to the diagonal: by default the prior's noise ratio. `rows` is the number
    of rows that count: by default all.
    """
    noise = prior.noise_ratio if noise is None else noise
    lower = cholesky(gram, noise)
    sums = _log_det_and_quadratic(gram, noise, y, lower)
    return _conditioned(prior, lower, whiten(lower, y), len(y) if rows is None else rows, sums)


def extend(
    prior: Prior, old: Conditioned, cross: Array, gram: Array, y: Array, noise: Array, rows: Array
) -> Conditioned:
    """Append rows, with kernel `cross` to the old ones and `gram` among them, in O(k²) each."""
    loc, explained = old.project(cross)
    corner = cholesky(gram - dot(explained.T, explained), noise)
    lower = jnp.block([[old.lower, jnp.zeros_like(explained)], [explained.T, corner]])
    white = jnp.concatenate([old.white, whiten(corner, y - loc)])
    return _conditioned(prior, lower, white, rows, _sums(lower, white))


def is_accurate(conditioned: Conditioned, margin: float = 1.0) -> Array:
    """Whether the evidence is finite and every pivot stands clear of its rounding error."""
    lower = jax.lax.stop_gradient(conditioned.lower)
    rounding = jnp.finfo(lower.dtype).eps * jnp.sum(lower**2, axis=1)
    clear = jnp.diag(lower) ** 2 > 16 * margin * len(lower) ** 0.5 * rounding
    return clear.all() & jnp.isfinite(conditioned.log_evidence)
