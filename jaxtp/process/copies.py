"""Rows that were entered more than once. Taken as new observations, they deny the noise."""

import numpy as np
from jaxtyping import Int

_SAME = 1e-5  # In standard deviations. A copy may have been saved with fewer digits.


def _levels(values: np.ndarray) -> Int[np.ndarray, "rows columns"]:
    """For each entry, the rank of its value among the distinct ones of its column."""
    columns = np.asarray(values, np.float64).reshape(len(values), -1)
    order = np.argsort(columns, axis=0)
    ordered = np.take_along_axis(columns, order, axis=0)
    rises = np.diff(ordered, axis=0, prepend=ordered[:1]) > _SAME * columns.std(axis=0)
    levels = np.empty_like(order)
    np.put_along_axis(levels, order, np.cumsum(rises, axis=0), axis=0)
    return levels


def _first_alike(levels: Int[np.ndarray, "rows columns"]) -> Int[np.ndarray, " rows"]:
    _, first, group = np.unique(levels, axis=0, return_index=True, return_inverse=True)
    return first[group.ravel()]


def _is_rounded(y: np.ndarray) -> bool:
    """Whether these targets are so coarse that equal ones come by chance."""
    for column in y.reshape(len(y), -1).T:
        gaps = np.diff(np.unique(column))
        recurs = len(gaps) < 0.75 * len(column)
        if not (recurs or np.mean(gaps < 1.5 * gaps.min()) > 0.25):
            return False
    return True


def originals(x: np.ndarray, y: np.ndarray) -> Int[np.ndarray, " rows"]:
    """For each row, the earliest one of which it is a copy, or else itself.

    Equal rows are no copies where the targets are coarse and repeated inputs often have different
    ones, as with ratings or counts. They are then what repeated measurement gives.
    """
    rows, of_x = np.arange(len(x)), _levels(x)
    first = _first_alike(np.hstack([of_x, _levels(y)]))
    distinct = first == rows
    copied = len(np.unique(first[~distinct]))
    differing = np.sum(distinct & (_first_alike(of_x) != rows))
    is_chance = differing > copied / 4 and _is_rounded(y[distinct])
    return rows if is_chance else first
