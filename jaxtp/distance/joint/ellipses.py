"""A finite posterior at the test points: a weighted mixture of the draws' elliptical laws."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, PerDraw
from jaxtp._numerics.estimate import group_sums
from jaxtp.distance.joint.axes import Cloud

Shifts = Float[np.ndarray, "draws axes outputs"]
Matrices = Float[np.ndarray, "draws axes axes"]
_CHUNK = 250


class Change(NamedTuple):
    """Changes in the limit's whitened location, scale matrix and shape, with mean zero."""

    shift: Shifts
    scale_matrix: Matrices
    own_shape: Array | None = None


class Ellipses(NamedTuple):
    """Each draw's law is that of `shift + root @ t`, whitened, where t has the standard law.

    `root` is lower triangular. `control` is `None` if the draws have no control variate. With
    an `own_shape`, each t has the law of that shape.
    """

    weights: PerDraw
    shift: Shifts
    root: Matrices
    control: Change | None
    own_shape: Array | None = None

    def halves(self) -> tuple["Ellipses", "Ellipses"]:
        """Two nearly independent parts."""
        middle = len(self.weights) // 2
        first, second = take_rows(self, slice(middle)), take_rows(self, slice(middle, None))
        return first.normalised(), second.normalised()

    def normalised(self) -> "Ellipses":
        """The same with weights that sum to one."""
        return self._replace(weights=self.weights / self.weights.sum())

    def longest(self, count: int) -> "Ellipses":
        """The laws of the first `count` coordinates."""
        control = self.control
        if control is not None:
            matrices = control.scale_matrix[:, :count, :count]
            control = Change(control.shift[:, :count], matrices, control.own_shape)
        root = self.root[:, :count, :count]
        return Ellipses(self.weights, self.shift[:, :count], root, control, self.own_shape)

    def group_control(self, groups: int) -> Change | None:
        """The sums of `control` over each group."""
        return jax.tree.map(lambda values: group_sums(values, groups), self.control)


def chunks_of(count: int) -> list[slice]:
    """Consecutive rows, few enough at a time that their matrices stay in the cache."""
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def transposed(matrices: np.ndarray) -> np.ndarray:
    """Each matrix transposed."""
    return matrices.swapaxes(-1, -2)


def squared_norms(cloud: Cloud) -> Float[np.ndarray, " cloud"]:
    """The squared length of each point."""
    return np.sum(cloud**2, axis=(1, 2))
