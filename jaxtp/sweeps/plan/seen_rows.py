"""Which held-out rows a model has seen already, in its fit or among its training rows."""

import numpy as np
import scipy
from jaxtyping import Bool

from jaxtp.limit.fitting.copies import originals

Rows = tuple[np.ndarray, np.ndarray]  # Inputs and targets.
Marked = Bool[np.ndarray, " rows"]
# In standard deviations. A table that was written out again may have lost its last digits.
_SAME_ROW = 1e-3


def copies_of(training: Rows, held_out: Rows) -> Marked:
    """The held-out rows that are training rows, entered again."""
    x, y = (np.concatenate(parts) for parts in zip(training, held_out, strict=True))
    count = len(training[0])
    return originals(x, y)[count:] < count


def fitted_on(fitted: Rows, rows: Rows) -> Marked:
    """The standardised rows that may have taken part in a fit, from whichever file they come."""
    known, others = np.column_stack(fitted), np.column_stack(rows)
    distances, _ = scipy.spatial.KDTree(known).query(
        others, p=np.inf, distance_upper_bound=_SAME_ROW
    )
    seen = np.isfinite(distances)
    agree_by_chance = len(np.unique(originals(*fitted))) > len(np.unique(known, axis=0))
    if agree_by_chance and seen.any():  # The rest would be only the rarest rows.
        return np.ones(len(others), bool)
    return seen
