"""Compiled sums over the groups of draws that a jackknife leaves out."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxtp._core.devices import map_batch
from jaxtp._core.precision import in_float64, to_host
from jaxtp._core.trees import Tree, take_rows
from jaxtp._core.types import PerDraw

Shared = TypeVar("Shared")
Draws = TypeVar("Draws")
_CHUNKS_AT_ONCE = 32


def sum_by_group(
    summed: Callable[[Shared, tuple[PerDraw, Draws]], Tree],
    shared: Shared,
    weights: PerDraw,
    draws: Draws,
    groups: int,
    chunk: int = 32,
) -> Tree:
    """Each group's total of the traced `summed(shared, (weights, draws))` over chunks of draws."""
    # Every call has one shape, and so one compilation: gaps are filled with draws of no weight.
    shortest, longer = divmod(len(weights), groups)
    sizes = shortest + (np.arange(groups) < longer)
    places = np.arange(sizes[0] + -sizes[0] % chunk)
    members = np.where(places < sizes[:, None], (np.cumsum(sizes) - sizes)[:, None] + places, -1)
    chunks = members.reshape(-1, chunk)
    owners = np.repeat(np.arange(groups), len(chunks) // groups)
    chunks = np.pad(chunks, [(0, -len(chunks) % _CHUNKS_AT_ONCE), (0, 0)], constant_values=-1)

    totals: list[np.ndarray] = []
    with in_float64():
        for start in range(0, len(chunks), _CHUNKS_AT_ONCE):
            rows = chunks[start : start + _CHUNKS_AT_ONCE]
            batch = np.where(rows < 0, 0, weights[rows]), take_rows(draws, rows)
            leaves, structure = jax.tree.flatten(to_host(map_batch(summed, shared, batch)))
            totals = totals or [np.zeros((groups, *leaf.shape[1:])) for leaf in leaves]
            for total, leaf in zip(totals, leaves, strict=True):
                for owner, part in zip(owners[start:], leaf, strict=False):
                    total[owner] += part
    return jax.tree.unflatten(structure, totals)
