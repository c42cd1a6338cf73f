"""Integrals of exp(g(v)) over the real line, with the nodes placed by the integrand.

A search finds the stretch on which g is near its peak. The trapezoid rule then runs in u, where
v = centre + width × sinh(u), and for a smooth g its error falls exponentially with the nodes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxtp._core.types import Array, Scalar

PerNode = Float[Array, " nodes"]
LogIntegrand = Callable[[PerNode], PerNode]
DEPTH = 40.0  # How far below its peak g is followed.
_BULK_DEPTH = 3.0
_SEARCH_NODES = 64
_MOST_ROUNDS = 24
_NEWTON_STEPS = 3
_TOLERANCE = 3e-7


def reach_of(dtype: np.dtype) -> float:
    """The largest |v|. A density may square exp(v), which must not overflow."""
    return 300.0 if dtype == np.float64 else 40.0


def tolerance_of(dtype: np.dtype) -> float:
    """The relative error that an integral may have."""
    return max(_TOLERANCE, 1000 * float(jnp.finfo(dtype).eps))


def _stretch(nodes: PerNode, values: PerNode, depth: float) -> tuple[Scalar, Scalar]:
    """The ends of the stretch within `depth` of the peak, each one node further out."""
    near = values >= values.max() - depth
    step = nodes[1] - nodes[0]
    low = jnp.min(jnp.where(near, nodes, nodes[-1])) - step
    high = jnp.max(jnp.where(near, nodes, nodes[0])) + step
    return jnp.maximum(low, nodes[0]), jnp.minimum(high, nodes[-1])


class _Search(NamedTuple):
    ends: tuple[Scalar, Scalar]
    bulk: tuple[Scalar, Scalar]
    is_closing: Bool[Array, ""]
    rounds: Array


def _search(g: LogIntegrand, dtype: np.dtype, depth: float) -> _Search:
    def close_in(search: _Search) -> _Search:
        low, high = search.ends
        nodes = low + (high - low) * np.linspace(0, 1, _SEARCH_NODES, dtype=dtype)
        values = g(nodes)
        # Far out a density may overflow. Among the final nodes that would still show, as NaN.
        values = jnp.where(values < jnp.inf, values, -jnp.inf)
        ends = _stretch(nodes, values, depth)
        is_closing = ends[1] - ends[0] < (high - low) / 2
        return _Search(ends, _stretch(nodes, values, _BULK_DEPTH), is_closing, search.rounds + 1)

    reach = jnp.array(reach_of(dtype), dtype)
    first = _Search((-reach, reach), (-reach, reach), jnp.array(True), jnp.array(0))
    return jax.lax.while_loop(
        lambda search: search.is_closing & (search.rounds < _MOST_ROUNDS), close_in, first
    )


class LineRule(NamedTuple):
    """The nodes, at u = `first`, `first + step` …, and the logarithm of each one's term."""

    centre: Scalar
    width: Scalar
    first: Scalar
    step: Scalar
    log_terms: PerNode

    def at(self, index: Array) -> Array:
        """v at a node's number, which may be fractional."""
        return self.centre + self.width * jnp.sinh(self.first + self.step * index)

    @property
    def nodes(self) -> PerNode:
        """v at every node."""
        return self.at(np.arange(len(self.log_terms), dtype=self.log_terms.dtype))

    @property
    def _peak(self) -> Scalar:
        return jax.lax.stop_gradient(self.log_terms.max())

    @property
    def _terms(self) -> PerNode:
        return jnp.exp(self.log_terms - self._peak)

    @property
    def _validity(self) -> Scalar:
        """One, or NaN unless coarser rules show the sum to have settled, with nothing outside."""
        terms, eps = jax.lax.stop_gradient(self._terms), float(jnp.finfo(self.log_terms.dtype).eps)
        quarters = jnp.pad(terms, (0, -len(terms) % 4)).reshape(-1, 4).sum(axis=0)
        of_half = jnp.abs(quarters[0] + quarters[2] - quarters[1] - quarters[3])
        of_quarter = jnp.abs(4 * quarters - terms.sum()).max()
        # Doubling the nodes once more gains at least as much as it did the time before.
        error = of_half * of_half / jnp.maximum(of_quarter, of_half + eps)
        outside = (terms[0] + terms[-1]) * len(terms) / DEPTH
        allowed = tolerance_of(terms.dtype) + 10 * eps * jnp.abs(self._peak)
        return jnp.where(error + outside <= allowed * terms.sum(), 1, jnp.nan).astype(terms.dtype)

    @property
    def log_integral(self) -> Scalar:
        """The logarithm of the integral; NaN if it has not converged."""
        return self._validity * (self._peak + jnp.log(self._terms.sum()))

    @property
    def weights(self) -> PerNode:
        """Each node's share of the integral; NaN if it has not converged."""
        return self._validity * self._terms / self._terms.sum()

    def quantile(self, level: Scalar) -> Scalar:
        """The v below which this share of the integral lies. Between nodes the share is cubic."""
        density = self.weights
        padded = jnp.pad(density, 1)
        below = jnp.cumsum(density) - density / 2 - (padded[2:] - padded[:-2]) / 24
        cell = jnp.clip(jnp.sum(below <= level) - 1, 0, len(density) - 2)
        mass, left, right = below[cell + 1] - below[cell], density[cell], density[cell + 1]
        square, cube = 3 * mass - 2 * left - right, left + right - 2 * mass
        wanted, tiny = level - below[cell], jnp.finfo(density.dtype).tiny
        part = jnp.clip(wanted / jnp.maximum(mass, tiny), 0, 1)
        for _ in range(_NEWTON_STEPS):
            miss = part * (left + part * (square + part * cube)) - wanted
            slope = left + part * (2 * square + 3 * part * cube)
            part = jnp.clip(part - miss / jnp.maximum(slope, tiny), 0, 1)
        return self.at(cell + part)


def rule_for(g: LogIntegrand, dtype: np.dtype, count: int, depth: float = DEPTH) -> LineRule:
    """The rule with `count` nodes. Derivatives pass through g, and do not move the nodes."""
    # No derivative may enter the search's loop, so what g closes over is stopped beforehand.
    pure, closed_over = jax.closure_convert(g, np.zeros(_SEARCH_NODES, dtype))
    held = jax.lax.stop_gradient(closed_over)
    search = _search(lambda nodes: pure(nodes, *held), dtype, depth)
    (low, high), (bulk_low, bulk_high) = search.ends, search.bulk
    centre = (bulk_low + bulk_high) / 2
    width = jnp.maximum((bulk_high - bulk_low) / 2, jnp.finfo(dtype).eps)
    first, last = jnp.arcsinh((low - centre) / width), jnp.arcsinh((high - centre) / width)
    step = (last - first) / (count - 1)
    growth = jnp.exp(first + step * np.arange(count, dtype=dtype))
    nodes = centre + width * (growth - 1 / growth) / 2
    spacing = step * width * (growth + 1 / growth) / 2
    return LineRule(centre, width, first, step, g(nodes) + jnp.log(spacing))
