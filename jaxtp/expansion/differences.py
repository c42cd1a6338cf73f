"""A layer's moments T(Σ) in the limit, and their derivatives by central differences.

Automatic derivatives are NaN or infinite at a correlation of ±1, as on the diagonal and between
repeated or opposite rows, and they miss the jump of a step function. Differences need float64,
so they are taken in it whatever the precision of the neurons.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.cores import count_cores, map_on_cores
from jaxtp._core.devices import on_accelerator
from jaxtp._core.precision import in_float64
from jaxtp._core.types import Array
from jaxtp._numerics.special import reciprocal
from jaxtp.expansion.response import Response
from jaxtp.expansion.steps import Derivatives
from jaxtp.limit.kernels.blocks import block_side, map_rows
from jaxtp.nn.activations import Activation
from jaxtp.nn.layers.base import Integration
from jaxtp.nn.layers.elementwise import pair_kernel

_BLOCK_SIDE = 32


@functools.partial(jax.jit, static_argnums=0)
def _pairs(activation: Activation, arguments: tuple[Array, Array, Array]) -> Array:
    pair = pair_kernel(activation, Integration())
    return map_rows(lambda some: pair(*some), arguments, block_side(_BLOCK_SIDE) ** 2)


class Pairs(NamedTuple):
    """Pairs of pre-activations, on the host: their correlations, and variances that broadcast."""

    activation: Activation
    rho: np.ndarray
    row_var: np.ndarray
    column_var: np.ndarray

    @classmethod
    def of(
        cls, activation: Activation, cov: np.ndarray, row_var: np.ndarray, column_var: np.ndarray
    ) -> "Pairs":
        """Those with these covariances."""
        rho = cov * np.sqrt(reciprocal(row_var)) * np.sqrt(reciprocal(column_var))
        return cls(activation, np.clip(rho, -1, 1), row_var, column_var)

    def moments(
        self, rho: np.ndarray | float = 0.0, row: float = 0.0, column: float = 0.0
    ) -> np.ndarray:
        """T, after a change in the correlations and relative changes in the two variances."""
        first, second = self.row_var * (1 + row), self.column_var * (1 + column)
        cov = (self.rho + rho) * np.sqrt(first) * np.sqrt(second)
        arguments = np.reshape(np.broadcast_arrays(first, second, cov), (3, -1))
        count = 1 if on_accelerator() else count_cores()
        padded = np.pad(arguments, [(0, 0), (0, -cov.size % count)], mode="edge")
        parts = [tuple(part) for part in np.split(padded, count, axis=1)]
        with in_float64():
            values = map_on_cores(functools.partial(_pairs, self.activation), parts)
        return np.concatenate(values)[: cov.size].reshape(cov.shape)

    def response(self, centre: np.ndarray, dtype: np.dtype) -> Response:
        """The derivatives of T, which is `centre`, for moments below that are in `dtype`."""
        eps = float(np.finfo(np.float64).eps)
        h = eps**0.2
        # Points whose correlation is ±1 keep it at any width, so it needs no derivative there.
        room = (1 - self.rho) * (1 + self.rho)
        rho_step = h * room * (room > eps**0.5)
        per_rho = reciprocal(rho_step)

        def differences(rho: int, row: int, column: int) -> tuple[np.ndarray, np.ndarray]:
            up, down = (
                self.moments(s * rho * rho_step, s * row * h, s * column * h) for s in (1, -1)
            )
            return (up - down) / 2, up + down - 2 * centre

        rho_slope, rho_bend = differences(1, 0, 0)
        row_slope, row_bend = differences(0, 1, 0)
        column_slope, column_bend = differences(0, 0, 1)
        _, rho_row = differences(1, 1, 0)
        _, rho_column = differences(1, 0, 1)
        _, row_column = differences(0, 1, 1)
        # Nearer to ±1 the correlation's variance is below rounding, which this would magnify.
        curved = room > float(np.finfo(dtype).eps) ** 0.5
        return Response(
            by_rho=rho_slope * per_rho,
            by_row=row_slope / h,
            by_column=column_slope / h,
            by_rho_rho=rho_bend * per_rho**2 * curved,
            by_row_row=row_bend / h**2,
            by_column_column=column_bend / h**2,
            by_rho_row=(rho_row - rho_bend - row_bend) * per_rho / (2 * h),
            by_rho_column=(rho_column - rho_bend - column_bend) * per_rho / (2 * h),
            by_row_column=(row_column - row_bend - column_bend) / (2 * h**2),
        )


def steepness_of(by_rho: Array, row_moment: Array, column_moment: Array) -> float:
    """The largest slope from one correlation to the next, given each point's own moment after."""
    return float(np.max(np.abs(by_rho) * reciprocal(np.sqrt(row_moment) * np.sqrt(column_moment))))


class Activated:
    """T(Σ) for one activation and one Σ, on the host."""

    def __init__(self, activation: Activation, sigma: np.ndarray) -> None:
        self._variances = variances = sigma.diagonal()
        self._lower = rows, columns = np.tril_indices(len(sigma))
        self._pairs = Pairs.of(activation, sigma[self._lower], variances[rows], variances[columns])
        self._pairs.rho[rows == columns] = 1
        moments = self._pairs.moments()
        self.moments = self._square(moments, moments)

    def _square(self, lower: Array, upper: Array) -> np.ndarray:
        values = np.empty((len(self._variances),) * 2)
        values.T[self._lower] = upper
        values[self._lower] = lower
        return values

    def step(self, weight_var: float, dtype: np.dtype) -> Derivatives:
        """The derivatives in the moments below, which are in `dtype` and enter Σ by this factor."""
        found, rho = self._pairs.response(self.moments[self._lower], dtype), self._pairs.rho
        return Derivatives(
            unit=weight_var * reciprocal(self._variances),
            rho=self._square(rho, rho),
            by_rho=self._square(found.by_rho, found.by_rho),
            by_row=self._square(found.by_row, found.by_column),
            by_rho_rho=self._square(found.by_rho_rho, found.by_rho_rho),
            by_rho_row=self._square(found.by_rho_row, found.by_rho_column),
            by_row_row=self._square(found.by_row_row, found.by_column_column),
            by_row_column=self._square(found.by_row_column, found.by_row_column),
        )

    def steepness(self, step: Derivatives) -> float:
        """That of its step."""
        own = self.moments.diagonal()
        return steepness_of(step.by_rho, own[:, None], own)
