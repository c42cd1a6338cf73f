"""Held-out scores and the evidence against the width."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp.distance.held_out import COVERED
from jaxtp.plot.canvas import grid, own_axes, share_legend
from jaxtp.plot.series import (
    Measured,
    add_legend,
    check_study,
    draw_marks,
    is_scaled,
    note_hollow_marks,
    series_of,
    set_x_axis,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LABELS = {
    "nll": "held-out NLL",
    "rmse": "held-out RMSE",
    "coverage": f"coverage of {COVERED:.0%} intervals",
    "error_rate": "held-out error rate",
    "calibration_error": "calibration error",
    "log_evidence": "log evidence",
    "alignment": "kernel's alignment",
}
_SPREAD = 0.4  # Of the settings at one width, in octaves, so that their bars do not overlap.
_LIMIT = "infinite-width limit"


def scores(
    study: Measured,
    score: str = "nll",
    *,
    ax: "Axes | None" = None,
    setting: str | Sequence[str] | None = None,
    shift: bool = False,
    against: str = "width",
    color: str | None = None,
    label: str | None = None,
) -> "Axes":
    """Plot a sweep's scores against the width, and return the axes.

    Each setting's limit is a thin line of its colour. Each bar is one standard error, and hollow
    marks are not resolved.

    Args:
        study: A result of `sweep`. Scores need its `held_out` or `log_evidence`.
        score: `nll`, `rmse`, `coverage`, `error_rate`, `calibration_error`, `log_evidence` or
            `alignment`.
        ax: Where to draw. By default on a new figure.
        setting: One or several. By default all.
        shift: Draw the difference from the limit. Its bars count the choice of held-out rows as
            well as the Monte Carlo error, and the settings at one width are moved a little apart.
        against: `width`, `depth/width` or `rows/width`.
        color: One setting's colour.
        label: Its name in the legend.

    Example:
        ```python
        held_out = x_test, np.sin(np.pi * x_test)
        study = jaxtp.sweep(key, model, x, y, x_test, widths=[16, 64], held_out=held_out)
        jaxtp.plot.scores(study, "rmse", shift=True)
        ```
    """
    check_study(study)
    if score not in _LABELS:
        raise unknown("score", score, _LABELS)
    if score not in study.table:
        needed = "log_evidence=True" if score == "log_evidence" else "held_out=(x, y)"
        if score == "alignment":
            needed = "targets that vary"
        elif "nll" in study.table and score != "log_evidence":
            needed = "a likelihood that has it"
        raise JaxtpError(f"This sweep has no {score}. Run it with {needed}.")
    several = series_of(
        study, list(study.rates) if setting is None else setting, against, color, label
    )
    ax = own_axes(ax)
    name = f"{score}_shift" if shift else score
    for number, series in enumerate(several):
        if color is None and len(several) == 1:
            series = series.in_next_colour(ax)
        rows = study.pooled(series.setting).dropna(subset=name)
        along, colour = series.along(rows.width), series.colour
        if shift and against == "width":
            along = along * 2 ** (_SPREAD * ((number + 0.5) / len(several) - 0.5))
        if len(rows) and not shift:
            limits = rows[f"limit_{score}"]
            style: dict[str, Any] = {"color": colour, "ls": series.line, "lw": 0.7, "alpha": 0.6}
            if is_scaled(study, series.setting):
                ax.plot(along, limits, **style)
            else:
                ax.axhline(limits.iloc[0], **style)
        ax.plot(along, rows[name], series.line, color=colour, linewidth=1.2)
        draw_marks(ax, along, rows, name, colour, series.marker)
        text = "finite network" if series.label == "default" else series.label
        ax.plot([], [], series.line, marker=series.marker, color=colour, ms=4, label=text)
    if not any(line.get_label() == _LIMIT for line in ax.lines):
        ax.plot([], [], color="black", linewidth=0.7, alpha=0.6, label=_LIMIT)
    if shift:
        ax.axhline(0, color="black", linewidth=0.7, alpha=0.6)
    elif score == "coverage":
        ax.axhline(COVERED, color="black", linestyle=":", linewidth=1)
    note_hollow_marks(ax)
    ax.set_ylabel(f"{_LABELS[score]}\nless the limit's" if shift else _LABELS[score])
    if study.table[name].notna().any():
        set_x_axis(ax, against)
    add_legend(ax)
    return ax


def score_panels(study: Measured, wanted: Sequence[str], most: int = 24) -> "Figure":
    """Each of these scores that a sweep has, and under it its difference from the limit."""
    names, settings = [name for name in wanted if name in study.table], list(study.rates)[:most]
    size = (max(3.5, 7 / len(names)), 2.8 + 0.03 * len(settings))
    figure, axes = grid(2, len(names), size)
    for name, (above, below) in zip(names, axes.T, strict=True):
        above.sharex(below)
        scores(study, name, ax=above, setting=settings).set_xlabel("")
        scores(study, name, ax=below, setting=settings, shift=True)
    share_legend(figure, columns=max(len(names), 2))
    return figure
