"""The model of a standardised table: its architecture, its settings and the width of its errors."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np

from jaxtp._core.cores import serial_blas
from jaxtp._core.progress import Report, silent
from jaxtp.limit.fitting.averaging import draw_settings
from jaxtp.limit.fitting.fit import MAX_STEPS
from jaxtp.limit.fitting.occam import Peak, best_of, brief_peak, on_few_rows
from jaxtp.limit.fitting.parameters import objective_of
from jaxtp.limit.fitting.search import Objective
from jaxtp.limit.fitting.starts import MAGNIFICATIONS, try_finer_starts
from jaxtp.limit.process import condition
from jaxtp.model.model import Model
from jaxtp.model.priors.conjugate import InverseGamma
from jaxtp.nn.activations import ActivationLike
from jaxtp.nn.mlp import MLP

_START_NOISE = 0.1
_CHOICES = 2  # The architecture and the spread, which the data set too.
_MOST_USED = 0.6  # The largest share of the rows that the settings are taken to use up.


def start_model(
    depth: int, activation: ActivationLike | Sequence[ActivationLike], a: float
) -> Model:
    """Where the fit of standardised data starts."""
    return Model(MLP(depth, activation, 1.5, 0.5), InverseGamma(a, a, _START_NOISE))


def table_objective(
    model: Model, x: np.ndarray, y: np.ndarray, fixed: Sequence[str] = ()
) -> Objective:
    """What the fit of these rows minimises. They are in random order."""
    return objective_of(model, {"a", *fixed}, x, y[:, None], np.ones(len(x)))


def choose_architecture(objectives: Sequence[Objective], report: Report) -> tuple[Objective, Peak]:
    """The objective whose short run on a few rows scores best, and where that run ended."""
    peaks: list[Peak] = []
    with serial_blas():
        for few in map(on_few_rows, objectives):
            report(len(peaks) / len(objectives), "")
            peaks.append(brief_peak(few, few.hyperprior.centre, MAX_STEPS, silent))
        # The first, a single erf layer, is the quickest to follow fine structure.
        peaks[0] = try_finer_starts(peaks[0], MAGNIFICATIONS, MAX_STEPS, silent)
    best = best_of(*peaks)
    chosen = next(each for each, peak in zip(objectives, peaks, strict=True) if peak is best)
    return chosen.with_spread(best.objective.hyperprior.spread), best


def widened(model: Model, freedom: float, rows: int, x: np.ndarray, y: np.ndarray) -> Model:
    """The model with `b` raised, so that its intervals allow for what the fit has tuned.

    With k settings tuned to n `rows`, the errors on new rows have (n + k) / (n - k) times the
    variance of those on the fitted ones (Akaike's final prediction error).
    """
    used = min(freedom + _CHOICES, _MOST_USED * rows)
    posterior = condition(model, x, y).sigma2
    assert isinstance(posterior, InverseGamma)
    more = float(posterior.b) * 2 * used / (rows - used)
    return eqx.tree_at(lambda model: model.prior.b, model, replace_fn=lambda b: np.array(b + more))


def members_at(
    peak: Peak,
    count: int,
    random: np.random.Generator,
    x: np.ndarray,
    y: np.ndarray,
    report: Report,
) -> tuple[Model, ...]:
    """Models from the posterior about a peak. Only the choices, which they share, widen them."""
    draws = draw_settings(peak.objective, peak.minimum.theta, random, count, report)
    return tuple(widened(peak.objective.evidence.model(each), 0, len(x), x, y) for each in draws)
