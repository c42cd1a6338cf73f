"""Figures and their files."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxtp.io.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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


def literal(text: str) -> str:
    """Users' text, kept from being read as a formula."""
    return text.replace("$", r"\$")


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:] or "png", dpi=150)
    write_atomically(path, buffer.getvalue())
