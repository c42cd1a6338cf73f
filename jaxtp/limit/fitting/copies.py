"""Rows that were entered more than once. Taken as new observations, they deny the noise."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Int

Originals = Int[np.ndarray, " rows"]
# In standard deviations.
_SAME = 1e-5
_NEAR = (1e-2, 1e-3, 1e-4)
_TREE_COLUMNS = 4
_MOST_NEAR = 4  # Near copies of a row, on average. More are a cluster of data.


def _levels(values: np.ndarray) -> Int[np.ndarray, "rows columns"]:
    """For each entry, the rank of its value among the distinct ones of its column."""
    columns = np.asarray(values, np.float64).reshape(len(values), -1)
    order = np.argsort(columns, axis=0)
    ordered = np.take_along_axis(columns, order, axis=0)
    rises = np.diff(ordered, axis=0, prepend=ordered[:1]) > _SAME * columns.std(axis=0)
    levels = np.empty_like(order)
    np.put_along_axis(levels, order, np.cumsum(rises, axis=0), axis=0)
    return levels


def _first_alike(levels: Int[np.ndarray, "rows columns"]) -> Originals:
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


class _Ties(NamedTuple):
    """Rows that are equal, and whether many others have equal inputs but different targets."""

    first: Originals
    are_replicated: bool


def _ties(x: np.ndarray, y: np.ndarray) -> _Ties:
    rows, of_x = np.arange(len(x)), _levels(x)
    first = _first_alike(np.hstack([of_x, _levels(y)]))
    copied = len(np.unique(first[first != rows]))
    differing = np.sum((first == rows) & (_first_alike(of_x) != rows))
    return _Ties(first, bool(differing > copied / 4))


def _ties_but_for_counters(x: np.ndarray, y: np.ndarray) -> Originals | None:
    """Rows that differ only in columns that always rise, if the others tell the rows apart."""
    rises = (np.diff(x, axis=0) > 0).all(axis=0)
    if rises.all() or not rises.any():
        return None
    ties = _ties(x[:, ~rises], y)
    are_few = 2 * len(np.unique(ties.first)) >= len(x)
    return ties.first if are_few and not ties.are_replicated else None


def _near_copies(x: np.ndarray, y: np.ndarray) -> Originals:
    """Rows that have lost digits. They are far closer than other rows are to each other."""
    both = np.column_stack([y, x])
    both = (both - both.mean(axis=0)) / np.where(both.std(axis=0) > 0, both.std(axis=0), 1)
    # A tree is slow in many dimensions, so it has the few columns with the most values.
    values = np.count_nonzero(np.diff(np.sort(both, axis=0), axis=0), axis=0)
    tree = scipy.spatial.KDTree(both[:, np.argsort(-values, kind="stable")[:_TREE_COLUMNS]])
    first = np.arange(len(x))
    for radius in _NEAR:
        near, further = tree.count_neighbors(tree, [radius, 10 * radius], np.inf) - len(x)
        if 2 * near > further and near <= _MOST_NEAR * len(x):
            earlier, later = tree.query_pairs(radius, np.inf, output_type="ndarray").T
            # With the very same inputs, a target that is close is a precise measurement.
            has_moved = (x[earlier] != x[later]).any(axis=1)
            is_copy = has_moved & (np.abs(both[earlier] - both[later]) <= radius).all(axis=1)
            np.minimum.at(first, later[is_copy], earlier[is_copy])
            break
    while (first[first] != first).any():
        first = first[first]
    return first


def originals(x: np.ndarray, y: np.ndarray) -> Originals:
    """For each row, the earliest one of which it is a copy, or else itself.

    Equal rows are no copies where the targets are coarse and repeated inputs often have different
    ones, as with ratings or counts. They are then what repeated measurement gives.
    """
    x, y = (np.asarray(each, np.float64).reshape(len(x), -1) for each in (x, y))
    ties = _ties(x, y)
    if ties.are_replicated and _is_rounded(y[np.unique(ties.first)]):
        return np.arange(len(x))
    first = _ties_but_for_counters(x, y)
    distinct, place = np.unique(ties.first if first is None else first, return_inverse=True)
    return distinct[_near_copies(x[distinct], y[distinct])][place]
