"""The result of a sweep: its table, its rates, and how wide is wide enough."""

import collections
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtp._core.checks import as_parameter
from jaxtp._core.errors import JaxtpError, SamplerWarning, unknown
from jaxtp.distance.gap import FIRST_DISTANCES, JOINT_DISTANCES, TOTAL_VARIATION
from jaxtp.distance.rates import (
    Curve,
    Rate,
    WidthEstimate,
    fit_rate,
    fit_sinkhorn_rate,
    solve_for_width,
)
from jaxtp.expansion.prediction import Prediction, proportions_in
from jaxtp.expansion.text import needed_width
from jaxtp.expansion.widths import width_from
from jaxtp.model.description import depth_of
from jaxtp.sweeps.advice import Advice
from jaxtp.sweeps.cell import Cell, Family, Result
from jaxtp.sweeps.report.columns import (
    COMPARED,
    RATED,
    SCORED,
    VERDICTS,
    numbers_of_score,
    table_columns,
    takes_alignment,
    with_errors,
)
from jaxtp.sweeps.report.tables import formatted_table
from jaxtp.sweeps.store.identity import Settings, data_of, is_scaled, scope_of, text_of

if TYPE_CHECKING:
    import pandas as pd

_WHOLE_AXES = ("depth", "rows", "data_seed")


def _pooled_error(errors: "pd.Series[float]") -> float:
    present = errors.dropna()
    return float(np.linalg.norm(present) / len(present)) if len(present) else math.nan


class Shape(NamedTuple):
    """Networks that differ only in size: their proportions, and their rows of `pooled`.

    `others` has the widths of the setting's remaining networks, as text.
    """

    proportions: tuple[int, ...]
    rows: "pd.DataFrame"
    others: list[str]


def _commonest_shape(pooled: "pd.DataFrame") -> Shape:
    """That with the most widths. In a tie, the one whose layers are nearest to equal."""
    shapes = [proportions_in(text) for text in pooled.layer_widths]
    counts = collections.Counter(shapes)
    best = min(counts, key=lambda shape: (-counts[shape], max(shape) / min(shape)), default=())
    chosen = np.array([shape == best for shape in shapes], bool)
    return Shape(best, pooled[chosen], pooled.layer_widths[~chosen].tolist())


