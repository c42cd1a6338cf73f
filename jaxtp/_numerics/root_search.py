"""The one search behind every quantile: Newton's method, kept within a bracket."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.precision import namespace, on_host
from jaxtp._core.types import Array


class Trial(NamedTuple):
    """How far a falling function is above its goal, and where to try next. NaN means halfway."""

    miss: Array
    proposal: Array | float = np.nan


class _Search(NamedTuple):
    place: Array
    low: Array
    high: Array
    change: Array
    steps: Array | int


def find_root(
    attempt: Callable[[Array], Trial],
    start: Array,
    bracket: tuple[Array | float, Array | float],
    tolerance: Callable[[Array], Array | float] = lambda place: 0.0,
    most_steps: int = 100,
) -> Array:
    """Where each miss is zero, in NumPy or in JAX as `start` is. A miss of NaN gives NaN."""
    xp = namespace(start)

    def step(now: _Search) -> _Search:
        miss, proposal = attempt(now.place)
        low, high = xp.where(miss > 0, now.place, now.low), xp.where(miss > 0, now.high, now.place)
        place = xp.where((low <= proposal) & (proposal <= high), proposal, (low + high) / 2)
        place = xp.where(xp.isnan(miss), miss, place)
        return _Search(place, low, high, xp.abs(place - now.place), now.steps + 1)

    def is_moving(now: _Search) -> Array:
        return xp.any(now.change > tolerance(now.place)) & (now.steps < most_steps)

    low, high, far = (xp.zeros_like(start) + each for each in (*bracket, np.inf))
    search = _Search(start, low, high, far, 0)
    if not on_host(start):
        return jax.lax.while_loop(is_moving, step, search).place
    while is_moving(search):
        search = step(search)
    return search.place
