"""Sums over many draws of their elliptical densities at many points.

A law's quadratic form is linear in a point's monomials, so all pairs take one matrix product.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import cast, dot
from jaxtp._core.types import Array, PerDraw
from jaxtp._numerics.splines import Surface
from jaxtp.distance.joint.axes import Cloud, Frame
from jaxtp.distance.joint.ellipses import Matrices, Shifts, squared_norms, transposed
from jaxtp.model.laws.standard import RadialDensity

ROUNDING = 3e-7  # The relative error of a density, for each coordinate.


class Probes(eqx.Module):
    """Points at which densities are wanted, each in a unit of its own, so that none overflows.

    The unit is the standard law's density at the squared length `unit_square`, times
    exp(`unit_log_jacobian`). Along all but the first axes, those in `head`, the laws are standard.
    `by_shape` is a function of a draw's shape and of the radius, for draws that have their own.
    """

    law: RadialDensity
    head: Float[Array, "cloud axes outputs"]
    monomials: Float[Array, "monomials cloud"]
    unit_square: Float[Array, " cloud"]
    unit_log_jacobian: Float[Array, " cloud"]
    by_shape: Surface | None = None


def count_monomials(frame: Frame) -> int:
    """Those of probes for laws that differ from the limit along all the frame's axes."""
    return math.comb(len(frame.scales) + 1, 2) + frame.dim + 2


def probes_at(
    frame: Frame, cloud: Cloud, axes: int, unit_square: np.ndarray, unit_log_jacobian: np.ndarray
) -> Probes:
    """Probes for laws that differ from the limit along the first `axes`."""
    head = cloud[:, :axes]
    rows, columns = np.tril_indices(axes)
    products = (head @ transposed(head))[:, rows, columns]
    rest = squared_norms(cloud[:, axes:])
    terms = np.column_stack([products, head.reshape(len(cloud), -1), np.ones(len(cloud)), rest])
    law = frame.law.in_dimensions(frame.dim)
    return Probes(law, head, terms.T.copy(), unit_square, unit_log_jacobian)


class Densities(NamedTuple):
    """The laws of `shift + root @ t`, for a standard t."""

    coefficients: Float[np.ndarray, "draws monomials"]
    log_jacobian: PerDraw

    @classmethod
    def of(cls, shift: Shifts, inverse_root: Matrices) -> "Densities":
        """Those with these shifts, and roots with these inverses."""
        count, axes, outputs = shift.shape
        precision = transposed(inverse_root) @ inverse_root
        pull = precision @ shift
        rows, columns = np.tril_indices(axes)
        quadratic = precision[:, rows, columns] * np.where(rows == columns, 1, 2)
        constant = np.sum(pull * shift, axis=(1, 2))
        parts = [quadratic, -2 * pull.reshape(count, -1), constant, np.ones(count)]
        log_jacobian = outputs * np.linalg.slogdet(inverse_root).logabsdet
        return cls(np.column_stack(parts), log_jacobian)

    def by_shape(self, probes: Probes, own_shape: Array) -> Float[Array, "draws cloud"]:
        """The probes' function of the shape, at each point's radius in each law. It is traced."""
        assert probes.by_shape is not None
        radii = jnp.sqrt(jnp.maximum(dot(self.coefficients, probes.monomials), 0))
        return probes.by_shape.at(own_shape[:, None], radii)

    def at(self, probes: Probes) -> Float[jax.Array, "draws cloud"]:
        """Each density at each point, in that point's unit. It is traced."""
        squares = dot(self.coefficients, probes.monomials)
        # The product cancels and needs its precision. What follows does not, and on a CPU it is
        # four times as fast in float32.
        law, square, log_jacobian, unit_square, unit_log_jacobian = cast(
            (probes.law, squares, self.log_jacobian, probes.unit_square, probes.unit_log_jacobian),
            np.dtype(np.float32),
        )
        unit = law.log_kernel(unit_square) + unit_log_jacobian
        log_density = law.log_kernel(jnp.maximum(square, 0)) + log_jacobian[:, None]
        return jnp.exp(log_density - unit).astype(squares.dtype)
