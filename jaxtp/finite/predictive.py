"""The marginals of a finite network: the public face of a `Law` with a component for each draw."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxtp._core.display import numbers_of
from jaxtp._core.errors import JaxtpError
from jaxtp._core.trees import join_rows, take_rows
from jaxtp._core.types import Shape
from jaxtp.finite.own_shapes import DrawnLaws
from jaxtp.finite.run.store import Store
from jaxtp.model.laws.law import Components, Law
from jaxtp.model.laws.marginals import as_probability, as_values


@dataclasses.dataclass(frozen=True)
class _StoredComponents:
    """Equally weighted records as components of this shape, a block at a time."""

    store: Store
    shape: Shape
    noisy: bool

    def __iter__(self) -> Iterator[Components]:
        blocks = self.store.blocks(
            lambda record: (record.loc, record.scale, record.noise_scale, record.own_shape)
        )
        for loc, scale, noise_scale, own_shape in blocks:
            if self.noisy:
                scale = np.hypot(scale, noise_scale[:, None])
            yield Components(
                weights=np.full(len(loc), 1 / self.store.count),
                loc=np.asarray(loc, np.float64).reshape(len(loc), *self.shape),
                scale=np.asarray(scale, np.float64).reshape(
                    *scale.shape, *[1] * (len(self.shape) - 1)
                ),
                own_shape=own_shape,
            )


class Mixture:
    """Marginal laws with the methods of `Marginals`, free of the readout's sampling noise.

    It streams over the draws, so its memory does not grow with their number.
    """

    def __init__(
        self,
        store: Store,
        laws: DrawnLaws,
        shape: Shape,
        order: Int[np.ndarray, " draws"],
        noisy: bool = False,
        has_density: bool = True,
    ) -> None:
        self._has_density = has_density
        self._law = Law(
            laws.standard, _StoredComponents(store, shape, noisy), store.count, laws.shapes
        )
        self._shape = shape
        self._order = order

    def __repr__(self) -> str:
        moments = f"mean={numbers_of(self.mean)}, std={numbers_of(self.std)}"
        return f"<Mixture of {self._law.count} draws: {moments}>"

    def components(
        self,
    ) -> tuple[
        float, Float[np.ndarray, "draws points *outputs"], Float[np.ndarray, "draws points"]
    ]:
        """The degrees of freedom, and each draw's location and its scale at each point.

        Under `ScaleMixture` each draw also has a standard law of its own, which these leave out.
        """
        (whole,) = law_by_chain(self).blocks
        scale = np.reshape(whole.scale, whole.loc.shape[:2])
        return float(self._law.standard.df), np.asarray(whole.loc), scale

    @property
    def mean(self) -> np.ndarray:
        """The mean."""
        return np.asarray(self._law.mean)

    @property
    def variance(self) -> np.ndarray:
        """The variance."""
        return np.asarray(self._law.variance)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation."""
        return np.asarray(self._law.std)

    def cdf(self, value: ArrayLike) -> np.ndarray:
        """P(f ≤ value)."""
        return np.asarray(self._law.cdf(as_values(value, self._shape)))

    def log_prob(self, value: ArrayLike) -> np.ndarray:
        """The log density."""
        if not self._has_density:
            raise JaxtpError(
                "Under this likelihood a draw may leave f no variance, so the draws give it no "
                "density. To score new observations, use noisy_predictive.log_prob(y)."
            )
        return np.asarray(self._law.log_prob(as_values(value, self._shape)))

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The value below which f lies with probability `q`."""
        levels = as_values(as_probability(q, "q"), self._shape)
        return np.asarray(self._law.quantile(levels.astype(np.float64)))

    def interval(self, level: ArrayLike = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval with probability `level`."""
        tail = (1 - as_probability(level, "level")) / 2
        return self.quantile(tail), self.quantile(1 - tail)


def law_by_chain(mixture: Mixture) -> Law:
    """The mixture's law in memory, with chains end to end."""
    whole = join_rows(list(mixture._law.blocks))
    return Law.of(mixture._law.standard, take_rows(whole, mixture._order), mixture._law.shapes)
