"""Distance against width, on logarithmic axes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp.distance.rates import Rate, root_n_constant
from jaxtp.expansion.prediction import proportions_in
from jaxtp.plot.canvas import grid, label_curve, literal, own_axes, share_legend
from jaxtp.plot.series import (
    Measured,
    Series,
    add_legend,
    check_study,
    draw_marks,
    is_scaled,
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
_TERM = "#e69f00"
_STYLES = {
    "joint_upper": _Style(_BAND, "v", "joint, upper bound"),
    "joint_lower": _Style("#2f86c9", "^", "joint, lower bound"),
    "sinkhorn_signed": _Style("#d55e00", "D", "Sinkhorn, lower bound", size=3.5),
    "max_marginal": _Style("#56b4e9", "^", "largest marginal"),
    "marginal": _Style("#009e73", "o", "marginal", size=3.5),
    "total_variation": _Style("#cc79a7", "s", "total variation", size=3.5),
    "coupling": _Style(_FAINT, "s", "coupling", size=2.5),
    "sinkhorn": _Style("#777777", "D", "Sinkhorn", size=2.5),
}
_BOUNDS = ("joint_upper", "joint_lower")
_MAIN = [*_BOUNDS, "marginal"]
_JOINT_LABEL = "joint $W_1$"
_PAPER_LABEL = r"the paper's rate, $1/\sqrt{n}$"
_Y_LABEL = "$W_1$ to the infinite-width limit"
_SLOPES = "Slopes against the width ± standard error"


def _main(study: Measured, setting: str) -> list[str]:
    """With no closed form the upper bound is only the coupling, and makes no band."""
    if "likelihood" not in study.settings["models"][setting]:
        return _MAIN
    return [name for name in ("joint_lower", "marginal", "total_variation") if name in study.table]


def _slope(rate: Rate) -> str:
    return str(rate.estimate).replace("-", "−")


def _with_slope(label: str, rate: Rate, between: str = ": ") -> str:
    return label if rate.estimate is None else f"{label}{between}{_slope(rate)}"


def _of_one_shape(study: Measured, setting: str) -> "pd.DataFrame":
    """The networks that the slopes are for. Only these are joined by lines."""
    table, shape = study.pooled(setting), study.rates[setting]["marginal"].proportions
    shapes = [proportions_in(text) for text in table.layer_widths]
    return table[np.array([each == shape for each in shapes], bool)]


def _draw_band(
    ax: "Axes", table: "pd.DataFrame", series: Series, colour: str, label: str | None
) -> None:
    rows = table[(table.joint_lower > 0) & (table.joint_upper > 0)]
    along, bounds = series.along(rows.width), (rows.joint_lower, rows.joint_upper)
    ax.fill_between(along, *bounds, color=colour, alpha=0.25, linewidth=0, label=label)


def _draw_term(ax: "Axes", study: Measured, series: Series, name: str) -> None:
    """The 1/n term of one distance, from where it holds. It lies under the marks."""
    prediction = study.predicted[series.setting]
    widest = max(study.pooled(series.setting).width.max(), 2 * prediction.min_width)
    widths = np.array([prediction.min_width, widest])
    along, line = series.along(widths), prediction.constants[name].value / widths
    label = "the $1/n$ term" if name == "marginal" else f"the $1/n$ term: {_STYLES[name].label}"
    ax.plot(along, line, color=_TERM, linewidth=4, alpha=0.45, zorder=1, label=label)
    label_curve(ax, along, line, label, "#a36f00", span=(0.55, 0.9), above=name != "marginal")


def _is_on_a_line(table: "pd.DataFrame") -> bool:
    return len(table) > 0 and bool((table.joint_upper == table.marginal).all())


def _draw_bracket(ax: "Axes", study: Measured, series: Series) -> None:
    """The joint W₁ as one band, beside the paper's rate."""
    table, rates = _of_one_shape(study, series.setting), study.rates[series.setting]
    _draw_band(ax, table, series, _BAND, _JOINT_LABEL)
    for name in _BOUNDS:
        rows = study.pooled(series.setting).query(f"{name} > 0")
        draw_marks(ax, series.along(rows.width), rows, name, _BAND, "o", size=2.5)
    rows, label = table[table.joint_lower > 0], _JOINT_LABEL
    lower, upper = rates["joint_lower"], rates["joint_upper"]
    if lower.slope is not None and upper.slope is not None:
        label += f", slopes {_slope(lower)} and {_slope(upper)}"
    if not _is_on_a_line(table):
        label_curve(ax, series.along(rows.width), rows.joint_lower, label, _BAND, span=(0.2, 0.85))
    if not is_scaled(study, series.setting) and (constant := root_n_constant(table)) is not None:
        ends = table.width.iloc[[0, -1]].to_numpy()
        along, line = series.along(ends), constant / np.sqrt(ends)
        ax.plot(along, line, "--", color="black", linewidth=1, label=_PAPER_LABEL)
        label_curve(ax, along, line, _PAPER_LABEL, "black", span=(0.5, 1.0), above=True)


