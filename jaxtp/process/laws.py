"""The marginal and joint laws of a Student-t or Gaussian process at some points."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.errors import JaxtpError, NumericalError
from jaxtp._runtime.precision import Array, dot, is_traced
from jaxtp._runtime.random import streams
from jaxtp.model.checks import as_count, as_floats, as_key
from jaxtp.model.special import safe_sqrt
from jaxtp.model.standard_laws import StandardLaw, StandardNormal
from jaxtp.process.gram import whiten
from jaxtp.process.roots import symmetric_root, triangular_root


def as_probability(value: Any, name: str) -> Array:
    """Numbers from 0 to 1."""
    array = as_floats(value, name)
    if not is_traced(array) and not ((array >= 0) & (array <= 1)).all():
        raise JaxtpError(f"{name} must be between 0 and 1, got {array.tolist()}.")
    return array


def as_values(value: Any, shape: tuple[int, ...]) -> Array:
    """Values at which to evaluate marginals of this shape."""
    array = as_floats(value, "value")
    if array.shape == (*shape, 1) and array.size > 1:  # It would broadcast, to every pair of rows.
        raise JaxtpError(f"value is a column, {array.shape}: for one value a point, give {shape}.")
    try:
        np.broadcast_shapes(array.shape, shape)
    except ValueError:
        raise JaxtpError(f"value has shape {array.shape}, which does not fit {shape}.") from None
    return array


class Marginals(eqx.Module):
    """The law at each point: `loc + scale × t`, with t a standard Student-t or normal.

    Every attribute has shape (points,) or (points, outputs), and arguments broadcast against
    it. A moment that does not exist is infinite (the variance for 1 < df ≤ 2) or NaN (the
    mean and variance for df ≤ 1).

    Attributes:
        loc: The centre.
        scale: The scale, which for a Student-t is less than the standard deviation.
    """

    law: StandardLaw
    loc: Array
    scale: Array

    @property
    def df(self) -> Array:
        """The degrees of freedom; infinite for a Gaussian process."""
        return self.law.df

    @property
    def mean(self) -> Array:
        """The mean."""
        return self.loc + self.law.mean

    @property
    def variance(self) -> Array:
        """The variance: scale² df / (df − 2)."""
        return self.std**2

    @property
    def std(self) -> Array:
        """The standard deviation."""
        return self.scale * self.law.variance**0.5

    def cdf(self, value: Any) -> jax.Array:
        """P(f ≤ value)."""
        return _cdf(self, as_values(value, self.loc.shape))

    def log_prob(self, value: Any) -> jax.Array:
        """The log density."""
        return _log_prob(self, as_values(value, self.loc.shape))

    def quantile(self, q: Any) -> jax.Array:
        """The value below which f lies with probability `q`."""
        return _quantile(self, as_values(as_probability(q, "q"), self.loc.shape))

    def interval(self, level: Any = 0.95) -> tuple[jax.Array, jax.Array]:
        """The lower and upper ends of the central interval with probability `level`."""
        tail = (1 - as_probability(level, "level")) / 2
        return self.quantile(tail), self.quantile(1 - tail)


def _standardise(marginals: Marginals, value: Array) -> tuple[Array, Array, Array]:
    """The standardised value, the scale, and where the law is a point, as without noise."""
    point = marginals.scale == 0
    scale = jnp.where(point, 1, marginals.scale)
    return (value.astype(scale.dtype) - marginals.loc) / scale, scale, point


@jax.jit
def _cdf(marginals: Marginals, value: Array) -> Array:
    z, _, point = _standardise(marginals, value)
    return jnp.where(point, z >= 0, marginals.law.cdf(z))


@jax.jit
def _log_prob(marginals: Marginals, value: Array) -> Array:
    z, scale, point = _standardise(marginals, value)
    density = marginals.law.log_prob(z * z) - jnp.log(scale)
    return jnp.where(point, jnp.where(z == 0, jnp.inf, -jnp.inf), density)


@jax.jit
def _quantile(marginals: Marginals, q: Array) -> Array:
    return marginals.loc + marginals.scale * marginals.law.quantile(q.astype(marginals.loc.dtype))


class Joint(eqx.Module):
    """The joint law at several points: multivariate Student-t or normal.

    Outputs are uncorrelated and share the scale matrix and one σ².

    Attributes:
        loc: The centre, with shape (points,) or (points, outputs).
        scale_matrix: Shape (points, points). For a Student-t it is not the covariance.
    """

    law: StandardLaw
    loc: Array
    scale_matrix: Array

    @property
    def df(self) -> Array:
        """The degrees of freedom; infinite for a Gaussian process."""
        return self.law.df

    @property
    def covariance(self) -> Array:
        """scale_matrix × df / (df − 2), between points. It is not finite for df ≤ 2."""
        return self.scale_matrix * self.law.variance

    @property
    def marginals(self) -> Marginals:
        """The law at each point alone."""
        return marginals_of(self.law, self.loc, jnp.diag(self.scale_matrix))

    def sample(self, key: Array, num_samples: int) -> jax.Array:
        """Draws with shape (num_samples, points[, outputs]), each with its own σ²."""
        return _sample(as_key(key), self, as_count(num_samples, "num_samples"))

    def log_prob(self, value: Any) -> jax.Array:
        """The log density of values shaped like `loc`, with any leading axes."""
        value = as_floats(value, "value")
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

    def to_numpyro(self) -> Any:
        """The same law in NumPyro. Several outputs are flattened, as by `loc.reshape(-1)`."""
        from numpyro import distributions

        # Cholesky where it succeeds, since only it has a well-behaved derivative at full rank.
        fixed = jax.lax.stop_gradient(self.scale_matrix)
        regular = jnp.isfinite(jnp.linalg.cholesky(fixed)).all()
        lower = jnp.linalg.cholesky(jnp.where(regular, self.scale_matrix, jnp.eye(len(fixed))))
        lower = jnp.where(regular, lower, triangular_root(fixed))
        lower = jnp.kron(lower, jnp.eye(math.prod(self.loc.shape[1:])))
        if isinstance(self.law, StandardNormal):
            return distributions.MultivariateNormal(self.loc.ravel(), scale_tril=lower)
        return distributions.MultivariateStudentT(self.df, self.loc.ravel(), lower)


def marginals_of(law: StandardLaw, loc: Array, scale2: Array) -> Marginals:
    """Marginals from one squared scale per point, which all outputs share."""
    scale = safe_sqrt(scale2).reshape(-1, *[1] * (loc.ndim - 1))
    return Marginals(law, loc, jnp.broadcast_to(scale, loc.shape))


def sample_standard(key: Array, law: StandardLaw, count: int, like: Array) -> Array:
    """`count` spherical draws with shape (points, outputs), for the location `like`."""
    normal_key, radius_key = streams(key, 2)
    shape = count, len(like), math.prod(like.shape[1:])
    radius = law.sample_radius(radius_key, (count, 1, 1), like.dtype)
    return radius * jax.random.normal(normal_key, shape, like.dtype)


@eqx.filter_jit
def _sample(key: Array, joint: Joint, count: int) -> Array:
    noise = dot(
        symmetric_root(joint.scale_matrix), sample_standard(key, joint.law, count, joint.loc)
    )
    return joint.loc + noise.reshape(count, *joint.loc.shape)
