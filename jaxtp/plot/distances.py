"""Distance against width, on logarithmic axes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtp._core.errors import unknown
from jaxtp.distance.rates import Rate, root_n_constant
from jaxtp.plot.canvas import grid, literal, own_axes, share_legend
from jaxtp.plot.series import (
    Measured,
    Series,
    add_legend,
    check_study,
    draw_marks,
    note_hollow_marks,
    series_of,
    set_x_axis,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
    "sinkhorn_signed": _Style("#d55e00", "D", "Sinkhorn, lower bound", size=3.5),
    "max_marginal": _Style("#56b4e9", "^", "largest marginal"),
    "marginal": _Style("#009e73", "o", "mean marginal", size=3.5),
    "coupling": _Style(_FAINT, "s", "coupling", size=2.5),
    "sinkhorn": _Style("#777777", "D", "Sinkhorn", size=2.5),
}
_BOUNDS = ("joint_upper", "joint_lower")
_SUPERSEDED = ("max_marginal", "sinkhorn")  # Drawn only where there are no joint bounds.
_Y_LABEL = "$W_1$ to the infinite-width limit"
_SLOPES = "Slopes against the width ± standard error"


def _with_slope(label: str, rate: Rate) -> str:
    if rate.estimate is None:
        return label
    return f"{label}: {str(rate.estimate).replace('-', '−')}"


def _draw_band(
    ax: "Axes", table: "pd.DataFrame", series: Series, colour: str, label: str | None
) -> None:
    rows = table[(table.joint_lower > 0) & (table.joint_upper > 0)]
    along, bounds = series.along(rows.width), (rows.joint_lower, rows.joint_upper)
    ax.fill_between(along, *bounds, color=colour, alpha=0.25, linewidth=0, label=label)


def _draw_prediction(ax: "Axes", study: Measured, series: Series, shown: list[str]) -> None:
    """The 1/n term, from where it holds to past the last mark, so that the marks do not hide it."""
    prediction = study.predicted[series.setting]
    widest = study.pooled(series.setting).width.max()
    ends = np.array([prediction.min_width, 3 * max(widest, prediction.min_width)])
    if names := [name for name in shown if name in prediction.constants]:
        for name in names:
            line, colour = prediction.constants[name].value / ends, _STYLES[name].colour
            ax.plot(series.along(ends), line, linestyle=_PREDICTED, color=colour, linewidth=1.2)
        ax.plot([], [], linestyle=_PREDICTED, color="black", linewidth=1.2, label="the $1/n$ term")


def _draw_in_full(
    ax: "Axes", study: Measured, series: Series, distances: list[str] | None, slopes: bool = True
) -> None:
    """One setting, with a colour for each distance."""
    table = study.pooled(series.setting)
    shown = [name for name in distances or _STYLES if (table[name] > 0).any()]
    if distances is None and "joint_upper" in shown:
        shown = [name for name in shown if name not in _SUPERSEDED]
    if set(_BOUNDS) <= set(shown):
        _draw_band(ax, table, series, _BAND, "joint $W_1$")
        if (constant := root_n_constant(table)) is not None:
            ends = table.width.iloc[[0, -1]].to_numpy()
            line, label = constant / np.sqrt(ends), r"the paper's rate, $1/\sqrt{n}$"
            ax.plot(series.along(ends), line, "--", color="black", linewidth=1, label=label)
    for name in shown:
        colour, marker, label, size = _STYLES[name]
        rows, rate = table[table[name] > 0], study.rates[series.setting][name]
        if rate.slope is not None:
            ends = np.array([rate.widths[0], rate.widths[-1]])
            line = rate.constant * ends**rate.slope
            ax.plot(series.along(ends), line, color=colour, linewidth=0.8)
        draw_marks(ax, series.along(rows.width), rows, name, colour, marker, size)
        label = _with_slope(label, rate) if slopes else label
        ax.plot([], [], marker, color=colour, markersize=size, label=label)
    if series.setting in study.predicted and len(table):
        _draw_prediction(ax, study, series, shown)
    if "sinkhorn" in shown:
        along = series.along(table.width)
        ax.plot(along, table.sinkhorn_floor, ":", color=_FAINT, label="Sinkhorn's floor")


def _draw_in_one_colour(ax: "Axes", study: Measured, series: Series, distances: list[str]) -> None:
    """One setting among others. Several distances differ in their marks."""
    table, colour = study.pooled(series.setting), series.colour
    if set(_BOUNDS) <= set(distances):
        _draw_band(ax, table, series, colour, label=None)
    for name in distances:
        rows = table[table[name] > 0]
        along = series.along(rows.width)
        marker = series.marker if len(distances) == 1 else _STYLES[name].marker
        ax.plot(along, rows[name], series.line, color=colour, linewidth=1, gid=name)
        draw_marks(ax, along, rows, name, colour, marker)
    marker = series.marker if len(distances) == 1 else ""
    label = series.label
    if len(distances) == 1:
        label = _with_slope(label, study.rates[series.setting][distances[0]])
    ax.plot([], [], series.line, marker=marker, color=colour, ms=4, linewidth=1, label=label)


def _name_distances(ax: "Axes", distances: list[str]) -> None:
    if len(distances) == 1:
        drawn = {line.get_gid() for line in ax.lines} & _STYLES.keys()  # Earlier calls count too.
        if len(drawn) == 1:
            ax.set_ylabel(f"$W_1$ to the limit: {_STYLES[distances[0]].label}")
        return
    named = {line.get_label() for line in ax.lines}
    for style in (_STYLES[name] for name in distances):
        if style.label not in named:
            ax.plot([], [], style.marker, color="black", markersize=4, label=style.label)


def _finish(ax: "Axes", against: str) -> None:
    note_hollow_marks(ax)
    if any(len(np.ravel(line.get_xdata())) for line in ax.lines):
        set_x_axis(ax, against)
        ax.set_yscale("log")


def _checked(distances: str | Sequence[str] | None) -> list[str] | None:
    if distances is None:
        return None
    names = [distances] if isinstance(distances, str) else list(distances)
    for name in names:
        if name not in _STYLES:
            raise unknown("distance", name, _STYLES)
    return names


def convergence(
    study: Measured,
    *,
    ax: "Axes | None" = None,
    setting: str | Sequence[str] | None = None,
    distances: str | Sequence[str] | None = None,
    against: str = "width",
    color: str | None = None,
    label: str | None = None,
) -> "Axes":
    """Plot a sweep's distances against the width, and return the axes.

    The joint W₁ lies in the shaded band. Each bar and each ± is one standard error, and hollow
    marks are not resolved. The legend gives the fitted slopes against the width. A setting alone
    has a colour for each distance, its fitted lines and its 1/n term. With several settings, or
    with `color` or `label`, each setting has one colour.

    Args:
        study: A result of `sweep`.
        ax: Where to draw. By default on a new figure.
        setting: One or several. By default the first.
        distances: Those to draw. By default all for a setting alone, and otherwise `marginal`.
        against: `width`, `depth/width` or `rows/width`.
        color: One setting's colour.
        label: Its name in the legend.

    Example:
        ```python
        study = jaxtp.sweep(key, model, x, y, x_test, widths=[16, 64, 256])
        jaxtp.plot.convergence(study)
        jaxtp.plot.convergence(study, distances=["joint_lower", "joint_upper"], label="erf")
        ```
    """
    check_study(study)
    chosen = _checked(distances)
    setting = next(iter(study.rates)) if setting is None else setting
    several = series_of(study, setting, against, color, label)
    ax = own_axes(ax)
    ax.set(xlabel=against, ylabel=_Y_LABEL)
    if isinstance(setting, str) and color is None and label is None:
        _draw_in_full(ax, study, several[0], chosen)
    else:
        for series in several:
            if color is None and len(several) == 1:
                series = series.in_next_colour(ax)
            _draw_in_one_colour(ax, study, series, chosen or ["marginal"])
        _name_distances(ax, chosen or ["marginal"])
    _finish(ax, against)
    has_slopes = any("±" in text for text in ax.get_legend_handles_labels()[1])
    add_legend(ax, _SLOPES if has_slopes else None)
    return ax


def _write_slopes(ax: "Axes", rates: dict[str, Rate]) -> None:
    lines = [
        _with_slope(_STYLES[name].label, rates[name])
        for name in (*_BOUNDS, "marginal")
        if rates[name].slope is not None
    ]
    if lines:
        text = ax.text(
            0.03,
            0.03,
            "\n".join(["Slopes ± standard error", *lines]),
            transform=ax.transAxes,
            size=7,
        )
        text.set_bbox({"facecolor": "white", "linewidth": 0, "alpha": 0.85, "pad": 1})


def _count_columns(study: Measured, panels: int) -> int:
    """One for each value of the grid's last axis, if they fit."""
    values = study.axes.iloc[:, -1].nunique() if len(study.axes.columns) > 1 else 0
    if values in (2, 3, 4) and panels <= 6 * values:
        return values
    return 2 if panels in (2, 4) else 3


