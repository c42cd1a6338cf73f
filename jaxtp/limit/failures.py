"""Telling the user why conditioning failed, or lost its digits."""

import warnings

import numpy as np
from jaxtyping import Bool

from jaxtp._core.errors import PrecisionWarning
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Array, Scalar
from jaxtp.limit.rows import Rows
from jaxtp.model.conditioning import gram

_MAGNIFIED = 100


def _or_float64(dtype: np.dtype) -> str:
    return (
        "" if dtype == np.float64 else ', or use float64: jax.config.update("jax_enable_x64", True)'
    )


def warn_of_rounding(is_rounding: Bool[Array, " points"], dtype: np.dtype) -> None:
    """Warn the caller of `predict` or `joint` of the points whose variance is mostly rounding."""
    if not is_traced(is_rounding) and (rows := np.flatnonzero(np.asarray(is_rounding))).size:
        warnings.warn(
            f"Rounding in {dtype} spoils the variance at row {rows[0]} of x (counting from 0; "
            f"{rows.size} such in all). Standardise x or raise the noise{_or_float64(dtype)}.",
            PrecisionWarning,
            stacklevel=3,
        )


def _exact_repeat(rows: Rows, noise: Scalar) -> tuple[int, int] | None:
    """The first two equal rows that have no noise."""
    exact = np.flatnonzero(np.asarray(rows.noise(noise)) == 0)
    seen: dict[tuple[float, ...], int] = {}
    for index, row in zip(exact.tolist(), np.asarray(rows.x)[exact], strict=True):
        if (first := seen.setdefault(tuple(row.flat), index)) != index:
            return first, index
    return None


def cause_of_failure(
    rows: Rows, noise: Scalar, conditioned: gram.Conditioned, rounding: Scalar
) -> str:
    """The likeliest reason why a process is not `ok`, with what to do about it."""
    if (reason := conditioned.sigma2.failure()) and gram.is_factorised(conditioned, rounding):
        return reason
    if not is_traced(rows, noise) and (repeat := _exact_repeat(rows, noise)):
        first, second = repeat
        return (
            f"Rows {first} and {second} of x (counting from 0) are repeated and the noise "
            "is zero. Give a positive noise_ratio or noise_var, or merge the rows."
        )
    dtype = rows.x.dtype
    if not is_traced(rounding) and rounding > _MAGNIFIED * np.finfo(dtype).eps:
        return (
            f"The inputs or the variances are so large that {dtype} cannot tell close rows "
            f"apart. Standardise x, lower weight_var or raise the noise{_or_float64(dtype)}."
        )
    return (
        f"The kernel plus the noise is singular or overflows in {dtype}. Raise the noise "
        f"(noise_ratio or noise_var) or standardise x and y{_or_float64(dtype)}."
    )