def _draw_in_full(ax: "Axes", study: Measured, series: Series, distances: list[str]) -> None:
    """One setting, with a colour and a label for each distance."""
    table, joined = study.pooled(series.setting), _of_one_shape(study, series.setting)
    alone = shown = [name for name in distances if (table[name] > 0).any()]
    if set(_BOUNDS) <= set(shown):
        _draw_bracket(ax, study, series)
        alone = [name for name in shown if name not in _BOUNDS]
    for name in alone:
        colour, marker, label, size = _STYLES[name]
        label = _with_slope(label, study.rates[series.setting][name], ", slope ")
        rows, curve = table[table[name] > 0], joined[joined[name] > 0]
        ax.plot(series.along(curve.width), curve[name], color=colour, linewidth=0.8, label=label)
        label_curve(ax, series.along(curve.width), curve[name], label, colour, span=(0.1, 0.6))
        draw_marks(ax, series.along(rows.width), rows, name, colour, marker, size)
    if "sinkhorn" in shown:
        along, label = series.along(joined.width), "Sinkhorn's floor"
        ax.plot(along, joined.sinkhorn_floor, ":", color=_FAINT, label=label)
        label_curve(ax, along, joined.sinkhorn_floor, label, _FAINT, span=(0.6, 1.0))
    term = study.predicted.get(series.setting)
    if term is not None and (names := [name for name in shown if name in term.constants]):
        _draw_term(ax, study, series, "marginal" if "marginal" in names else names[0])
    notes = []
    if any(line.get_markerfacecolor() == "white" for line in ax.lines):
        notes.append("hollow marks are not resolved")
    if "total_variation" in shown:
        ax.set_ylabel("distance to the infinite-width limit")
    if _is_on_a_line(table):
        notes.append("the joint $W_1$ equals the marginal")
    if len(joined) < len(table):
        notes.append("marks off the lines are networks of other shapes")
    if notes:
        left, side = (0.02, "left") if series.size is None else (0.98, "right")
        ax.text(left, 0.02, "\n".join(notes), transform=ax.transAxes, ha=side, size=7)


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
            kind = "distance" if distances == ["total_variation"] else "$W_1$"
            ax.set_ylabel(f"{kind} to the limit: {_STYLES[distances[0]].label}")
        return
    named = {line.get_label() for line in ax.lines}
    for style in (_STYLES[name] for name in distances):
        if style.label not in named:
            ax.plot([], [], style.marker, color="black", markersize=4, label=style.label)


def _finish(ax: "Axes", against: str) -> None:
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
    marks are not resolved. A setting alone has its 1/n term, and each curve is labelled with its
    slope against the width. With several settings, or with `color` or `label`, each setting has
    one colour, and a legend gives the slopes.

    Args:
        study: A result of `sweep`.
        ax: Where to draw. By default on a new figure.
        setting: One or several. By default the first.
        distances: Those to draw. By default `marginal`, and for a setting alone the band too.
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
    if "total_variation" in (chosen or ()) and "total_variation" not in study.table:
        raise JaxtpError("This sweep has no total_variation: only labels and counts have one.")
    setting = next(iter(study.rates)) if setting is None else setting
    several = series_of(study, setting, against, color, label)
    ax = own_axes(ax)
    ax.set(xlabel=against, ylabel=_Y_LABEL)
    if isinstance(setting, str) and color is None and label is None:
        _draw_in_full(ax, study, several[0], chosen or _main(study, setting))
        _finish(ax, against)
        return ax
    for series in several:
        if color is None and len(several) == 1:
            series = series.in_next_colour(ax)
        _draw_in_one_colour(ax, study, series, chosen or ["marginal"])
    _name_distances(ax, chosen or ["marginal"])
    note_hollow_marks(ax)
    _finish(ax, against)
    has_slopes = any("±" in text for text in ax.get_legend_handles_labels()[1])
    add_legend(ax, _SLOPES if has_slopes else None)
    return ax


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
        figure, axes = grid(1, 1, (6.4, 4.2))
        convergence(study, ax=axes[0, 0])
        axes[0, 0].set_title(literal(names[0]) if names != ["default"] else "", fontsize=10)
        return figure
    columns = _count_columns(study, len(names))
    figure, axes = grid(math.ceil(len(names) / columns), columns, (4.0, 3.3), share=True)
    for ax, series in zip(axes.flat, series_of(study, names, "width"), strict=False):
        _draw_in_full(ax, study, series, _main(study, series.setting))
        _finish(ax, "width")
        ax.set_title(series.label, fontsize=9, wrap=True)
        ax.tick_params(labelbottom=True)
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel(f"{'distance' if 'total_variation' in study.table else '$W_1$'} to the limit")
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
