"""Splitting a table into standardised training, test and held-out rows."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp.io.dataset import Dataset
from jaxtp.io.saved import Fitted
from jaxtp.io.upgrades import Kept
from jaxtp.limit.fitting.parameters import varies
from jaxtp.model.description import build_model, describe_model
from jaxtp.model.model import Model
from jaxtp.nn.network import check_shape
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import Scaling, scaling_of
from jaxtp.sweeps.plan.rows import MIN_HELD_OUT, Setting, Split, without_copies, without_rows
from jaxtp.sweeps.plan.seen_rows import fitted_on

_UNSCALED = Scaling(np.zeros(()), np.ones(()))


class Roles(NamedTuple):
    """The rows of a table that have each part. Held-out rows are taken from the `spare` ones."""

    train: np.ndarray
    test: np.ndarray
    spare: np.ndarray


def choose_rows(count: int, rows: int, most_rows: int, tests: int, seed: int) -> Roles:
    """Under one seed the training rows are nested, and the others are the same for all `rows`."""
    if most_rows + tests > count:
        raise JaxtpError(
            f"{most_rows} training rows and {tests} test rows need {most_rows + tests}, but the "
            f"table has {count}. Lower --rows or --test-rows."
        )
    order = np.random.default_rng(seed).permutation(count)
    # From the far end, so that a larger value of `rows` can be added to a grid later.
    spare = order[tests + most_rows :][::-1]
    return Roles(order[tests : tests + rows], order[:tests], spare)


def _target_scaling(y: np.ndarray) -> Scaling:
    """Several outputs are each centred, but share one unit, as they share σ²."""
    if y.ndim == 1:
        return scaling_of(y)
    return Scaling(y.mean(axis=0), scaling_of(np.ravel(y - y.mean(axis=0))).scale)


def _fitted_split(
    source: Dataset | Fitted, fitted: Fitted, rows: Roles, held: int, has_unit: bool
) -> Split:
    """The data in the fit's units. It holds out the rows that the fit has not seen."""
    y_scaling = fitted.y_scaling if has_unit and isinstance(fitted, Regressor) else _UNSCALED
    as_fitted = np.where(varies(fitted.x), source.x, fitted.x[0])
    x, y = fitted.x_scaling.apply(as_fitted), y_scaling.apply(source.y)
    split = Split(x[rows.train], y[rows.train], x[rows.test], unit=float(y_scaling.scale))
    if min(held, len(rows.spare)) < MIN_HELD_OUT:
        return split
    of_fit = fitted.x_scaling.apply(fitted.x), y_scaling.apply(fitted.y)
    seen = fitted_on(of_fit, (x[rows.spare], y[rows.spare]))
    chosen = np.argsort(seen, kind="stable")[:held]
    split = split._replace(held_out=(x[rows.spare[chosen]], y[rows.spare[chosen]]))
    return without_rows(split, seen[chosen]) if seen[:held].any() else split


def _own_split(x: np.ndarray, y: np.ndarray, rows: Roles, held: int, has_unit: bool) -> Split:
    """The data, standardised by the training rows."""
    # A channel has one unit at all its positions, so that a window sees the same wherever it is.
    x_scaling = scaling_of(x[rows.train].reshape(-1, x.shape[-1]))
    y_scaling = _target_scaling(y[rows.train]) if has_unit else _UNSCALED
    x, y, spare = x_scaling.apply(x), y_scaling.apply(y), rows.spare[:held]
    held_out = (x[spare], y[spare]) if len(spare) >= MIN_HELD_OUT else None
    return Split(x[rows.train], y[rows.train], x[rows.test], held_out, float(y_scaling.scale))


class Part(NamedTuple):
    """A split of a table, and which of the table's features it has."""

    split: Split
    features: np.ndarray

    def with_model(self, model: Model) -> Setting:
        """The setting, whose model has a scale for only those features."""
        if self.features.all() or not np.ndim(model.net.input_scale):
            return Setting(model, self.split)
        check_shape(model.net, (*np.shape(self.split.x_test)[1:-1], len(self.features)))
        description = describe_model(model)
        scales = list(itertools.compress(description["input_scale"], self.features))
        return Setting(build_model(description | {"input_scale": scales}), self.split)


def part_of_table(
    source: Dataset | Fitted,
    fitted: Fitted | None,
    rows: Roles,
    held: int,
    kept: Kept,
    has_unit: bool,
) -> Part:
    """These rows, standardised as they are in the `fitted` model, or else by those that train.

    Labels and counts have no unit, and stay as they are.
    """
    every = np.ones(source.x.shape[-1], bool)
    if fitted is not None:
        return Part(without_copies(_fitted_split(source, fitted, rows, held, has_unit)), every)
    # The training rows give a constant feature no unit, and say nothing of its effect.
    features = every if kept.constants else varies(source.x[rows.train].reshape(-1, len(every)))
    if not features.any():
        raise JaxtpError(
            f"Every feature is constant in the {len(rows.train):,} training rows, so there is "
            "nothing to learn from. Check --features, or raise --rows."
        )
    x = source.x if features.all() else source.x.compress(features, axis=-1)
    return Part(without_copies(_own_split(x, source.y, rows, held, has_unit)), features)


def constant_features(source: Dataset | Fitted, parts: Iterable[Part]) -> tuple[str, ...]:
    """The names of those that some part leaves out."""
    always_used = np.all([part.features for part in parts], axis=0)
    names = source.features or ()
    if len(names) != len(always_used):  # They are the channels of one array.
        names = tuple(f"input {number + 1}" for number in range(len(always_used)))
    return tuple(name for name, used in zip(names, always_used, strict=True) if not used)
