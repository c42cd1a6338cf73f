"""Where a finite posterior differs from its limit: in the mean, and in the spread."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtp.plot.canvas import grid, literal, share_legend
from jaxtp.plot.posteriors import Picture, draw_picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLES = {
    "mean_shift": "mean less the limit's",
    "std_shift": "standard deviation less the limit's",
    "probability_shift": "probability less the limit's",
}
_SPREAD = 0.6  # Of the widths at one numbered test point.
_MOMENTS = {"mean_shift": "mean", "std_shift": "variance"}


class Difference(NamedTuple):
    """A network's shifts at some test points, in standard deviations of the limit.

    `along` has their x if `is_x`, and otherwise their numbers.
    """

    width: str
    resolved: bool
    picture: Picture | None
    along: list[float]
    is_x: bool
    mean_shift: list[float] | None
    mean_shift_se: list[float] | None
    std_shift: list[float] | None
    std_shift_se: list[float] | None
    probability_shift: list[float] | None = None
    probability_shift_se: list[float] | None = None


def _draw_shift(ax: "Axes", own: Difference, name: str, colour: object, offset: float) -> None:
    if getattr(own, name) is None:
        return
    order = np.argsort(own.along)
    along, values, errors = (
        np.array(getattr(own, field))[order] for field in ("along", name, f"{name}_se")
    )
    ax.errorbar(
        along if own.is_x else along + offset,
        values,
        errors,
        fmt="o-" if own.is_x else "o",
        color=colour,
        mfc=colour if own.resolved else "white",
        markersize=3.5,
        linewidth=1,
    )
    ax.set_xlabel("x" if own.is_x else "test point")
    ax.locator_params(axis="x", integer=not own.is_x)


def difference_panels(by_setting: Mapping[str, Sequence[Difference]]) -> "Figure":
    """A row for each setting: its narrowest network over the limit, and every width's shifts."""
    from matplotlib import colormaps

    every = [own for row in by_setting.values() for own in row]
    widths = sorted({own.width for own in every}, key=lambda text: min(map(int, text.split("x"))))
    colours = dict(zip(widths, colormaps["plasma"](np.linspace(0, 0.8, len(widths))), strict=True))
    has_labels = all(own.probability_shift is not None for own in every)
    shifts = ("probability_shift", "mean_shift") if has_labels else ("mean_shift", "std_shift")
    figure, axes = grid(len(by_setting), 3, (3.5, 2.6 + 0.6 / len(by_setting)))
    for (first, *others), (setting, row) in zip(axes, by_setting.items(), strict=True):
        name = "" if setting == "default" else f"{literal(setting)}\n"
        first.set_title(f"{name}width {row[0].width}", fontsize=9)
        if row[0].picture is None:
            first.set_axis_off()
        else:
            draw_picture(first, row[0].picture)
        for ax, top, shift in zip(others, axes[0, 1:], shifts, strict=True):
            if ax is not top:
                ax.sharey(top)
            if all(getattr(own, shift) is None for own in row):
                ax.set_axis_off()
                ax.text(
                    0.5, 0.5, f"f has no {_MOMENTS[shift]}", ha="center", transform=ax.transAxes
                )
                continue
            ax.axhline(0, color="black", linewidth=0.7)
            for number, own in enumerate(row):
                offset = _SPREAD * ((number + 0.5) / len(row) - 0.5)
                _draw_shift(ax, own, shift, colours[own.width], offset)
            ax.set_title(_TITLES[shift], fontsize=9)
            if shift != "probability_shift":
                ax.set_ylabel("in the limit's standard deviations", fontsize=8)
    last = axes[-1, -1]
    for width, colour in colours.items():
        last.plot([], [], "o", color=colour, markersize=4, label=f"width {width}")
    if not all(own.resolved for own in every):
        last.plot([], [], "o", color="black", markersize=4, mfc="white", label="not resolved")
    share_legend(figure, columns=5)
    return figure
