"""Distance against width, on logarithmic axes."""

import math
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from jaxtp._runtime.errors import unknown
from jaxtp.distance.rates import Rate, root_n_constant
from jaxtp.expansion.prediction import Prediction
from jaxtp.plot.canvas import grid, literal, own_axes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Measured(Protocol):
    """As much of a `Study` as the plots use."""

    @property
    def rates(self) -> dict[str, dict[str, Rate]]: ...

    @property
    def predicted(self) -> dict[str, Prediction]: ...

    def pooled(self, setting: str | None = None) -> "pd.DataFrame": ...


class _Style(NamedTuple):
    colour: str
    marker: str
    label: str
    size: float = 4.5


_BAND = "#0b4f8a"
_FAINT = "#aaaaaa"
_PREDICTED = (0, (3, 1, 1, 1))
_STYLES = {
    "joint_upper": _Style(_BAND, "v", "joint, upper bound"),
    "joint_lower": _Style("#2f86c9", "^", "joint, lower bound"),
    "sinkhorn_signed": _Style("#d55e00", "D", "signed Sinkhorn", size=3.5),
    "max_marginal": _Style("#56b4e9", "^", "largest marginal"),
    "marginal": _Style("#009e73", "o", "mean marginal", size=3.5),
    "coupling": _Style(_FAINT, "s", "coupling", size=2.5),
    "sinkhorn": _Style("#777777", "D", "Sinkhorn", size=2.5),
}
_SUPERSEDED = ("max_marginal", "sinkhorn")  # Drawn only where there are no joint bounds.


def _draw_distance(ax: "Axes", rows: "pd.DataFrame", name: str, rate: Rate) -> None:
    colour, marker, label, size = _STYLES[name]
    if rate.slope is not None and rate.high is not None:
        ends = np.array([rate.widths[0], rate.widths[-1]])
        ax.plot(ends, rate.constant * ends**rate.slope, color=colour, linewidth=0.8)
        label += f": {rate.slope:.2f} ± {rate.high - rate.slope:.2f}".replace("-", "−")
    for resolved, part in rows.groupby(f"{name}_resolved"):
        face = colour if resolved else "white"
        reach = 1.96 * part[f"{name}_se"]
        ax.errorbar(part.width, part[name], reach, fmt=marker, color=colour, ms=size, mfc=face)
    ax.plot([], [], marker, color=colour, markersize=size, label=label)


def _draw_band(ax: "Axes", table: "pd.DataFrame") -> None:
    rows = table[(table.joint_lower > 0) & (table.joint_upper > 0)]
    bounds = rows.joint_lower, rows.joint_upper
    ax.fill_between(rows.width, *bounds, color=_BAND, alpha=0.3, linewidth=0, label="joint $W_1$")
    if (constant := root_n_constant(table)) is not None:
        ends = table.width.iloc[[0, -1]].to_numpy()
        label = r"the paper's rate, $1/\sqrt{n}$"
        ax.plot(ends, constant / np.sqrt(ends), "--", color="black", linewidth=1, label=label)


def _draw_prediction(ax: "Axes", prediction: Prediction, shown: list[str], widest: int) -> None:
    """The 1/n term, from where it holds to past the last mark, so that the marks do not hide it."""
    ends = np.array([prediction.min_width, 3 * max(widest, prediction.min_width)])
    if names := [name for name in shown if name in prediction.constants]:
        for name in names:
            line = prediction.constants[name].value / ends
            ax.plot(ends, line, linestyle=_PREDICTED, color=_STYLES[name].colour, linewidth=1.2)
        ax.plot([], [], linestyle=_PREDICTED, color="black", linewidth=1.2, label="the $1/n$ term")


def convergence(study: Measured, *, ax: "Axes | None" = None, setting: str | None = None) -> "Axes":
    """Plot a sweep's distances against the width, with their fitted rates, and return the axes.

    The joint W₁ lies in the shaded band. Bars are 95% intervals, and hollow marks are not
    resolved. Dash-dotted lines are the 1/n term. `setting` is by default the first.

    Example:
        ```python
        study = jaxtp.sweep(key, model, x, y, x_test, widths=[16, 64, 256])
        jaxtp.plot.convergence(study)
        ```
    """
    setting = next(iter(study.rates)) if setting is None else setting
    if setting not in study.rates:
        raise unknown("setting", setting, study.rates)
    ax = own_axes(ax)
    table = study.pooled(setting)
    shown = [name for name in _STYLES if (table[name] > 0).any()]
    if "joint_upper" in shown:
        _draw_band(ax, table)
        shown = [name for name in shown if name not in _SUPERSEDED]
    for name in shown:
        _draw_distance(ax, table[table[name] > 0], name, study.rates[setting][name])
    if setting in study.predicted and len(table):
        _draw_prediction(ax, study.predicted[setting], shown, table.width.max())
    if (table.sinkhorn_floor > 0).any():
        ax.plot(table.width, table.sinkhorn_floor, ":", color=_FAINT, label="Sinkhorn's floor")
    if any(((table[name] > 0) & ~table[f"{name}_resolved"]).any() for name in shown):
        ax.plot([], [], "o", color="black", mfc="white", label="not resolved")
    ax.set(xlabel="width", ylabel="$W_1$ to the infinite-width limit")
    if len(table):
        ax.set_xscale("log", base=2)
        ax.set_yscale("log")
        ax.locator_params(axis="x", numticks=8)
        ax.xaxis.set_major_formatter("{x:,.10g}")
        ax.grid(alpha=0.2)
        low, high = ax.get_ylim()
        ax.set_ylim(low * (low / high) ** 0.12, high)  # Room for the legend.
        ax.legend(
            loc="lower left",
            fontsize=8,
            frameon=False,
            labelspacing=0.3,
            title="Distance: slope",
            title_fontsize=8,
            alignment="left",
        )
    return ax


def convergence_panels(study: Measured, most: int = 24) -> "Figure":
    """A figure with the plot of each setting."""
    names = list(study.rates)[:most]
    columns = min(len(names), 3)
    size = (6.4, 4.4) if len(names) == 1 else (4.8, 3.8)
    figure, axes = grid(math.ceil(len(names) / columns), columns, size)
    for ax, name in zip(axes.flat, names, strict=False):
        convergence(study, ax=ax, setting=name)
        ax.set_title(literal(name) if names != ["default"] else "", fontsize=10)
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    if len(study.rates) > most:
        figure.suptitle(f"The first {most} of {len(study.rates)} settings")
    return figure
