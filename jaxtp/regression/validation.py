"""Predictions of a table's own rows that do not flatter the fit."""

import contextlib

import jax
import numpy as np

from jaxtp._core.errors import NumericalError
from jaxtp._core.precision import to_host
from jaxtp._core.progress import show_progress, silent
from jaxtp.limit.fitting.fit import FIT_ROWS, MAX_STEPS, highest_peak, random_subset
from jaxtp.limit.fitting.starts import MAGNIFICATIONS
from jaxtp.limit.process import condition
from jaxtp.model.laws.marginals import Marginals
from jaxtp.model.model import Model
from jaxtp.model.priors.conjugate import InverseGamma
from jaxtp.regression.tuning import start_model, table_objective, widened

_ROWS_A_SETTING = 30


def needs_refits(model: Model, rows: int) -> bool:
    """Whether the rows are so few that each has a say in the settings."""
    settings = sum(np.size(leaf) for leaf in jax.tree.leaves(model))
    return 1 < rows < _ROWS_A_SETTING * settings


def _refitted(model: Model, x: np.ndarray, y: np.ndarray, counted: np.ndarray) -> Model:
    """The same architecture, fitted from the start to the counted rows alone."""
    assert isinstance(model.prior, InverseGamma)
    start = start_model(model.net.depth, model.net.activation, float(model.prior.a))
    objective = table_objective(start, x, y)
    # A mask keeps the shapes of the whole fit, so nothing is compiled again.
    mask = objective.evidence.mask & np.resize(counted, len(objective.evidence.mask))
    objective = objective._replace(evidence=objective.evidence._replace(mask=mask))
    peak = highest_peak(objective, [objective.hyperprior.centre], MAGNIFICATIONS, MAX_STEPS, silent)
    return widened(objective.evidence.model(peak.minimum.theta), peak.freedom, len(x), x, y)


def left_out(model: Model, x: np.ndarray, y: np.ndarray) -> Marginals:
    """The law of each target given the other rows, under settings that it did not help to choose.

    Where rows are many, one has too little say to matter, and the fitted settings serve.
    """
    plain = to_host(condition(model, x, y).loo())
    if not needs_refits(model, len(x)):
        return plain
    order = random_subset(None, len(x), len(x))
    # The fewer the rows, the more a refit misses each one.
    folds = np.argsort(order) % (10 if len(x) < 50 else 5)
    tuned_on = order[:FIT_ROWS]
    loc, scale = np.array(plain.loc), np.array(plain.scale)
    with show_progress("Scoring on rows left out") as report:
        for fold in np.unique(folds):
            report(fold / (folds.max() + 1), "")
            inside = folds == fold
            # Only noise-free data fail here, and no setting flatters those.
            with contextlib.suppress(NumericalError):
                refitted = _refitted(model, x[tuned_on], y[tuned_on], ~inside[tuned_on])
                law = to_host(condition(refitted, x, y).loo())
                loc[inside], scale[inside] = law.loc[inside], law.scale[inside]
    return Marginals(plain.law, loc, scale)
