"""The standard law of a run's draws: one for them all, or under most priors one for each."""

from typing import NamedTuple

import equinox as eqx
import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import to_host
from jaxtp._core.types import Array
from jaxtp.finite.problem import Problem
from jaxtp.model.laws.scale_mixtures.shapes import Shapes
from jaxtp.model.laws.standard import StandardLaw
from jaxtp.model.priors.base import ScalePrior


class DrawnLaws(NamedTuple):
    """A standard law, and if the draws have shapes of their own, how theirs differ from it."""

    standard: StandardLaw
    shapes: Shapes | None = None


def check_describable(problem: Problem) -> None:
    """Refuse a prior whose draws' laws differ in a way that their records would not show."""
    observations = problem.observations()
    prior, count = observations.integrated, observations.count
    if not count or type(prior).own_shape is not ScalePrior.own_shape:
        return
    laws = (to_host(prior.updated(count, quadratic).standard_law) for quadratic in (0.0, 1.0))
    if not eqx.tree_equal(*laws):
        raise JaxtpError(
            f"Finite networks cannot use {type(prior).__name__}: its posterior's standard_law "
            "depends on the quadratic form, so each draw would need its own. "
            "condition() can use it. For the samplers, give its law to ScaleMixture."
        )


def shapes_about(problem: Problem, law: StandardLaw, base: float, shapes: Array) -> Shapes:
    """The laws at these shapes, as changes to `law`, which has the shape `base`."""
    low, high = float(shapes.min()), float(shapes.max())
    return Shapes(
        problem.model.prior.shape_grid(problem.observations().count, base, low, high), law
    )


def drawn_laws(problem: Problem, shapes: Array | None) -> DrawnLaws:
    """The laws of draws whose records have these shapes."""
    observations = problem.observations()
    prior, count = observations.integrated, observations.count
    if shapes is None:
        return DrawnLaws(prior.updated(count, 0.0).standard_law.tabulated())
    base = float(np.median(shapes))
    law = prior.updated(count, np.exp(base)).standard_law.tabulated()
    return DrawnLaws(law, shapes_about(problem, law, base, shapes))
