"""Fitting a regressor, with the activation and depth chosen by the evidence."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_data
from jaxtp._core.cores import serial_blas
from jaxtp._core.errors import JaxtpError, TooLargeError
from jaxtp._core.memory import format_bytes
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import show_progress
from jaxtp._core.types import Key
from jaxtp.limit.fitting.averaging import MEMBERS, is_averaged
from jaxtp.limit.fitting.copies import originals
from jaxtp.limit.fitting.fit import (
    FIT_ROWS,
    MAX_STEPS,
    averaging_random,
    fit_at,
    highest_peak,
    random_subset,
    restarts,
)
from jaxtp.limit.fitting.parameters import varies
from jaxtp.limit.fitting.starts import MAGNIFICATIONS, look_again
from jaxtp.limit.process import require_room
from jaxtp.model.model import Model
from jaxtp.nn.activations import ActivationLike
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of
from jaxtp.regression.tuning import (
    choose_architecture,
    members_at,
    start_model,
    table_objective,
    widened,
)

MAX_ROWS = 20_000
SMALL_ROWS, SMALL_FEATURES = 128, 64  # Up to these, predictions are averaged by default.
ACTIVATIONS = ("erf", "relu", "gelu")
DEPTHS = (1, 3)


def architectures(
    activation: ActivationLike | Sequence[ActivationLike], depth: int | str
) -> list[tuple[ActivationLike | Sequence[ActivationLike], int]]:
    """The activations and depths to choose from."""
    if depth != "auto":
        depths = [as_count(depth, "depth")]
    elif isinstance(activation, list | tuple):
        depths = [len(activation)]
    else:
        depths = list(DEPTHS)
    choose = isinstance(activation, str) and activation == "auto"
    activations = list(ACTIVATIONS) if choose else [activation]
    return [(each, layers) for each in activations for layers in depths]


def check_rows(rows: int) -> None:
    """Refuse a table that is too long for the exact process."""
    if rows > MAX_ROWS:
        raise TooLargeError(
            f"{rows:,} training rows are past the limit of {MAX_ROWS:,}: the exact process "
            f"would need about {format_bytes(24 * rows**2)} of memory. Use fewer rows."
        )
    require_room(rows, np.dtype(np.float64))


def fit_regressor(
    x: ArrayLike,
    y: ArrayLike,
    *,
    activation: ActivationLike | Sequence[ActivationLike] = "auto",
    depth: int | str = "auto",
    a: float = 3.0,
    fixed: Sequence[str] = (),
    key: Key | None = None,
    num_restarts: int = 0,
    max_fit_rows: int = FIT_ROWS,
    average: bool | str = "auto",
    progress: bool = False,
) -> Regressor:
    """Standardise, fit each architecture briefly, and finish the best one."""
    data = as_data(x, y)
    x, y = np.asarray(data.x, np.float64), np.asarray(data.y, np.float64)
    if len(x) < 2 or y.shape[1] != 1:
        raise JaxtpError(f"Regression needs at least 2 rows and one target, but y is {y.shape}.")
    check_rows(len(x))
    y = y[:, 0]
    is_small = len(x) <= SMALL_ROWS and x.shape[1] <= SMALL_FEATURES
    averages = is_averaged(average, x, by_default=is_small)
    distinct = np.unique(originals(x, y))
    x_scaling, y_scaling = scaling_of(x[distinct]), scaling_of(y[distinct])
    inputs, targets = x_scaling.apply(x[distinct]) * varies(x), y_scaling.apply(y[distinct])
    rows = random_subset(key, len(distinct), as_count(max_fit_rows, "max_fit_rows"))
    models = [start_model(layers, each, a) for each, layers in architectures(activation, depth)]
    objectives = [table_objective(model, inputs[rows], targets[rows], fixed) for model in models]

    with driver_precision():
        objective, start = objectives[0], objectives[0].hyperprior.centre
        magnifications: Sequence[float] = MAGNIFICATIONS
        if len(objectives) > 1:
            with show_progress("Choosing the architecture", progress) as report:
                objective, screened = choose_architecture(objectives, report)
            start, magnifications = screened.minimum.theta, ()
        with show_progress("Fitting", progress) as report:
            starts = [start, *restarts(objective, key, num_restarts)]
            peak = highest_peak(objective, starts, magnifications, MAX_STEPS, report)
            if len(objectives) > 1:
                with serial_blas():
                    peak = look_again(peak, objectives[0], MAX_STEPS, report)
        final = fit_at(peak, inputs, targets[:, None], np.ones(len(inputs)))
        model = widened(final.model, peak.freedom, len(rows), inputs, targets)
        members: tuple[Model, ...] = ()
        if averages:
            with show_progress("Averaging", progress) as report, serial_blas():
                members = members_at(peak, MEMBERS, averaging_random(key), inputs, targets, report)
    return Regressor(
        model, x, y, x_scaling, y_scaling, final.converged, runaway=final.runaway, members=members
    )
