"""A layer's moments T(Σ) in the limit, and their derivatives by central differences.

Automatic derivatives are NaN or infinite at a correlation of ±1, as on the diagonal and between
repeated or opposite rows, and they miss the jump of a step function. Differences need float64,
so they are taken in it whatever the precision of the neurons.
"""

import functools

import jax
import numpy as np

from jaxtp._core.cores import count_cores, map_on_cores
from jaxtp._core.devices import on_accelerator
from jaxtp._core.precision import in_float64
from jaxtp._core.types import Array
from jaxtp._numerics.special import reciprocal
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


class Activated:
    """T(Σ) for one activation and one Σ, on the host."""

    def __init__(self, activation: Activation, sigma: np.ndarray) -> None:
        self._activation = activation
        self._variances = sigma.diagonal()
        self._inverse = reciprocal(self._variances)
        root = np.sqrt(self._inverse)
        self._rho = np.clip(sigma * root[:, None] * root, -1, 1)
        np.fill_diagonal(self._rho, 1)
        self._lower = np.tril_indices(len(sigma))
        self.moments = self._at(self._rho)

    def _triangle(self, rho: np.ndarray, row: float, column: float) -> np.ndarray:
        rows, columns = self._lower
        first, second = self._variances[rows] * (1 + row), self._variances[columns] * (1 + column)
        arguments = np.array([first, second, rho[self._lower] * np.sqrt(first * second)])
        count = 1 if on_accelerator() else count_cores()
        padded = np.pad(arguments, [(0, 0), (0, -len(rows) % count)], mode="edge")
        parts = [tuple(part) for part in np.split(padded, count, axis=1)]
        with in_float64():
            values = map_on_cores(functools.partial(_pairs, self._activation), parts)
        return np.concatenate(values)[: len(rows)]

    def _at(self, rho: np.ndarray, row: float = 0.0, column: float = 0.0) -> np.ndarray:
        """T at these correlations, with these relative changes in the two variances."""
        values = np.empty(rho.shape)
        lower = self._triangle(rho, row, column)
        values.T[self._lower] = lower if row == column else self._triangle(rho, column, row)
        values[self._lower] = lower
        return values

    def step(self, weight_var: float, dtype: np.dtype) -> Derivatives:
        """The derivatives in the moments below, which are in `dtype` and enter Σ by this factor."""
        eps = float(np.finfo(np.float64).eps)
        h, rho, centre = eps**0.2, self._rho, self.moments
        # Points whose correlation is ±1 keep it at any width, so it needs no derivative there.
        room = (1 - rho) * (1 + rho)
        free = room > eps**0.5
        rho_step = h * room * free
        per_rho = reciprocal(rho_step)

        above, below = self._at(rho + rho_step), self._at(rho - rho_step)
        wider, narrower = self._at(rho, row=h), self._at(rho, row=-h)
        rho_bend = above + below - 2 * centre
        row_bend = wider + narrower - 2 * centre
        with_rho = self._at(rho + rho_step, row=h) + self._at(rho - rho_step, row=-h) - 2 * centre
        with_column = self._at(rho, row=h, column=h) + self._at(rho, row=-h, column=-h) - 2 * centre
        # Nearer to ±1 the correlation's variance is below rounding, which this would magnify.
        curved = room > float(np.finfo(dtype).eps) ** 0.5
        return Derivatives(
            unit=weight_var * self._inverse,
            rho=rho,
            by_rho=(above - below) * per_rho / 2,
            by_row=(wider - narrower) / (2 * h),
            by_rho_rho=rho_bend * per_rho**2 * curved,
            by_rho_row=(with_rho - rho_bend - row_bend) * per_rho / (2 * h),
            by_row_row=row_bend / h**2,
            by_row_column=(with_column - row_bend - row_bend.T) / (2 * h**2),
        )

    def steepness(self, step: Derivatives) -> float:
        """The largest slope of its step, from one correlation to the next."""
        inverse = reciprocal(np.sqrt(self.moments.diagonal()))
        return float(np.max(np.abs(step.by_rho) * inverse[:, None] * inverse))
