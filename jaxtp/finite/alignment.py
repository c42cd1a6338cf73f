"""The centred alignment of the last hidden kernel with the targets: the cosine of the two.

Centring takes off the readout's bias, and a cosine ignores its gain. So the readout's covariance
has the same alignment as the last hidden kernel.
"""

import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import dot, namespace
from jaxtp._core.types import Array, Key, Scalar, Square, Targets
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.problem import Problem


def _centred(values: Array) -> Array:
    return values - values.mean(axis=0)


def _cosine(product: Scalar, square: Scalar) -> Scalar:
    return product / namespace(square).where(square > 0, square, 1) ** 0.5


class Alignment(Observable):
    """That of each draw. `targets` are centred, and scaled so that their y yᵀ has length one."""

    name = "kernel alignment"
    is_figure = False

    targets: Targets

    @classmethod
    def of(cls, problem: Problem) -> "Alignment | None":
        """That with a problem's targets, if they vary. Classes count as one-hot rows."""
        y = np.asarray(problem.y, np.float64)
        if not len(y) or not np.ptp(y, axis=0).any():
            return None
        if y.shape[1] < problem.outputs:
            y = np.eye(problem.outputs)[y[:, 0].astype(int)]
        y = _centred(y) / np.abs(_centred(y)).max()
        return cls((y / np.sqrt(np.linalg.norm(y.T @ y))).astype(problem.y.dtype))

    def of_kernel(self, kernel: Square) -> Scalar:
        """That of a kernel on the training rows. A constant one has zero."""
        centred = _centred(_centred(kernel).T)
        product = (self.targets * (centred @ self.targets)).sum()
        return _cosine(product, (centred**2).sum())

    def _of_design(self, design: Float[Array, "rows features"]) -> Scalar:
        """The same, with no matrix of rows × rows."""
        centred = _centred(design)
        product = (dot(centred.T, self.targets) ** 2).sum()
        return _cosine(product, (dot(centred.T, centred) ** 2).sum())

    def observe(self, key: Key, draw: HiddenDraw) -> Scalar:
        rows = draw.points.train
        if draw.design is not None:
            return self._of_design(draw.design[:rows])
        return self.of_kernel(draw.kernel.matrix[:rows, :rows])
