"""Figures and their files."""

import io
from pathlib import Path
from typing import Any

from jaxtp.io.files import write_atomically


def own_axes(ax: Any) -> Any:
    """The user's axes, or new ones that pyplot can show."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def grid(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Any, Any]:
    """A figure with panels of this size in inches. It needs no display and no global state."""
    from matplotlib.figure import Figure

    figure = Figure((size[0] * columns, size[1] * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """Users' text, kept from being read as a formula."""
    return text.replace("$", r"\$")


def save_figure(figure: Any, path: Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:] or "png", dpi=150)
    write_atomically(path, buffer.getvalue())
