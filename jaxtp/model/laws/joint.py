"""The joint law of a process at some points."""

import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_floats, as_key
from jaxtp._core.columns import Names, by_name
from jaxtp._core.display import with_numbers
from jaxtp._core.errors import JaxtpError, NumericalError
from jaxtp._core.memory import require_memory
from jaxtp._core.options.limits import MAX_DRAWS
from jaxtp._core.precision import dot, is_traced
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Key, Square
from jaxtp._numerics.roots import symmetric_root, triangular_root, whiten
from jaxtp.model.laws.marginals import Marginals, marginals_of
from jaxtp.model.laws.standard import StandardLaw

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class Joint(eqx.Module):
    """The joint law at several points: Student-t, normal, or under `ScaleMixture` elliptical.

    Outputs are uncorrelated and share the scale matrix and one σ².

    Attributes:
        loc: The centre, with shape (points,) or (points, outputs).
        scale_matrix: Shape (points, points). For a Student-t it is not the covariance.
    """

    law: StandardLaw
    loc: Float[Array, " points *outputs"]
    scale_matrix: Square
    _outputs: Names = eqx.field(static=True, default=None, repr=False)  # Of a DataFrame's columns.

    def __repr__(self) -> str:
        return with_numbers(self)

    @property
    def df(self) -> Array | float:
        """The degrees of freedom: the order from which there are no moments. It may be infinite."""
        return self.law.df

    @property
    @usual_promotion()
    def covariance(self) -> Square:
        """That between points: for a Student-t, scale_matrix × df / (df − 2). It needs df > 2."""
        return self.scale_matrix * self.law.variance

    @property
    def marginals(self) -> Marginals:
        """The law at each point alone."""
        return marginals_of(self.law, self.loc, self.scale_matrix.diagonal(), self._outputs)

    def sample(self, key: Key, num_samples: int) -> jax.Array:
        """Draws with shape (num_samples, points[, outputs]), each with its own σ²."""
        count = as_count(num_samples, "num_samples", most=MAX_DRAWS)
        require_memory(
            4 * count * self.loc.size * self.loc.dtype.itemsize,
            f"{count:,} draws at {len(self.loc):,} points",
            "Draw them in batches, each with its own key.",
        )
        return self.law.checked(_sample(as_key(key), self, count))

    @usual_promotion()
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density of values shaped like `loc`, with any leading axes."""
        value = as_floats(by_name(value, self._outputs, "value"), "value")
        batch = value.shape[: max(value.ndim - self.loc.ndim, 0)]
        if value.shape != batch + self.loc.shape:
            raise JaxtpError(f"value has shape {value.shape}, but must end in {self.loc.shape}.")
        lower = jnp.linalg.cholesky(self.scale_matrix)
        if not is_traced(lower) and not jnp.isfinite(lower).all():
            raise NumericalError(
                "The scale matrix is singular, so there is no density: the points are repeated or "
                "very close. Use joint(x, noisy=True), or fewer points."
            )
        outputs = math.prod(self.loc.shape[1:])
        residuals = (value - self.loc).astype(lower.dtype).reshape(-1, len(lower), outputs)
        square = jax.vmap(lambda residual: jnp.sum(whiten(lower, residual) ** 2))(residuals)
        log_det = outputs * jnp.log(jnp.diag(lower)).sum()
        return (self.law.log_prob(square, self.loc.size) - log_det).reshape(batch)

    @usual_promotion()
    def to_numpyro(self) -> "Distribution":
        """The same law in NumPyro. Several outputs are flattened, as by `loc.reshape(-1)`."""
        # Cholesky where it succeeds, since only it has a well-behaved derivative at full rank.
        fixed = jax.lax.stop_gradient(self.scale_matrix)
        regular = jnp.isfinite(jnp.linalg.cholesky(fixed)).all()
        lower = jnp.linalg.cholesky(jnp.where(regular, self.scale_matrix, jnp.eye(len(fixed))))
        lower = jnp.where(regular, lower, triangular_root(fixed))
        lower = jnp.kron(lower, jnp.eye(math.prod(self.loc.shape[1:])))
        return self.law.to_numpyro(self.loc.ravel(), lower)


@eqx.filter_jit
@usual_promotion()
def _sample(key: Key, joint: Joint, count: int) -> jax.Array:
    shape = len(joint.loc), math.prod(joint.loc.shape[1:])
    standard = joint.law.sample(key, count, shape, joint.loc.dtype)
    noise = dot(symmetric_root(joint.scale_matrix), standard)
    return noise.reshape(count, *joint.loc.shape) + joint.loc