class Study:
    """What `sweep` returns, and `load` reads from a folder.

    Attributes:
        table: A DataFrame with a row for each finished cell, as in `results.csv`.
        failures: The reason for each cell that failed.
        settings: The models, the sampler's options and the data, as JSON values.
    """

    table: "pd.DataFrame"
    failures: dict[Cell, str]
    settings: Settings

    def __init__(
        self,
        settings: Settings,
        results: Iterable[Result],
        failures: dict[Cell, str],
        predictions: Mapping[Family, Prediction] | None = None,
        of_tables: Mapping[Family, Prediction] | None = None,
    ) -> None:
        import pandas as pd

        places = {name: index for index, name in enumerate(settings["models"])}
        self.settings = settings
        self.failures = failures
        self._predictions = predictions or {}
        self._of_tables = of_tables or {}
        self.results = sorted(
            results, key=lambda r: (places[r.cell.setting], min(r.cell.widths), r.cell)
        )
        self._by_setting: dict[str, list[Result]] = {name: [] for name in places}
        for result in self.results:
            self._by_setting[result.cell.setting].append(result)
        observed = settings["sampler"].get("observables", [])
        is_discrete = any(TOTAL_VARIATION in result.figures for result in self.results)
        of_outcomes = [TOTAL_VARIATION] if is_discrete else []
        self._estimated = [*FIRST_DISTANCES, *JOINT_DISTANCES, *of_outcomes, *observed]
        self._verdicts = {name: VERDICTS[name] for name in (*RATED, *of_outcomes)}
        self._compared = [
            name
            for name in (SCORED if takes_alignment(observed) else COMPARED)
            if any(name in result.figures for result in self.results)
        ]
        verdicts = self._verdicts | {name: f"{name}_resolved" for name in self._compared}
        rows = [
            {
                "setting": result.cell.setting,
                "width": min(result.cell.widths),
                "layer_widths": "x".join(map(str, result.cell.widths)),
                "seed": result.cell.seed,
                **result.figures,
                **{column: result.is_resolved(name) for name, column in verdicts.items()},
            }
            for result in self.results
        ]
        scores = [column for name in self._compared for column in numbers_of_score(name)]
        kinds: dict[str, type] = dict.fromkeys([*with_errors(self._estimated), *scores], float)
        kinds |= dict.fromkeys(["resolved", *verdicts.values()], bool) | {"width": int}
        columns = table_columns(observed, self._compared, is_discrete)
        table = pd.DataFrame(rows, columns=columns).astype(kinds)
        self.table = table.join(self.axes, on="setting")

    @functools.cached_property
    def axes(self) -> "pd.DataFrame":
        """A row for each setting, and a column for each axis of the settings file's `[grid]`."""
        import pandas as pd

        points = self.settings.get("axes", {})
        names = list(self.settings["models"])
        if not points.keys() >= set(names):
            points = {}
        axes = pd.DataFrame([points.get(name, {}) for name in names], index=names)
        for axis in axes:
            if any(isinstance(value, list) for value in axes[axis]):
                axes[axis] = axes[axis].map(text_of)
            elif axis not in _WHOLE_AXES and pd.api.types.is_integer_dtype(axes[axis]):
                axes[axis] = axes[axis].astype(float)
        return axes

    def __repr__(self) -> str:
        return f"<Study of {len(self.table)} cells in the settings {list(self.settings['models'])}>"

    def _setting(self, setting: str | None) -> str:
        names = self.settings["models"]
        if setting is None and len(names) > 1:
            raise JaxtpError(
                f"There are several settings; choose one with setting=: {list(names)}."
            )
        if setting is not None and setting not in names:
            raise unknown("setting", setting, names)
        return next(iter(names)) if setting is None else setting

    def pooled(self, setting: str | None = None) -> "pd.DataFrame":
        """One row for each width of a setting, with the mean over its seeds.

        All seeds count, since keeping only the resolved ones would favour large values. A distance
        is resolved at a width if it is for all the seeds.
        """
        return self._pool(self.table[self.table.setting == self._setting(setting)], [])

    def _pool(self, rows: "pd.DataFrame", also_by: list[str]) -> "pd.DataFrame":
        ways: dict[str, str | Callable[..., float]] = dict.fromkeys(FIRST_DISTANCES, "mean")
        ways["resolved"] = "all"
        for name in self._estimated:
            ways |= {name: "mean", f"{name}_se": _pooled_error}
        ways |= dict.fromkeys(self._verdicts.values(), "all")
        for name in self._compared:
            ways |= dict.fromkeys(numbers_of_score(name), "mean")
            ways |= {f"{name}_se": _pooled_error, f"{name}_resolved": "all"}
            # Seeds share their held-out rows, so that part of the error does not shrink.
            of_rows = (rows[f"{name}_shift_se"] ** 2 - rows[f"{name}_se"] ** 2).clip(lower=0)
            rows = rows.assign(**{f"{name}_shift_se": np.sqrt(of_rows)})
        # The table is in the order of the layers' widths, which their text is not.
        pooled = rows.groupby([*also_by, "width", "layer_widths"], as_index=False, sort=False).agg(
            ways
        )
        for name in self._compared:
            pooled[f"{name}_shift_se"] = np.hypot(pooled[f"{name}_shift_se"], pooled[f"{name}_se"])
        return pooled

    def formatted(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """A table of "value ± error" as text, pooled over seeds, for `to_latex(escape=True)`.

        Its index is the axes of the grid, or else the setting, and the width. `?` marks a figure
        that is not resolved, and `-` one that is missing. A score's error is Monte Carlo alone,
        and that of its shift counts the choice of held-out rows too.

        Args:
            columns: Figures of `table`. By default the joint bounds, `marginal` and the scores.
        """
        offered = [*self._estimated]
        for name in self._compared:
            offered += [name, f"limit_{name}", f"{name}_shift"]
        if columns is None:
            of_outcomes = [name for name in offered if name == TOTAL_VARIATION]
            scored = [name for name in self._compared if name in SCORED]
            columns = ["joint_lower", "joint_upper", "marginal", *of_outcomes, *scored]
        columns = [columns] if isinstance(columns, str) else list(columns)
        for name in columns:
            if name not in offered:
                raise unknown("column", name, offered)
        pooled = {setting: self.pooled(setting) for setting in self.settings["models"]}
        return formatted_table(pooled, self.axes, columns)

    def size(self, name: str, setting: str | None = None) -> int:
        """A setting's `depth`, or its number of training `rows`."""
        setting = self._setting(setting)
        if name == "depth":
            return depth_of(self.settings["models"][setting])
        if name == "rows":
            return len(data_of(self.settings, setting)["x"])
        raise unknown("size", name, ["depth", "rows"])

    @functools.cached_property
    def _shapes(self) -> dict[str, Shape]:
        """Each setting's networks of one shape. Others with the same narrowest layer differ."""
        pooled = self._pool(self.table, ["setting"])
        by_setting = dict(list(pooled.groupby("setting")))
        return {
            setting: _commonest_shape(by_setting.get(setting, pooled[:0]))
            for setting in self.settings["models"]
        }

    def _points(self, setting: str, distance: str) -> "pd.DataFrame":
        """The resolved widths."""
        rows = self._shapes[setting].rows
        usable = rows[VERDICTS[distance]]
        if distance == "sinkhorn":  # Its rate must see the points that are at the floor.
            usable = usable | rows.resolved
        return rows[usable & (rows[distance] > 0)]

    def _curve(self, setting: str, distance: str) -> Curve:
        rows = self._points(setting, distance)
        return Curve(*(rows[name].to_numpy() for name in ("width", distance, f"{distance}_se")))

    def _rate(self, setting: str, distance: str) -> Rate:
        values = self._shapes[setting].rows[distance]
        if len(values) and values.isna().all():
            return Rate(reason="it was not measured at any width")
        curve = self._curve(setting, distance)
        if distance != "sinkhorn":
            return fit_rate(curve)
        return fit_sinkhorn_rate(curve, self._points(setting, distance).sinkhorn_floor.to_numpy())

    @functools.cached_property
    def rates(self) -> dict[str, dict[str, Rate]]:
        """`rates[setting][distance]`: the slope against the width, or the reason there is none.

        It is for the commonest shape of network in that setting, whose `proportions` it has.
        """
        return {
            setting: {
                distance: dataclasses.replace(
                    self._rate(setting, distance), proportions=shape.proportions
                )
                for distance in self._verdicts
            }
            for setting, shape in self._shapes.items()
        }

    @functools.cached_property
    def predicted(self) -> dict[str, Prediction]:
        """`predicted[setting]`: the 1/n term, for the commonest shape of network in that setting.

        A setting is missing if the term was not asked for.
        """
        return self._of_commonest_shapes(self._predictions)

    @functools.cached_property
    def predicted_for_table(self) -> dict[str, Prediction]:
        """The same on the whole table, for the settings of a command that sampled fewer rows."""
        return self._of_commonest_shapes(self._of_tables)

    def _of_commonest_shapes(self, known: Mapping[Family, Prediction]) -> dict[str, Prediction]:
        families = (Family(name, shape.proportions) for name, shape in self._shapes.items())
        return {family.setting: known[family] for family in families if family in known}

    def width_for(
        self, tolerance: float, *, distance: str = "marginal", setting: str | None = None
    ) -> WidthEstimate:
        """The width at which a distance falls to `tolerance`, with a 95% interval.

        For the joint W₁, that of `joint_upper` is enough, and that of `joint_lower` is needed.
        Beyond the widest resolved width the answer is that of the 1/n term, if there is one.
        A command's folder gives the command's advice, which is for the whole table unless `rows`
        asked for fewer. It is the width of the narrowest layer, in networks of the shape that
        `rates` is for.
        """
        if distance not in self._verdicts:
            raise unknown("distance", distance, self._verdicts)
        setting = self._setting(setting)
        if is_scaled(self.settings, setting):
            raise JaxtpError("The model follows the width, so there is no one limit to come near.")
        tolerance = float(as_parameter(tolerance, "tolerance", positive=True))
        answer = self._width_for(tolerance, distance, setting)
        if distance != "joint_upper":
            return answer
        # Two fitted lines may cross where the bounds are close, but enough is never below needed.
        try:
            with warnings.catch_warnings(action="ignore", category=SamplerWarning):
                needed = self._width_for(tolerance, "joint_lower", setting)
        except JaxtpError:
            return answer
        return max(answer, needed, key=lambda each: each.width)

    def _width_for(self, tolerance: float, distance: str, setting: str) -> WidthEstimate:
        advice = advice_of(self, setting)
        if (term := advice.term(distance, tolerance)) is None:
            curve, rate = self._curve(setting, distance), self.rates[setting][distance]
            return solve_for_width(curve, rate, tolerance)
        answer = width_from(term, distance, tolerance, extrapolated=advice.scope is None)
        if answer.width < term.min_width:
            message = needed_width(term, distance, tolerance)
            warnings.warn(f"The answer is {message}", SamplerWarning, stacklevel=3)
        return answer


def shape_of(study: Study, setting: str) -> Shape:
    """The networks that a setting's rates, widths and prediction are for."""
    return study._shapes[setting]


def results_of(study: Study, setting: str) -> list[Result]:
    """A setting's finished cells."""
    return study._by_setting[setting]


def advice_of(study: Study, setting: str) -> Advice:
    """What says how wide a setting's networks must be."""
    return Advice(
        shape_of(study, setting).rows,
        study.predicted.get(setting),
        study.predicted_for_table.get(setting),
        scope_of(study.settings, setting),
    )
