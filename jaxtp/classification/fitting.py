"""Fitting a classifier, with its settings and architecture chosen by a bound on the evidence.

At the stand-in's fixed point, the bound has the same gradient in the settings as the stand-in's own
Gaussian evidence. So rounds alternate: fit the stand-in, and climb that evidence for some steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_data
from jaxtp._core.cores import serial_blas
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import Report, show_progress, silent
from jaxtp._core.types import Key
from jaxtp.classification.classifier import Classifier, Member, as_regression
from jaxtp.limit.fitting.averaging import MEMBERS, draw_settings, is_averaged
from jaxtp.limit.fitting.evidence import Theta
from jaxtp.limit.fitting.fit import averaging_random, random_subset
from jaxtp.limit.fitting.parameters import objective_of, varies
from jaxtp.limit.fitting.search import Objective, minimise
from jaxtp.limit.stand_ins.variational import Sites, fit_sites
from jaxtp.model.likelihoods.labels import Bernoulli, Categorical
from jaxtp.model.model import Model
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.nn.activations import ActivationLike
from jaxtp.nn.mlp import MLP
from jaxtp.regression.scaling import scaling_of
from jaxtp.regression.selection import architectures, check_rows

FIT_ROWS = 1000
_FEW_ROWS = 256  # They suffice to choose the architecture.
_START_VARIANCE = 9.0
_SPREAD = 0.5  # Of the logarithms of the features' scales. A label says less than a number does.
_STEPS = 8
_BRIEF_ROUNDS = 4
_MOST_ROUNDS = 16
_LEAST_GAIN = 0.05


class _Round(NamedTuple):
    """Settings, the stand-in under them, and the bound times the hyperprior."""

    theta: Theta
    model: Model
    sites: Sites
    score: float


class _Search:
    """The rounds of one architecture on some rows."""

    def __init__(self, start: Model, x: np.ndarray, y: np.ndarray) -> None:
        self._start, self._x, self._y = start, x, y[:, None]
        self._objective = self._given(np.zeros(self._y.shape), np.ones(len(x)))

    def _given(self, targets: np.ndarray, noise: np.ndarray) -> Objective:
        own = as_regression(self._start)
        return objective_of(own, {"noise_var"}, self._x, targets, noise).with_spread(_SPREAD)

    def _model(self, theta: Theta) -> Model:
        found = self._objective.evidence.model(theta)
        return Model(found.net, Fixed(found.prior.mean), self._start.likelihood)

    def _at(self, theta: Theta, near: Sites | None) -> _Round:
        model = self._model(theta)
        sites, bound = fit_sites(model, self._x, self._y, near)
        penalty, _ = self._objective.hyperprior.penalty(theta)
        return _Round(theta, model, sites, bound - penalty)

    def climb(self, theta: Theta | None, rounds: int, report: Report) -> _Round:
        """The best that is reached from `theta`, or from the start."""
        best = self._at(self._objective.hyperprior.centre if theta is None else theta, None)
        for number in range(rounds):
            report(number / rounds, f"log posterior above {best.score:.2f}")
            objective = self._given(best.sites.targets, 1 / best.sites.precision)
            step = minimise(objective, best.theta, _STEPS, silent).theta - best.theta
            moved = self._at(best.theta + step, best.sites)
            if moved.score < best.score:  # The stand-in did not hold that far.
                moved = self._at(best.theta + step / 4, best.sites)
            gain = moved.score - best.score
            best = max(best, moved, key=lambda each: each.score)
            if gain < _LEAST_GAIN:
                break
        return best

    def members(self, best: _Round, random: np.random.Generator, report: Report) -> list[Model]:
        """Draws of the settings, given the stand-in at their peak."""
        objective = self._given(best.sites.targets, 1 / best.sites.precision)
        return list(map(self._model, draw_settings(objective, best.theta, random, MEMBERS, report)))


def fit_classifier(
    x: ArrayLike,
    y: ArrayLike,
    classes: Sequence[str],
    *,
    activation: ActivationLike | Sequence[ActivationLike] = "auto",
    depth: int | str = "auto",
    key: Key | None = None,
    max_fit_rows: int = FIT_ROWS,
    average: bool | str = "auto",
    progress: bool = False,
) -> Classifier:
    """Standardise, fit each architecture briefly, and finish the best. `y` counts from 0."""
    data = as_data(x, y)
    x, y = np.asarray(data.x, np.float64), np.asarray(data.y[:, 0], np.float64)
    check_rows(len(x))
    averages = is_averaged(average, x, by_default=False)
    scaling = scaling_of(x)
    inputs = scaling.apply(x) * varies(x)
    rows = random_subset(key, len(x), as_count(max_fit_rows, "max_fit_rows"))
    likelihood = Bernoulli() if len(classes) == 2 else Categorical(len(classes))
    starts = [
        Model(MLP(layers, each, 1.5, 0.5), Fixed(_START_VARIANCE), likelihood)
        for each, layers in architectures(activation, depth)
    ]
    with driver_precision("float64"):
        start, theta, few = starts[0], None, rows[:_FEW_ROWS]
        if len(starts) > 1:
            with show_progress("Choosing the architecture", progress) as report, serial_blas():
                brief: list[_Round] = []
                for each in starts:
                    report(len(brief) / len(starts), "")
                    brief.append(
                        _Search(each, inputs[few], y[few]).climb(None, _BRIEF_ROUNDS, silent)
                    )
            chosen = int(np.argmax([each.score for each in brief]))
            start, theta = starts[chosen], brief[chosen].theta
        with show_progress("Fitting", progress) as report:
            search = _Search(start, inputs[rows], y[rows])
            best = search.climb(theta, _MOST_ROUNDS, report)
            sites, bound = fit_sites(best.model, inputs, y[:, None], None)
        members: list[Member] = []
        if averages:
            with show_progress("Averaging", progress) as report, serial_blas():
                for model in search.members(best, averaging_random(key), report):
                    members.append(Member(model, fit_sites(model, inputs, y[:, None], sites)[0]))
    return Classifier(
        best.model, x, y, scaling, tuple(classes), sites, bound, members=tuple(members)
    )
