"""Fitting a regressor, with the activation and depth chosen by the evidence."""

import functools
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._runtime.checks import as_count, as_data
from jaxtp._runtime.errors import FitWarning, JaxtpError, TooLargeError
from jaxtp._runtime.memory import format_bytes
from jaxtp._runtime.progress import show_progress
from jaxtp._runtime.types import Key
from jaxtp.layers.activations import ActivationLike
from jaxtp.model.model import Model
from jaxtp.model.network import MLP
from jaxtp.model.priors import InverseGamma
from jaxtp.model.scale_prior import ScalePrior
from jaxtp.process.fit import FIT_ROWS, Fit, fit, random_subset
from jaxtp.process.process import require_room
from jaxtp.process.starts import MAGNIFICATIONS
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of

MAX_ROWS = 20_000
ACTIVATIONS = ("erf", "relu", "gelu")
DEPTHS = (1, 3)
START_NOISE = 0.05
_SCREENING_STEPS = 30
_SCREENING_ROWS = 500


def start_prior(a: float = 3.0) -> InverseGamma:
    """Where the fit of standardised data starts."""
    return InverseGamma(a, a, START_NOISE)


def _candidates(
    activation: ActivationLike | Sequence[ActivationLike], depth: int | str
) -> list[MLP]:
    if depth != "auto":
        depths = [as_count(depth, "depth")]
    elif isinstance(activation, list | tuple):
        depths = [len(activation)]
    else:
        depths = list(DEPTHS)
    choose = isinstance(activation, str) and activation == "auto"
    activations = list(ACTIVATIONS) if choose else [activation]
    return [MLP(layers, each, 1.5, 0.5) for each in activations for layers in depths]


def fit_regressor(
    x: ArrayLike,
    y: ArrayLike,
    prior: ScalePrior,
    *,
    activation: ActivationLike | Sequence[ActivationLike] = "auto",
    depth: int | str = "auto",
    key: Key | None = None,
    num_restarts: int = 0,
    max_fit_rows: int = FIT_ROWS,
    progress: bool = False,
) -> Regressor:
    """Standardise, fit each architecture briefly from `prior`, and finish the best one."""
    data = as_data(x, y)
    x, y = np.asarray(data.x, np.float64), np.asarray(data.y, np.float64)
    if len(x) < 2 or y.shape[1] != 1:
        raise JaxtpError(f"Regression needs at least 2 rows and one target, but y is {y.shape}.")
    if len(x) > MAX_ROWS:
        raise TooLargeError(
            f"{len(x):,} training rows are past the limit of {MAX_ROWS:,}: the exact process "
            f"would need about {format_bytes(24 * len(x) ** 2)} of memory. Use fewer rows."
        )
    require_room(len(x), x.dtype)
    y = y[:, 0]
    x_scaling, y_scaling = scaling_of(x), scaling_of(y)
    inputs, targets = x_scaling.apply(x), y_scaling.apply(y)
    most = as_count(max_fit_rows, "max_fit_rows")
    run = functools.partial(fit, key=key, max_rows=most)

    models = [Model(net, prior) for net in _candidates(activation, depth)]
    best = models[0]
    magnifications: Sequence[float] = MAGNIFICATIONS
    if len(models) > 1:
        few = random_subset(key, len(x), min(most, _SCREENING_ROWS))
        fits: list[Fit] = []
        with (
            show_progress("Choosing the architecture", progress) as report,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", FitWarning)  # These fits are cut short on purpose.
            for model in models:
                report(len(fits) / len(models), "")
                brief = run(
                    model,
                    inputs[few],
                    targets[few],
                    max_steps=_SCREENING_STEPS,
                    # The first, a single erf layer, is the quickest to follow fine structure.
                    magnifications=() if fits else MAGNIFICATIONS,
                    progress=False,
                )
                fits.append(brief)
        best = max(fits, key=lambda result: result.log_evidence).model
        magnifications = ()
    final = run(
        best,
        inputs,
        targets,
        num_restarts=num_restarts,
        magnifications=magnifications,
        progress=progress,
    )
    return Regressor(
        final.model, x, y, x_scaling, y_scaling, final.converged, runaway=final.runaway
    )
