"""What is read from a file of data."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The numbers to learn from, with their names as the file spells them.

    With `classes`, y has each label's place among them. `lines` has each row's in a table.
    """

    x: np.ndarray
    y: np.ndarray
    features: tuple[str, ...]
    target: str
    left_out: tuple[str, ...] = ()
    is_numbered: bool = False
    classes: tuple[str, ...] | None = None
    lines: np.ndarray | None = None
