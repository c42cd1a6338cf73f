"""The rows that a setting trains on, is measured at and is scored on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_data, as_inputs
from jaxtp._core.columns import by_name, names_of
from jaxtp._core.errors import JaxtpError
from jaxtp.distance.held_out import HeldOut
from jaxtp.finite.problem import Problem
from jaxtp.model.likelihoods.base import check_targets
from jaxtp.model.model import Model, check_noisy
from jaxtp.sweeps.plan.seen_rows import copies_of

MIN_HELD_OUT = 2  # The fewest rows that give an error.


class Split(NamedTuple):
    """A setting's data. Scores and the evidence are those of a target that is `unit` times y.

    `seen` counts the rows that are left out of `held_out` because the model has seen them. It is
    `None` unless that changed which rows are held out.
    """

    x: ArrayLike | None
    y: ArrayLike | None
    x_test: ArrayLike
    held_out: tuple[ArrayLike, ArrayLike] | None = None
    unit: float = 1.0
    seen: int | None = None
    noise_scale: ArrayLike | None = None

    @property
    def rows(self) -> int:
        """The number of training rows."""
        return 0 if self.x is None else len(np.asarray(self.x))


class Setting(NamedTuple):
    """A model with its data."""

    model: Model
    data: Split


def without_copies(split: Split) -> Split:
    """A split of arrays, less the held-out rows that are training rows too."""
    if split.held_out is None or not split.rows:
        return split
    x, y = map(np.asarray, split.held_out)
    copies = copies_of((np.asarray(split.x), np.asarray(split.y)), (x, y))
    return without_rows(split, copies) if copies.any() else split


def without_rows(split: Split, seen: np.ndarray) -> Split:
    """A split of arrays, less these held-out rows. Too few give no scores."""
    assert split.held_out is not None
    x, y = (np.asarray(values)[~seen] for values in split.held_out)
    if len(x) < MIN_HELD_OUT:
        return split._replace(held_out=None, seen=(split.seen or 0) + len(seen))
    return split._replace(held_out=(x, y), seen=(split.seen or 0) + int(seen.sum()))


def _as_held_out(split: Split, problem: Problem) -> HeldOut:
    """Check held-out rows against the problem that they score."""
    pair = split.held_out
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise JaxtpError(f"held_out must be a pair (x, y), got {type(pair).__name__}.")
    try:
        inputs = by_name(pair[0], names_of(split.x) or names_of(split.x_test), "x")
        x, y, _, _ = as_data(inputs, by_name(pair[1], names_of(split.y), "y"))
        x = as_inputs(x, "x", like=problem.x_test)
        check_targets(problem.model.likelihood, y)
    except JaxtpError as error:
        raise JaxtpError(f"In held_out, {error}") from None
    if y.shape[1] != problem.y.shape[1]:
        raise JaxtpError(
            f"In held_out, y has {y.shape[1]} outputs, but the network has {problem.y.shape[1]}."
        )
    if len(x) < MIN_HELD_OUT:
        raise JaxtpError(f"held_out needs at least {MIN_HELD_OUT} rows, got {len(x)}.")
    check_noisy(problem.model)
    return HeldOut(np.asarray(x, problem.x.dtype), np.asarray(y, problem.x.dtype))


def held_out_of(split: Split, problem: Problem) -> tuple[HeldOut | None, int | None]:
    """The checked rows to score the split's problem on, and `Split.seen`."""
    if split.held_out is None:
        return None, split.seen
    given = _as_held_out(split, problem)
    kept = without_copies(split._replace(x=problem.x, y=problem.y, held_out=given))
    return None if kept.held_out is None else HeldOut(*map(np.asarray, kept.held_out)), kept.seen
