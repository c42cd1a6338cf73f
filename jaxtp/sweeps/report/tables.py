"""A sweep's figures as text, "value ± error", in a table for a paper or the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jaxtp._numerics.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd


def _entry(row: "pd.Series[float]", name: str) -> str:
    value = row[name]
    if math.isnan(value):
        return "-"
    if f"{name}_se" not in row:  # It is the limit's, and exact. A large one keeps its decimals.
        return f"{value:.4f}" if abs(value) > 0.1 else f"{value:#.4g}"
    verdict = row.get(f"{name.removesuffix('_shift')}_resolved", row.resolved)
    estimate = Estimate(value, row[f"{name}_se"])
    # These two are counts, so their errors may be all but zero.
    text = (
        f"{estimate:.4f}"
        if name in ("coverage", "error_rate") and estimate.se < 1e-3
        else str(estimate)
    )
    return text if verdict else f"{text} ?"


def width_label(row: "pd.Series[float]") -> int | str:
    """Such as 64, or `64x512` if the layers differ."""
    return int(row.width) if len(set(row.layer_widths.split("x"))) == 1 else str(row.layer_widths)


def formatted_table(
    pooled: Mapping[str, "pd.DataFrame"], axes: "pd.DataFrame", columns: Sequence[str]
) -> "pd.DataFrame":
    """These columns of each setting's pooled rows."""
    import pandas as pd

    if axes.empty and len(pooled) > 1:
        axes = axes.assign(setting=axes.index)
    points, rows = axes.to_dict("index"), []
    for setting, table in pooled.items():
        for _, row in table.iterrows():
            place = points[setting] | {"width": width_label(row)}
            rows.append(place | {name: _entry(row, name) for name in columns})
    index = [*axes.columns, "width"]
    return pd.DataFrame(rows, columns=[*index, *columns]).set_index(index)


def terminal_table(pooled: Mapping[str, "pd.DataFrame"], columns: Sequence[str]) -> list[str]:
    """The same as lines, with the names of the settings if there are several."""
    lines = [["setting", "width", *columns]]
    for setting, table in pooled.items():
        for _, row in table.iterrows():
            lines.append([setting, str(width_label(row)), *(_entry(row, name) for name in columns)])
    if len(pooled) == 1:
        lines = [line[1:] for line in lines]
    sizes = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["   ".join(map(str.ljust, line, sizes)).rstrip() for line in lines]
