"""The predictions of one model, or of several that count alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp.model.laws.law import Components, Law
from jaxtp.model.laws.marginals import Marginals
from jaxtp.model.laws.standard import StandardLaw


class Pooled(NamedTuple):
    """Each model's location and scale at each row. They share a `standard` law."""

    standard: StandardLaw
    loc: Float[np.ndarray, "models rows"]
    scale: Float[np.ndarray, "models rows"]

    @classmethod
    def of(cls, laws: Sequence[Marginals]) -> "Pooled":
        """Those of these laws, which are on the host."""
        locs, scales = [each.loc for each in laws], [each.scale for each in laws]
        return cls(laws[0].law, np.stack(locs), np.stack(scales))

    @property
    def law(self) -> Law:
        """Their mixture. It computes in NumPy, which compiles nothing."""
        weights = np.full(len(self.loc), 1 / len(self.loc))
        return Law.of(self.standard, Components(weights, self.loc, self.scale))
