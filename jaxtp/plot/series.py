"""Several settings of a sweep on one set of axes: their styles, the x axis and the legend."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp.distance.rates import Rate
from jaxtp.expansion.prediction import Prediction
from jaxtp.plot.canvas import literal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Okabe and Ito's, which readers with any common colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>P"
_LINES = ("-", "--", "-.", ":")
_AGAINST = ("width", "depth/width", "rows/width")
_MOST_INSIDE = 4  # A longer legend would cover the marks.


class Measured(Protocol):
    """As much of a `Study` as the plots use."""

    table: "pd.DataFrame"
    settings: dict[str, Any]

    @property
    def axes(self) -> "pd.DataFrame": ...

    @property
    def rates(self) -> dict[str, dict[str, Rate]]: ...

    @property
    def predicted(self) -> dict[str, Prediction]: ...

    def pooled(self, setting: str | None = None) -> "pd.DataFrame": ...

    def size(self, name: str, setting: str | None = None) -> int: ...


class Series(NamedTuple):
    """How one setting is drawn. `size` is what the x axis divides by the width, if anything."""

    setting: str
    label: str
    colour: str
    marker: str
    line: str
    size: int | None

    def along(self, widths: "np.ndarray | pd.Series[int]") -> np.ndarray:
        """Where these widths lie on the x axis."""
        values = np.asarray(widths, float)
        return values if self.size is None else self.size / values

    def in_next_colour(self, ax: "Axes") -> "Series":
        """The same in the axes' next colour, so that settings which are drawn in turn differ."""
        from matplotlib.colors import to_hex

        (line,) = ax.plot([], [])
        return self._replace(colour=to_hex(line.get_color()))


def check_study(study: Measured) -> None:
    """Refuse a folder's name or a table."""
    if not hasattr(study, "rates"):
        raise JaxtpError(f"study must be a result of sweep or load, got {type(study).__name__}.")


def _numbers(study: Measured, settings: list[str]) -> list[tuple[int, int]]:
    """Each setting's colour and shape. The colour follows the axis with the most values."""
    axes = study.axes.loc[settings]
    if len(axes.columns) < 2 or axes.nunique().max() > len(_COLOURS):
        return [(index, index // len(_COLOURS)) for index in range(len(settings))]
    main = axes.nunique().idxmax()
    others = [axis for axis in axes if axis != main]
    colours, shapes = (axes.groupby(by, sort=False).ngroup() for by in ([main], others))
    return list(zip(colours, shapes, strict=True))


def series_of(
    study: Measured,
    settings: str | Sequence[str],
    against: str,
    colour: str | None = None,
    label: str | None = None,
) -> list[Series]:
    """Check the arguments that the plots of a sweep share."""
    names = [settings] if isinstance(settings, str) else list(settings)
    for name in names:
        if name not in study.rates:
            raise unknown("setting", name, study.rates)
    if against not in _AGAINST:
        raise unknown("value of against", against, _AGAINST)
    if len(names) > 1 and (colour is not None or label is not None):
        raise JaxtpError("color and label are for one setting. Plot each in turn on the same ax.")
    size, _, _ = against.rpartition("/")
    series = []
    for name, (hue, shape) in zip(names, _numbers(study, names), strict=True):
        if size and not study.size(size, name):
            raise JaxtpError(f"The prior has no rows, so it cannot be plotted against {against}.")
        series.append(
            Series(
                setting=name,
                label=literal(name) if label is None else label,
                colour=_COLOURS[hue % len(_COLOURS)] if colour is None else colour,
                marker=_MARKERS[shape % len(_MARKERS)],
                line=_LINES[shape % len(_LINES)],
                size=study.size(size, name) if size else None,
            )
        )
    return series


def draw_marks(
    ax: "Axes",
    along: np.ndarray,
    rows: "pd.DataFrame",
    name: str,
    colour: str,
    marker: str,
    size: float = 4.0,
) -> None:
    """A figure's values with their standard errors. Those that are not resolved are hollow."""
    verdicts = rows[f"{name.removesuffix('_shift')}_resolved"].to_numpy()
    for resolved in np.unique(verdicts):
        chosen = verdicts == resolved
        values, reach = rows[name][chosen], rows[f"{name}_se"][chosen]
        face = colour if resolved else "white"
        ax.errorbar(
            along[chosen], values, reach, fmt=marker, color=colour, ms=size, mfc=face, elinewidth=1
        )


def note_hollow_marks(ax: "Axes") -> None:
    """Give them an entry in the legend, if there are any."""
    is_noted = any(line.get_label() == "not resolved" for line in ax.lines)
    if not is_noted and any(line.get_markerfacecolor() == "white" for line in ax.lines):
        ax.plot([], [], "o", color="black", markersize=4, mfc="white", label="not resolved")


def set_x_axis(ax: "Axes", against: str) -> None:
    """Logarithmic, with plain numbers and fractions."""
    ax.set_xlabel(against.replace("/", " / "))
    ax.set_xscale("log", base=2)
    ax.locator_params(axis="x", numticks=8)
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:,.10g}" if x >= 1 else f"1/{1 / x:,.10g}")
    ax.xaxis.set_minor_formatter("")
    ax.grid(alpha=0.2)


def add_legend(ax: "Axes", title: str | None = None) -> None:
    """Inside the axes if it is short, and otherwise beside them."""
    count = len(ax.get_legend_handles_labels()[1])
    legend = functools.partial(
        ax.legend, title=title, fontsize=8, title_fontsize=8, frameon=False, alignment="left"
    )
    if count > _MOST_INSIDE:
        legend(loc="upper left", bbox_to_anchor=(1, 1))
    elif count:
        legend()


def is_scaled(study: Measured, setting: str) -> bool:
    """Whether a setting's model, and so its limit, follows the width."""
    return setting in study.settings.get("scaled", ())
