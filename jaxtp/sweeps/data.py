"""The rows that a setting trains on, is measured at and is scored on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._runtime.checks import as_data, as_inputs
from jaxtp._runtime.errors import JaxtpError
from jaxtp.distance.scores import HeldOut
from jaxtp.finite.problem import Problem
from jaxtp.model.model import check_noisy

MIN_HELD_OUT = 2  # The fewest rows that give an error.


class Split(NamedTuple):
    """A setting's data. Scores and the evidence are those of a target that is `unit` times y."""

    x: ArrayLike | None
    y: ArrayLike | None
    x_test: ArrayLike
    held_out: tuple[ArrayLike, ArrayLike] | None = None
    unit: float = 1.0


def as_held_out(pair: tuple[ArrayLike, ArrayLike], problem: Problem) -> HeldOut:
    """Check held-out rows against the problem that they score."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise JaxtpError(f"held_out must be a pair (x, y), got {type(pair).__name__}.")
    try:
        x, y, _, _ = as_data(*pair)
        x = as_inputs(x, "x", like=problem.x_test)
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
