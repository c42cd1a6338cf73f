"""The result of a sweep: its table, its rates, and how wide is wide enough."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp.distance.gap import DISTANCES
from jaxtp.distance.rates import (
    Curve,
    Rate,
    WidthEstimate,
    fit_rate,
    fit_sinkhorn_rate,
    solve_for_width,
)
from jaxtp.model.checks import as_parameter
from jaxtp.sweeps.cell import Cell, Result

_FIGURES = [column for name in DISTANCES for column in (name, f"{name}_se")]
_COLUMNS = [
    "setting",
    "width",
    "layer_widths",
    "seed",
    "method",
    "ess",
    *_FIGURES,
    "resolved",
    "seconds",
]
_RATED = ("marginal", "max_marginal", "coupling", "sinkhorn")


class Study:
    """What `sweep` returns, and `load` reads from a folder.

    Attributes:
        table: A DataFrame with a row for each finished cell, as in `results.csv`.
        failures: The reason for each cell that failed.
        settings: The models, the sampler's options and the data, as JSON values.
    """

    table: pd.DataFrame
    failures: dict[Cell, str]
    settings: dict[str, Any]

    def __init__(
        self, settings: dict[str, Any], results: Iterable[Result], failures: dict[Cell, str]
    ) -> None:
        names = list(settings["models"])
        self.settings, self.failures = settings, failures
        self.results = sorted(
            results, key=lambda r: (names.index(r.cell.setting), min(r.cell.widths), r.cell)
        )
        rows = [
            {"setting": name, "width": min(widths), "layer_widths": "x".join(map(str, widths))}
            | {"seed": seed, **figures}
            for (name, widths, seed), figures, _ in self.results
        ]
        types = dict.fromkeys(_FIGURES, float) | {"resolved": bool, "width": int}
        self.table = pd.DataFrame(rows, columns=_COLUMNS).astype(types)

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

        All seeds count, since keeping only the resolved ones would favour large values. A width
        is resolved if all its seeds are.
        """
        rows = self.table[self.table.setting == self._setting(setting)]
        ways: dict[str, Any] = dict.fromkeys(DISTANCES, "mean") | {"resolved": "all"}
        ways |= {f"{name}_se": lambda se: np.linalg.norm(se) / len(se) for name in DISTANCES}
        return rows.groupby(["width", "layer_widths"], as_index=False).agg(ways)

    def _points(self, setting: str, distance: str) -> pd.DataFrame:
        """The resolved widths. Of networks with one narrowest layer, the commonest shape counts."""
        rows = self.pooled(setting)
        rows = rows[rows.resolved & (rows[distance] > 0)]
        layers = (np.array(text.split("x"), int) for text in rows.layer_widths)
        shapes = [tuple(widths / widths.min()) for widths in layers]
        rows = rows.assign(rarity=[-shapes.count(shape) for shape in shapes])
        return rows.sort_values(["width", "rarity"]).drop_duplicates("width")

    def _curve(self, setting: str, distance: str) -> Curve:
        rows = self._points(setting, distance)
        return Curve(*(rows[name].to_numpy() for name in ("width", distance, f"{distance}_se")))

    def _rate(self, setting: str, distance: str) -> Rate:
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

    def width_for(
        self, tolerance: float, *, distance: str = "marginal", setting: str | None = None
    ) -> WidthEstimate:
        """The width at which a distance falls to `tolerance`, with a 95% interval."""
        if distance not in _RATED:
            raise unknown("distance", distance, _RATED)
        setting = self._setting(setting)
        tolerance = float(as_parameter(tolerance, "tolerance", positive=True))
        return solve_for_width(
            self._curve(setting, distance), self.rates[setting][distance], tolerance
        )
