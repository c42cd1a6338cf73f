"""The posterior mean of each hidden layer's kernel, summed as the draws come."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.types import Array, Key
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.problem import Problem

_GROUPS = 32
_COPIES = 6  # The running sums, the results and their temporaries.


class Kernels(Observable):
    """Each Cˡ on the training rows. It is too large to store for every draw."""

    name = "kernels"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> Float[Array, "depth rows rows"]:
        rows = len(draw.problem.x)
        runs = [run.flattened or run.after for run in draw.layers if run is not None]
        return jnp.concatenate([run.matrix[:, :rows, :rows] for run in runs])

    def count_numbers(self, problem: Problem) -> int:
        return len(problem.widths) * len(problem.x) ** 2


def require_room_for_kernels(problem: Problem, num_chains: int) -> None:
    """Refuse kernels that do not fit in memory."""
    needed = 8 * (_COPIES + 2 * num_chains) * Kernels().count_numbers(problem)
    what = f"The kernels of {len(problem.widths)} layers on {len(problem.x):,} rows"
    require_memory(needed, what, "Use keep_kernels=False, or fewer rows.", host=True)


class Mean(NamedTuple):
    """A mean, and its standard error; that is infinite after a single group."""

    value: np.ndarray
    se: np.ndarray


class RunningMean:
    """The mean of about `expected` equally weighted arrays, with errors from consecutive groups."""

    def __init__(self, expected: int) -> None:
        self._group_size = math.ceil(expected / _GROUPS)
        self._count = 0
        self._open_sum = np.zeros(())
        self._sum_of_means = np.zeros(())
        self._sum_of_squares = np.zeros(())

    def add(self, draws: np.ndarray) -> None:
        """Take in more arrays, on a first axis."""
        for draw in draws:
            self._open_sum = self._open_sum + np.asarray(draw, np.float64)
            self._count += 1
            if self._count % self._group_size == 0:
                mean = self._open_sum / self._group_size
                self._sum_of_means = self._sum_of_means + mean
                self._sum_of_squares = self._sum_of_squares + mean**2
                self._open_sum = np.zeros(())

    def result(self) -> Mean:
        """The mean so far."""
        value = (self._group_size * self._sum_of_means + self._open_sum) / self._count
        groups = self._count // self._group_size
        if groups < 2:
            return Mean(value, np.full_like(value, np.inf))
        squares = np.maximum(self._sum_of_squares - self._sum_of_means**2 / groups, 0)
        return Mean(value, np.sqrt(squares / (groups - 1) * self._group_size / self._count))