def convergence_panels(study: Measured, most: int = 24) -> "Figure":
    """A figure with the plot of each setting, all on the same scales."""
    names = list(study.rates)[:most]
    if len(names) == 1:
        figure, axes = grid(1, 1, (7.6, 4.0))
        convergence(study, ax=axes[0, 0])
        axes[0, 0].set_title(literal(names[0]) if names != ["default"] else "", fontsize=10)
        return figure
    columns = _count_columns(study, len(names))
    figure, axes = grid(math.ceil(len(names) / columns), columns, (3.5, 3.0), share=True)
    for ax, series in zip(axes.flat, series_of(study, names, "width"), strict=False):
        _draw_in_full(ax, study, series, distances=None, slopes=False)
        _write_slopes(ax, study.rates[series.setting])
        _finish(ax, "width")
        ax.set_title(series.label, fontsize=9, wrap=True)
        ax.tick_params(labelbottom=True)
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel("$W_1$ to the limit")
    if len(study.table):
        low, high = axes[0, 0].get_ylim()
        axes[0, 0].set_ylim(low * (low / high) ** 0.12, high)  # Room for the slopes.
    share_legend(figure, columns=2 * columns - 1)
    if len(study.rates) > most:
        figure.suptitle(f"The first {most} of {len(study.rates)} settings")
    return figure


def comparison_panels(study: Measured, most: int = 24) -> "Figure":
    """All the settings' `marginal`, against the width and against each size that varies."""
    names = list(study.rates)[:most]
    sizes = {size: {study.size(size, name) for name in names} for size in ("depth", "rows")}
    against = ["width", *(f"{size}/width" for size, values in sizes.items() if len(values) > 1)]
    figure, axes = grid(1, len(against), (max(3.5, 7 / len(against)), 3.4 + 0.06 * len(names)))
    for ax, along in zip(axes.flat, against, strict=True):
        if ax is not axes[0, 0]:
            ax.sharey(axes[0, 0])
        convergence(study, ax=ax, setting=names, against=along)
        ax.label_outer()
        ax.margins(x=0.09)  # Keeps the tick labels of neighbours apart.
    share_legend(figure, columns=max(len(against), 2), title=_SLOPES)
    return figure
