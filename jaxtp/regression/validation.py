"""Predictions of a table's own rows that do not flatter the fit."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np

from jaxtp._core.cores import serial_blas
from jaxtp._core.errors import NumericalError
from jaxtp._core.precision import to_host
from jaxtp._core.progress import show_progress, silent
from jaxtp.limit.fitting.fit import (
    FIT_ROWS,
    MAX_STEPS,
    averaging_random,
    highest_peak,
    random_subset,
)
from jaxtp.limit.fitting.occam import SPREADS, Peak, weigh
from jaxtp.limit.fitting.search import Objective, evaluate, minimise
from jaxtp.limit.fitting.starts import MAGNIFICATIONS
from jaxtp.limit.process import condition
from jaxtp.model.model import Model
from jaxtp.model.priors.conjugate import InverseGamma
from jaxtp.regression.pooled import Pooled
from jaxtp.regression.tuning import members_at, start_model, table_objective, widened

_REFITTED_MEMBERS = 12
_ROWS_A_SETTING = 30
_ROWS_A_SETTING_TO_CHOOSE = 15  # With more, a row hardly sways which peak and spread are chosen.


def _count_settings(model: Model) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(model))


def needs_refits(model: Model, rows: int) -> bool:
    """Whether the rows are so few that each has a say in the settings."""
    return 1 < rows < _ROWS_A_SETTING * _count_settings(model)


def _peak_at(model: Model, objective: Objective) -> Peak:
    """The fitted model as a peak, under the spread at which its features' scales are at rest."""
    fitted, start = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(each)])
        for each in (model, objective.evidence.start)
    )
    theta = np.log(
        fitted / np.where(start > 0, start, 1), where=fitted > 0, out=np.zeros_like(start)
    )

    def pull_on_scales(objective: Objective) -> float:
        _, gradient = evaluate(objective, theta)
        return float(np.linalg.norm(gradient[objective.hyperprior.tied]))

    objective = min(map(objective.with_spread, SPREADS), key=pull_on_scales)
    return weigh(objective, minimise(objective, theta, MAX_STEPS, silent))


class _Refits:
    """The same architecture, fitted to some of the rows alone."""

    def __init__(self, model: Model, x: np.ndarray, y: np.ndarray) -> None:
        assert isinstance(model.prior, InverseGamma)
        start = start_model(model.net.depth, model.net.activation, float(model.prior.a))
        self._x, self._y = x, y
        self._objective = table_objective(start, x, y)
        self._whole = None
        is_alike = _count_settings(model) == len(self._objective.names)
        if is_alike and len(x) >= _ROWS_A_SETTING_TO_CHOOSE * _count_settings(model):
            self._whole = _peak_at(model, self._objective)

    def on(self, counted: np.ndarray, members: int) -> Sequence[Model]:
        """Those of these rows: from the start if the rows are few, or else from the fit of all."""
        objective = self._objective if self._whole is None else self._whole.objective
        # A mask keeps the shapes of the whole fit, so nothing is compiled again.
        mask = objective.evidence.mask & np.resize(counted, len(objective.evidence.mask))
        objective = objective._replace(evidence=objective.evidence._replace(mask=mask))
        if self._whole is None:
            starts = [objective.hyperprior.centre]
            peak = highest_peak(objective, starts, MAGNIFICATIONS, MAX_STEPS, silent)
        else:
            minimum = minimise(objective, self._whole.minimum.theta, MAX_STEPS, silent)
            peak = self._whole._replace(minimum=minimum)
        if members:
            return members_at(peak, members, averaging_random(None), self._x, self._y, silent)
        model = objective.evidence.model(peak.minimum.theta)
        return [widened(model, peak.freedom, len(self._x), self._x, self._y)]


def _loo(models: Sequence[Model], x: np.ndarray, y: np.ndarray) -> Pooled:
    return Pooled.of([to_host(condition(each, x, y).loo()) for each in models])


def left_out(model: Model, members: Sequence[Model], x: np.ndarray, y: np.ndarray) -> Pooled:
    """The law of each target given the other rows, under settings that it did not help to choose.

    Where rows are many, one has too little say to matter, and the fitted settings serve.
    """
    if not needs_refits(model, len(x)):
        return _loo(members or [model], x, y)
    plain = _loo(members[:_REFITTED_MEMBERS] or [model], x, y)
    order = random_subset(None, len(x), len(x))
    # The fewer the rows, the more a refit misses each one.
    folds = np.argsort(order) % (10 if len(x) < 50 else 5)
    tuned_on = order[:FIT_ROWS]
    loc, scale = np.array(plain.loc), np.array(plain.scale)
    with show_progress("Scoring on rows left out") as report, serial_blas():
        refits = _Refits(model, x[tuned_on], y[tuned_on])
        for fold in np.unique(folds):
            report(fold / (folds.max() + 1), "")
            inside = folds == fold
            # Only noise-free data fail here, and no setting flatters those.
            with contextlib.suppress(NumericalError):
                law = _loo(refits.on(~inside[tuned_on], len(members[:_REFITTED_MEMBERS])), x, y)
                loc[:, inside], scale[:, inside] = law.loc[:, inside], law.scale[:, inside]
    return plain._replace(loc=loc, scale=scale)
