"""The marginals of a process: the public face of a one-component `Law`."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_floats
from jaxtp._core.columns import Names, by_name
from jaxtp._core.display import with_numbers
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import is_traced, namespace
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Shape
from jaxtp._numerics.special import safe_sqrt
from jaxtp.model.laws.law import Law
from jaxtp.model.laws.standard import StandardLaw


def as_probability(value: ArrayLike, name: str) -> Array:
    """Numbers from 0 to 1."""
    array = as_floats(value, name)
    if not is_traced(array) and not ((array >= 0) & (array <= 1)).all():
        raise JaxtpError(f"{name} must be between 0 and 1, got {array.tolist()}.")
    return array


def as_values(value: ArrayLike, shape: Shape) -> Array:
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

    Under `ScaleMixture`, t is a normal times σ over the geometric mean of σ.

    Every attribute has shape (points,) or (points, outputs), and arguments broadcast against
    it. A moment that does not exist is infinite (the variance for 1 < df ≤ 2) or NaN (the
    mean and variance for df ≤ 1).

    Attributes:
        loc: The centre.
        scale: The scale, which for a Student-t is less than the standard deviation.
    """

    law: StandardLaw
    loc: Float[Array, " points *outputs"]
    scale: Float[Array, " points *outputs"]
    _outputs: Names = eqx.field(static=True, default=None, repr=False)  # Of a DataFrame's columns.

    def __repr__(self) -> str:
        return with_numbers(self)

    @property
    def _law(self) -> Law:
        return Law.single(self.law, self.loc, self.scale)

    @property
    def df(self) -> Array | float:
        """The degrees of freedom: the order from which there are no moments. It may be infinite."""
        return self.law.df

    @property
    @usual_promotion()
    def mean(self) -> Array:
        """The mean."""
        return self._law.mean

    @property
    @usual_promotion()
    def variance(self) -> Array:
        """The variance. For a Student-t it is scale² df / (df − 2)."""
        return self._law.variance

    @property
    @usual_promotion()
    def std(self) -> Array:
        """The standard deviation."""
        return self._law.std

    def cdf(self, value: ArrayLike) -> jax.Array:
        """P(f ≤ value)."""
        value = as_values(by_name(value, self._outputs, "value"), self.loc.shape)
        return self.law.checked(_cdf(self, value), value)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        """The log density."""
        value = as_values(by_name(value, self._outputs, "value"), self.loc.shape)
        return self.law.checked(_log_prob(self, value), value)

    def quantile(self, q: ArrayLike) -> jax.Array:
        """The value below which f lies with probability `q`."""
        return self.law.checked(_quantile(self, as_values(as_probability(q, "q"), self.loc.shape)))

    def interval(self, level: ArrayLike = 0.95) -> tuple[jax.Array, jax.Array]:
        """The lower and upper ends of the central interval with probability `level`."""
        tail = (1 - as_probability(level, "level")) / 2
        return self.quantile(tail), self.quantile(1 - tail)


@jax.jit
@usual_promotion()
def _cdf(marginals: Marginals, value: Array) -> Array:
    return marginals._law.cdf(value.astype(marginals.scale.dtype))


@jax.jit
@usual_promotion()
def _log_prob(marginals: Marginals, value: Array) -> Array:
    return marginals._law.log_prob(value.astype(marginals.scale.dtype))


@jax.jit
@usual_promotion()
def _quantile(marginals: Marginals, q: Array) -> Array:
    return marginals._law.quantile(q.astype(marginals.loc.dtype))


def marginals_of(law: StandardLaw, loc: Array, scale2: Array, outputs: Names = None) -> Marginals:
    """Marginals from one squared scale per point, which all outputs share."""
    scale = safe_sqrt(scale2).reshape(-1, *[1] * (loc.ndim - 1))
    return Marginals(law, loc, namespace(scale).broadcast_to(scale, loc.shape), outputs)
