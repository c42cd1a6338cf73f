"""Figures and their files."""

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxtp.io.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CREATOR = "Drawn by jaxtp"  # By this, a command knows the figures that it may replace.
_NARROW_INCHES = 4.5


def own_axes(ax: "Axes | None") -> "Axes":
    """The user's axes, or new ones that pyplot can show."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    _, new = pyplot.subplots(layout="constrained")
    return new


def grid(
    rows: int, columns: int, size: tuple[float, float], share: bool = False
) -> tuple["Figure", np.ndarray]:
    """A figure with panels of this size in inches. It needs no display and no global state."""
    from matplotlib.figure import Figure

    figure = Figure((size[0] * columns, size[1] * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, sharex=share, sharey=share)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def share_legend(figure: "Figure", columns: int, title: str | None = None) -> None:
    """Replace the panels' legends by one under the figure, with each entry once."""
    entries: dict[str, Artist] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if (legend := ax.get_legend()) is not None:
            legend.remove()
    if entries:
        figure.legend(
            entries.values(),
            entries.keys(),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=8,
            title=title if any("±" in label for label in entries) else None,
            title_fontsize=8,
        )


def label_curve(
    ax: "Axes",
    along: ArrayLike,
    heights: ArrayLike,
    text: str,
    colour: str,
    span: tuple[float, float],
    above: bool = False,
) -> None:
    """Write along a curve on logarithmic axes, between these shares of its length.

    The text is tied to the data, so it stays with the curve when the axes change.
    """
    from matplotlib.transforms import offset_copy

    x, y = np.log(np.asarray(along, float)), np.log(np.asarray(heights, float))
    if not len(x):
        return
    places = np.linspace(*span, 9) * (len(x) - 1)
    x, y = (np.interp(places, np.arange(len(values)), values) for values in (x, y))
    slope = (y[-1] - y[0]) / (x[-1] - x[0]) if x[-1] != x[0] else 0.0
    middle = (x[0] + x[-1]) / 2
    levels = y - slope * (x - middle)  # It clears every point of that stretch.
    across, up = math.exp(middle), math.exp(levels.max() if above else levels.min())
    ax.text(
        across,
        up,
        text,
        transform=offset_copy(ax.transData, ax.figure, y=4 if above else -5, units="points"),  # type: ignore[arg-type]
        rotation=math.degrees(math.atan(slope * up / across)),
        transform_rotates_text=True,
        rotation_mode="anchor",
        ha="center",
        va="bottom" if above else "top",
        color=colour,
        size=7 if ax.bbox.width < _NARROW_INCHES * ax.figure.dpi else 9,
        in_layout=False,
    )


def literal(text: str) -> str:
    """Users' text, kept from being read as a formula."""
    return text.replace("$", r"\$")


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3 fonts.
        figure.savefig(
            buffer, format=path.suffix[1:] or "png", dpi=150, metadata={"Creator": CREATOR}
        )
    write_atomically(path, buffer.getvalue())
