"""The posterior mean of each hidden layer's kernel, summed as the draws come."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.memory import require_memory
from jaxtp._core.types import Array, Key
from jaxtp._numerics.running_mean import Mean, RunningMean
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.samplers.superchains import SUPERCHAINS
from jaxtp.nn.layers.base import Points

_GROUPS = 32
_COPIES = 8  # The running sums, the results and their temporaries.


class Kernels(Observable):
    """Each Cˡ on the training rows. It is too large to store for every draw."""

    name = "kernels"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> Float[Array, "depth rows rows"]:
        rows = draw.points.train
        runs = [run.flattened or run.after for run in draw.layers if run is not None]
        return jnp.concatenate([run.matrix[:, :rows, :rows] for run in runs])

    def count_numbers(self, depth: int, points: Points) -> int:
        return depth * points.train**2


def require_room_for_kernels(problem: Problem, num_chains: int) -> None:
    """Refuse kernels that do not fit in memory."""
    needed = (
        8
        * (_COPIES + 3 * num_chains)
        * Kernels().count_numbers(len(problem.widths), problem.points)
    )
    what = f"The kernels of {len(problem.widths)} layers on {len(problem.x):,} rows"
    require_memory(needed, what, "Use keep_kernels=False, or fewer rows.", host=True)


class MeanOfChains:
    """The mean of about `expected` equally weighted arrays, which come from the chains in turn.

    The error is from the spread of groups, each a stretch of one independent family of chains.
    `family_of` numbers each chain's family, from zero.
    """

    def __init__(self, expected: int, family_of: Sequence[int] = (0,)) -> None:
        self._family_of = family_of
        families = max(family_of) + 1
        # Many chains are short, and the stretches of a short chain are alike.
        stretches = 1 if families >= SUPERCHAINS else math.ceil(_GROUPS / families)
        self._stretch = len(family_of) * math.ceil(expected / len(family_of) / stretches)
        self._count = 0
        self._open = [RunningMean()] * families
        self._closed = RunningMean()

    def add(self, draws: np.ndarray) -> None:
        """Take in more arrays, on a first axis."""
        for draw in draws:
            family = self._family_of[self._count % len(self._family_of)]
            self._open[family] = self._open[family].including(np.asarray(draw, np.float64))
            self._count += 1
            if self._count % self._stretch == 0:
                self._closed, self._open = self._of_groups(), [RunningMean()] * len(self._open)

    def _of_groups(self) -> RunningMean:
        whole = self._closed
        for group in self._open:
            if group.size:
                whole = whole.including(group.mean, int(group.size))
        return whole

    def result(self) -> Mean:
        """The mean so far. After a single group its error is infinite."""
        whole = self._of_groups()
        return whole.result() if whole.parts > 1 else Mean(whole.mean, whole.mean + np.inf)
