"""The result of a sweep: its table, its rates, and how wide is wide enough."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtp._numerics.estimate import Estimate
from jaxtp._runtime.checks import as_parameter
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp.distance.gap import FIRST_DISTANCES, JOINT_DISTANCES
from jaxtp.distance.rates import (
    Curve,
    Rate,
    WidthEstimate,
    fit_rate,
    fit_sinkhorn_rate,
    solve_for_width,
)
from jaxtp.expansion.prediction import Prediction, agrees
from jaxtp.expansion.widths import predicted_width
from jaxtp.sweeps.cell import Cell, Family, Result
from jaxtp.sweeps.identity import Settings

_RATED = ("marginal", "max_marginal", "coupling", "sinkhorn", *JOINT_DISTANCES)
_VERDICTS = {distance: f"{distance}_resolved" for distance in _RATED}
_OTHER_FIGURES = ("num_samples", "reasons", "unresolved", "device", "versions")


def _with_errors(names: Sequence[str]) -> list[str]:
    return [column for name in names for column in (name, f"{name}_se")]


def _columns(observed: Sequence[str]) -> list[str]:
    """Later columns come last, so that none of an earlier release changes its place."""
    return [
        *("setting", "width", "layer_widths", "seed", "method", "ess"),
        *_with_errors(FIRST_DISTANCES),
        *("resolved", "seconds"),
        *_with_errors(JOINT_DISTANCES),
        *_VERDICTS.values(),
        *_with_errors(observed),
    ]


def check_observed_names(names: Sequence[str]) -> None:
    """Refuse observables whose columns would replace others."""
    taken = {*_columns([]), *_OTHER_FIGURES}
    for column in _with_errors(names):
        if column in taken:
            raise JaxtpError(f"A sweep has a figure named {column!r}. Rename the observable.")
        taken.add(column)


def _pooled_error(errors: "pd.Series[float]") -> float:
    present = errors.dropna()
    return float(np.linalg.norm(present) / len(present)) if len(present) else math.nan


class Study:
    """What `sweep` returns, and `load` reads from a folder.

    Attributes:
        table: A DataFrame with a row for each finished cell, as in `results.csv`.
        failures: The reason for each cell that failed.
        settings: The models, the sampler's options and the data, as JSON values.
    """

    table: pd.DataFrame
    failures: dict[Cell, str]
    settings: Settings

    def __init__(
        self,
        settings: Settings,
        results: Iterable[Result],
        failures: dict[Cell, str],
        predictions: Mapping[Family, Prediction] | None = None,
    ) -> None:
        names = list(settings["models"])
        self.settings = settings
        self.failures = failures
        self._predictions = predictions or {}
        self.results = sorted(
            results, key=lambda r: (names.index(r.cell.setting), min(r.cell.widths), r.cell)
        )
        observed = settings["sampler"].get("observables", [])
        self._estimated = [*FIRST_DISTANCES, *JOINT_DISTANCES, *observed]
        rows = [
            {
                "setting": result.cell.setting,
                "width": min(result.cell.widths),
                "layer_widths": "x".join(map(str, result.cell.widths)),
                "seed": result.cell.seed,
                **result.figures,
                **{column: result.is_resolved(name) for name, column in _VERDICTS.items()},
            }
            for result in self.results
        ]
        kinds: dict[str, type] = dict.fromkeys(_with_errors(self._estimated), float)
        kinds |= dict.fromkeys(["resolved", *_VERDICTS.values()], bool) | {"width": int}
        self.table = pd.DataFrame(rows, columns=_columns(observed)).astype(kinds)

    def __repr__(self) -> str:
        return f"<Study of {len(self.table)} cells in the settings {list(self.settings['models'])}>"

    def _setting(self, setting: str | None) -> str:
        names = list(self.settings["models"])
        if setting is None and len(names) > 1:
            raise JaxtpError(f"There are several settings; choose one with setting=: {names}.")
        if setting is not None and setting not in names:
            raise unknown("setting", setting, names)
        return names[0] if setting is None else setting

    def pooled(self, setting: str | None = None) -> pd.DataFrame:
        """One row for each width of a setting, with the mean over its seeds.

        All seeds count, since keeping only the resolved ones would favour large values. A distance
        is resolved at a width if it is for all the seeds.
        """
        rows = self.table[self.table.setting == self._setting(setting)]
        ways: dict[str, str | Callable[..., float]] = dict.fromkeys(FIRST_DISTANCES, "mean")
        ways["resolved"] = "all"
        for name in self._estimated:
            ways |= {name: "mean", f"{name}_se": _pooled_error}
        ways |= dict.fromkeys(_VERDICTS.values(), "all")
        return rows.groupby(["width", "layer_widths"], as_index=False).agg(ways)

    def _points(self, setting: str, distance: str) -> pd.DataFrame:
        """The resolved widths. Of networks with one narrowest layer, the commonest shape counts."""
        rows = self.pooled(setting)
        usable = rows[_VERDICTS[distance]]
        if distance == "sinkhorn":  # Its rate must see the points that are at the floor.
            usable = usable | rows.resolved
        rows = rows[usable & (rows[distance] > 0)]
        layers = (np.array(text.split("x"), int) for text in rows.layer_widths)
        shapes = [tuple(widths / widths.min()) for widths in layers]
        rows = rows.assign(rarity=[-shapes.count(shape) for shape in shapes])
        return rows.sort_values(["width", "rarity"]).drop_duplicates("width")

    def _curve(self, setting: str, distance: str) -> Curve:
        rows = self._points(setting, distance)
        return Curve(*(rows[name].to_numpy() for name in ("width", distance, f"{distance}_se")))

    def _rate(self, setting: str, distance: str) -> Rate:
        values = self.pooled(setting)[distance]
        if len(values) and values.isna().all():
            return Rate(reason="it was not measured at any width")
        curve = self._curve(setting, distance)
        if distance != "sinkhorn":
            return fit_rate(curve)
        return fit_sinkhorn_rate(curve, self._points(setting, distance).sinkhorn_floor.to_numpy())

    @functools.cached_property
    def rates(self) -> dict[str, dict[str, Rate]]:
        """`rates[setting][distance]`: the slope against the width, or the reason there is none."""
        return {
            setting: {distance: self._rate(setting, distance) for distance in _RATED}
            for setting in self.settings["models"]
        }

    @functools.cached_property
    def predicted(self) -> dict[str, Prediction]:
        """`predicted[setting]`: the 1/n term, for the commonest shape of network in that setting.

        A setting is missing if the term was not asked for, as in a folder of the first release.
        """
        families = filter(None, (_family(self, name) for name in self.settings["models"]))
        known = self._predictions
        return {family.setting: known[family] for family in families if family in known}

    def _predicted_width(
        self, setting: str, distance: str, tolerance: float
    ) -> WidthEstimate | None:
        """The answer of the 1/n term, if it is beyond the resolved widths and can be trusted."""
        prediction = self.predicted.get(setting)
        if prediction is None or distance not in prediction.constants:
            return None
        if not all(check.agrees for check in checks_of(self, setting)):
            return None
        rows = _of_family(self, setting)
        rows = rows[rows[_VERDICTS[distance]]]
        constant, least = prediction.constants[distance], prediction.min_width
        beyond = constant.value / tolerance > max([least, *rows.width])
        if not beyond or (rows[distance] <= tolerance).any():
            return None
        return predicted_width(constant, least, tolerance, extrapolated=True)

    def width_for(
        self, tolerance: float, *, distance: str = "marginal", setting: str | None = None
    ) -> WidthEstimate:
        """The width at which a distance falls to `tolerance`, with a 95% interval.

        For the joint W₁, that of `joint_upper` is enough, and that of `joint_lower` is needed.
        Beyond the widest resolved width the answer is that of the 1/n term, if there is one.
        """
        if distance not in _RATED:
            raise unknown("distance", distance, _RATED)
        setting = self._setting(setting)
        tolerance = float(as_parameter(tolerance, "tolerance", positive=True))
        return self._predicted_width(setting, distance, tolerance) or solve_for_width(
            self._curve(setting, distance), self.rates[setting][distance], tolerance
        )


class Check(NamedTuple):
    """A sampled `marginal` times its width, and whether the predicted constant is near enough."""

    width: int
    constant: Estimate
    agrees: bool


def _family(study: Study, setting: str) -> Family | None:
    """The commonest among a setting's cells."""
    cells = [result.cell for result in study.results if result.cell.setting == setting]
    counts = collections.Counter(cell.family for cell in cells)
    return counts.most_common(1)[0][0] if counts else None


def _of_family(study: Study, setting: str) -> pd.DataFrame:
    """The pooled rows of the networks that a setting's prediction is for."""
    family, rows = _family(study, setting), study.pooled(setting)
    alike = [result.cell for result in study.results if result.cell.family == family]
    return rows[rows.layer_widths.isin(["x".join(map(str, cell.widths)) for cell in alike])]


def checks_of(study: Study, setting: str) -> list[Check]:
    """One for each resolved width at which a setting's prediction should hold."""
    prediction, rows = study.predicted[setting], _of_family(study, setting)
    checks = []
    for row in rows[rows.marginal_resolved & (rows.width >= prediction.min_width)].itertuples():
        sampled = Estimate(row.marginal * row.width, row.marginal_se * row.width)
        checks.append(Check(row.width, sampled, agrees(prediction.constants["marginal"], sampled)))
    return checks
