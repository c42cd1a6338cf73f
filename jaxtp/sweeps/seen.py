"""Which held-out rows a model has seen already, in its fit or among its training rows."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

Rows = Float[np.ndarray, "rows values"]
Marked = Bool[np.ndarray, " rows"]
# In standard deviations. A table that was written out again may have lost its last digits.
_SAME_ROW = 1e-3


def rows_of(x: np.ndarray, y: np.ndarray) -> Rows:
    """Each row's inputs, followed by its targets."""
    return np.column_stack([x.reshape(len(x), -1), y])


def _agree_by_chance(rows: Rows, outputs: int) -> bool:
    """Whether inputs and targets each have a few levels, which come together in many ways."""
    levels = (len(np.unique(part, axis=0)) for part in np.hsplit(rows, [-outputs]))
    return 2 * max(levels) <= len(np.unique(rows, axis=0))


def copies_of(training: Rows, held_out: Rows, outputs: int) -> Marked:
    """The held-out rows that are training rows, entered again.

    Rows that agree by chance are observations of their own. Without them the scores would be
    those of the rarest rows.
    """
    both = np.concatenate([training, held_out])
    if _agree_by_chance(both, outputs):
        return np.zeros(len(held_out), bool)
    _, first, kinds = np.unique(both, axis=0, return_index=True, return_inverse=True)
    return first[kinds.ravel()[len(training) :]] < len(training)


def fitted_on(fitted: Rows, rows: Rows) -> Marked:
    """The standardised rows that may have taken part in a fit, from whichever file they come."""
    distances, _ = KDTree(fitted).query(rows, p=np.inf, distance_upper_bound=_SAME_ROW)
    seen = np.isfinite(distances)
    if seen.any() and _agree_by_chance(np.concatenate([fitted, rows[~seen]]), outputs=1):
        return np.ones(len(rows), bool)  # The rest would be only the rarest rows.
    return seen
