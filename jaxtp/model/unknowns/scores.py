"""One prior as a function of a *score*, which is about standard normal under it.

The function is a spline through the prior's quantiles, and needs only its density. It need not be
accurate, since each score comes with its exact density.
"""

import math
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import in_float64
from jaxtp._core.types import Array

_STEP = 0.25  # Between the scores of the knots.
_SCORES = _STEP * np.arange(-24, 25)
_NODES = 4097
_ZOOMS = 4
_DEPTH = 30.0  # The density counts down to this far below its peak, in its logarithm.
_LEAST_LOG_DENSITY = -1e30


def reach_of(dtype: np.dtype) -> float:
    """The size of a value's logarithm at which its prior is cut off, lest kernels overflow."""
    return math.log(1e30 if dtype == np.float64 else 1e10)


class OnLine(Protocol):
    """A law of positive values, as `ScalePrior.on_line` gives it."""

    def on_line(self, place: Array) -> tuple[Array, Array]: ...


@jax.jit
def _log_densities(law: OnLine, places: Array) -> Array:
    return jax.vmap(law.on_line)(places)[1]


def _quantiles(law: OnLine, name: str) -> Float[np.ndarray, " knots"]:
    high = reach_of(np.dtype(np.float64))
    low = -high
    for _ in range(_ZOOMS):
        places = np.linspace(low, high, _NODES)
        logs = np.nan_to_num(np.asarray(_log_densities(law, places)), nan=-np.inf, neginf=-np.inf)
        if not np.isfinite(logs.max()):
            raise JaxtpError(f"The prior on {name} has no finite density from 1e-30 to 1e30.")
        counted = np.flatnonzero(logs >= logs.max() - _DEPTH)
        low, high = places[np.clip([counted[0] - 1, counted[-1] + 1], 0, _NODES - 1)]
    masses = np.exp(logs - logs.max())
    below = np.cumsum(masses) - masses / 2
    return np.interp(ndtr(_SCORES), below / masses.sum(), places)


class Scored(eqx.Module):
    """A law, and the places on its line of the quantiles at evenly spaced scores."""

    law: OnLine
    knots: Float[Array, " knots"]

    @classmethod
    def of(cls, law: OnLine, name: str) -> "Scored":
        """That of the prior on this field."""
        with in_float64():
            return cls(law, _quantiles(law, name))

    def _place(self, scores: Array) -> tuple[Array, Array]:
        """The cubic B-spline and its slope. It rises as its knots do, and has straight ends."""
        knots = jnp.asarray(self.knots, scores.dtype)
        rises = jnp.pad(jnp.diff(knots), 1, mode="edge")  # Number i leads to knot i.
        position = (scores - float(_SCORES[0])) / _STEP
        index = jnp.clip(jnp.floor(position), -1, len(knots) - 1)
        t = position - index  # It leaves (0, 1) only where the three rises are equal.
        left, middle, right = (
            rises[jnp.clip(index.astype(int) + shift, 0, len(knots))] for shift in range(3)
        )
        start = jnp.append(knots[0] - rises[0], knots)[index.astype(int) + 1]
        place = start + middle * t + ((middle - left) * (1 - t) ** 3 + (right - middle) * t**3) / 6
        slope = middle + ((left - middle) * (1 - t) ** 2 + (right - middle) * t**2) / 2
        return place, slope / _STEP

    def at(self, scores: Float[Array, " count"]) -> tuple[Array, Array]:
        """The logarithms of the values, and of the scores' densities."""
        places, slopes = self._place(scores)
        reach = reach_of(scores.dtype)
        within = jnp.clip(places, -reach, reach)
        log_values, log_densities = jax.vmap(self.law.on_line)(within)
        log_densities = jnp.maximum(log_densities, _LEAST_LOG_DENSITY) - (places - within) ** 2
        return log_values.astype(scores.dtype), log_densities.astype(scores.dtype) + jnp.log(slopes)
