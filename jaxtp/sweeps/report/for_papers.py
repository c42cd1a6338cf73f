"""A sweep's figures as text, "value ± error", in a table for a paper."""

from collections.abc import Mapping, Sequence

import pandas as pd

from jaxtp._numerics.estimate import Estimate


def exact_text(value: float) -> str:
    """A figure that is shown without an error. A large one keeps its decimals."""
    return f"{value:.4f}" if abs(value) > 0.1 else f"{value:#.4g}"


def _entry(row: "pd.Series[float]", name: str) -> str:
    if pd.isna(row[name]):
        return "-"
    if f"{name}_se" not in row:  # It is the limit's, and exact.
        return exact_text(row[name])
    verdict = row.get(f"{name.removesuffix('_shift')}_resolved", row.resolved)
    estimate = Estimate(row[name], row[f"{name}_se"])
    # Coverage is a count, so its error may be all but zero.
    text = f"{estimate:.4f}" if name == "coverage" and estimate.se < 1e-3 else str(estimate)
    return text if verdict else f"{text} ?"


def formatted_table(
    pooled: Mapping[str, pd.DataFrame], axes: pd.DataFrame, columns: Sequence[str]
) -> pd.DataFrame:
    """These columns of each setting's pooled rows."""
    if axes.empty and len(pooled) > 1:
        axes = axes.assign(setting=axes.index)
    points, rows = axes.to_dict("index"), []
    for setting, table in pooled.items():
        for _, row in table.iterrows():
            is_even = len(set(row.layer_widths.split("x"))) == 1
            place = points[setting] | {"width": row.width if is_even else row.layer_widths}
            rows.append(place | {name: _entry(row, name) for name in columns})
    index = [*axes.columns, "width"]
    return pd.DataFrame(rows, columns=[*index, *columns]).set_index(index)
