"""Distance against width, on logarithmic axes."""

import math
from typing import Any

import numpy as np

from jaxtp._runtime.errors import unknown
from jaxtp.plot.canvas import grid, literal, own_axes

_STYLES = {
    "sinkhorn": ("#999999", "D", "Sinkhorn"),
    "coupling": ("#d55e00", "s", "coupling"),
    "max_marginal": ("#56b4e9", "^", "largest marginal"),
    "marginal": ("#0b4f8a", "o", "mean marginal"),
}


def convergence(study: Any, *, ax: Any = None, setting: str | None = None) -> Any:
    """Plot a sweep's distances against the width, with their fitted rates, and return the axes.

    Bars are 95% intervals, and hollow marks are widths that are not resolved. `setting` is by
    default the first.

    Example:
        ```python
        study = jaxtp.sweep(key, model, x, y, x_test, widths=[16, 64, 256])
        jaxtp.plot.convergence(study)
        ```
    """
    setting = next(iter(study.rates)) if setting is None else setting
    if setting not in study.rates:
        raise unknown("setting", setting, study.rates)
    ax, table = own_axes(ax), study.pooled(setting)
    for name, (colour, marker, label) in _STYLES.items():
        rows, rate = table[table[name] > 0], study.rates[setting][name]
        if rows.empty:
            continue
        if rate.slope is not None:
            ends = np.array([rate.widths[0], rate.widths[-1]])
            ax.plot(ends, rate.constant * ends**rate.slope, color=colour, linewidth=1.2)
            label += f": {rate.slope:.2f} ± {rate.high - rate.slope:.2f}".replace("-", "−")
        style = {"color": colour, "marker": marker, "markersize": 5, "linestyle": ""}
        for resolved, part in rows.groupby("resolved"):
            face = colour if resolved else "white"
            ax.errorbar(part.width, part[name], 1.96 * part[f"{name}_se"], mfc=face, **style)
        ax.plot([], [], label=label, **style)
        if name == "sinkhorn":
            ax.plot(rows.width, rows.sinkhorn_floor, ":", color="black", label="Sinkhorn's floor")
    if not table.resolved.all():
        ax.plot([], [], "o", color="black", mfc="white", label="not resolved")
    ax.set(xlabel="width", ylabel="$W_1$ to the infinite-width limit")
    if len(table):
        ax.set_xscale("log", base=2)
        ax.set_yscale("log")
        ax.xaxis.get_major_locator().set_params(numticks=8)
        ax.xaxis.set_major_formatter("{x:,.10g}")
        ax.grid(alpha=0.2)
        low, high = ax.get_ylim()
        ax.set_ylim(low * (low / high) ** 0.12, high)  # Room for the legend.
        title = {"title": "Distance: slope", "title_fontsize": 8, "alignment": "left"}
        ax.legend(loc="lower left", fontsize=8, frameon=False, labelspacing=0.3, **title)
    return ax


def convergence_panels(study: Any, most: int = 24) -> Any:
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
