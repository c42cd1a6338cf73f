"""Parameters that a fit drives towards zero or infinity, since no maximum holds them."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from jaxtp.limit.fitting.search import TOLERANCE, Minimum, Objective, evaluate

Runaway: TypeAlias = Mapping[str, float]  # Where each parameter is heading: 0 or infinity.
_FAR = math.log(1000)
_PUSH = math.log(10)


def _label(names: np.ndarray, index: int) -> str:
    """Such as `noise_ratio`, or `input_scale[2]` for one entry of several."""
    alike = np.flatnonzero(names == names[index])
    return str(names[index]) if len(alike) == 1 else f"{names[index]}[{index - alike[0]}]"


def find_runaway(objective: Objective, best: Minimum) -> Runaway:
    """Those that have gone far from the start, and lose nothing by going further."""
    names, moved = objective.names, best.theta - objective.hyperprior.centre
    heading = np.sign(moved) * (np.abs(moved) > _FAR) * np.asarray(objective.evidence.free)

    def is_loose(chosen: np.ndarray) -> bool:
        loss, _ = evaluate(objective, best.theta + (_PUSH * heading * chosen).astype(heading.dtype))
        # Where the loss is infinite, only the precision has stopped them.
        return math.isinf(loss) or loss < best.loss + _PUSH * TOLERANCE

    # A layer's variances may run away only together, so the rising ones are also tried as one.
    groups = [heading > 0]
    groups += [(names == name) & (heading == sign) for name in set(names) for sign in (-1, 1)]
    loose = np.zeros(len(names), bool)
    for group in groups:
        if (group & ~loose).any() and is_loose(group):
            loose |= group
    return {
        _label(names, index): math.inf if heading[index] > 0 else 0.0
        for index in np.flatnonzero(loose).tolist()
    }


def describe_runaway(runaway: Runaway) -> str:
    """The parameters, what that means, and how to stop them."""
    listed = ", ".join(
        f"{name} to {'infinity' if limit else 'zero'}" for name, limit in runaway.items()
    )
    return (
        f"The evidence has no maximum in some parameters, which run away: {listed}. Their values "
        "are only where the search stopped. Noise runs to zero on noise-free data. To hold a "
        "parameter, name it in fit(fixed=...)."
    )
