"""A finite network's draws over the limit."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._runtime.checks import as_inputs
from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import to_host
from jaxtp._runtime.types import Key
from jaxtp.finite.posterior import Draws
from jaxtp.laws.law import Law
from jaxtp.plot.canvas import grid, literal, own_axes
from jaxtp.process.process import Process, observed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVEL = 0.9
_BAND = f"limit, {LEVEL:.0%} interval"
GREEN = "#1b7f4b"
GREY = "#555555"
RED = "#d62728"


class Picture(NamedTuple):
    """All that one panel shows, for one output: data, draws, and the limit with its interval."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    f: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def make_picture(x_test: np.ndarray, f: np.ndarray, limit: Process, output: int = 0) -> Picture:
    """The picture of draws `f` at `x_test`."""
    x, y = observed(limit)
    marginals = to_host(limit.predict(x_test))
    law = Law.single(marginals.law, marginals.loc, marginals.scale)  # NumPy compiles nothing.
    outputs = math.prod(marginals.loc.shape[1:])
    if not 0 <= output < outputs:
        raise JaxtpError(f"output must be from 0 to {outputs - 1}, got {output}.")

    def chosen(values: ArrayLike) -> np.ndarray:
        return np.asarray(values).reshape(-1, outputs)[:, output]

    lower = law.quantile(np.array((1 - LEVEL) / 2))
    upper = law.quantile(np.array((1 + LEVEL) / 2))
    f = f.reshape(len(f), len(x_test), outputs)[..., output]
    return Picture(x, chosen(y), x_test, f, chosen(marginals.loc), chosen(lower), chosen(upper))


def _draw_curves(ax: "Axes", picture: Picture, label: str, colour: str) -> None:
    order = np.argsort(picture.x_test[:, 0])
    along = picture.x_test[order, 0]
    lower, upper = picture.lower[order], picture.upper[order]
    ax.fill_between(along, lower, upper, alpha=0.25, color=GREEN, label=_BAND, linewidth=0)
    alpha = float(np.clip(2 / math.sqrt(len(picture.f)), 0.05, 0.8))
    ax.plot(along, picture.f[:, order].T, color=colour, alpha=alpha, linewidth=0.6)
    ax.plot([], [], color=colour, linewidth=0.8, label=label)
    ax.plot(along, picture.mean[order], color=GREEN, linewidth=1.8, label="limit, mean")
    if len(picture.x):
        ax.plot(picture.x[:, 0], picture.y, "o", color=RED, markersize=4, label="data")
    ax.set(xlabel="x", ylabel="f(x)", xmargin=0)


def _draw_intervals(ax: "Axes", picture: Picture, label: str, colour: str) -> None:
    along = np.arange(1, len(picture.mean) + 1)
    height, bottom = picture.upper - picture.lower, picture.lower - picture.mean
    ax.bar(along, height, 0.8, bottom, alpha=0.25, color=GREEN, label=_BAND, linewidth=0)
    ax.axhline(0, color=GREEN, linewidth=1.2, label="limit, mean")
    offsets = picture.f - picture.mean
    low, high = np.quantile(offsets, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    ax.vlines(along, low, high, colour, label=f"{label}, {LEVEL:.0%} interval")
    ax.plot(along, offsets.mean(axis=0), "o", color=colour, markersize=4, label=f"{label}, mean")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="test point", ylabel="f − limit's mean")
    ax.use_sticky_edges = False


def draw_picture(
    ax: "Axes", picture: Picture, label: str = "finite network", colour: str = GREY
) -> None:
    """Curves for one feature. For more, each test point's draws about the limit's mean."""
    draw = _draw_curves if picture.x_test.shape[1] == 1 else _draw_intervals
    draw(ax, picture, label, colour)


def posterior(
    draws: Draws, limit: Process, *, ax: "Axes | None" = None, num_draws: int = 100, output: int = 0
) -> "Axes":
    """Plot draws of a finite network over the limit's mean and 90% interval, and return the axes.

    With one feature it shows `num_draws` curves; with more, each test point's interval.

    Example:
        ```python
        draws = jaxtp.sample_posterior(key, model, x, y, np.linspace(-1.5, 1.5, 50), width=8)
        jaxtp.plot.posterior(draws, jaxtp.condition(model, x, y))
        ```
    """
    if draws.f is None:
        raise JaxtpError("There are no draws of f to plot: sample with marginals_only=False.")
    f = thin(draws.f, num_draws) if draws.x_test.shape[1] == 1 else draws.f
    ax = own_axes(ax)
    draw_picture(ax, make_picture(draws.x_test, f, limit, output))
    return ax


def limit_picture(
    key: Key, limit: Process, x_test: ArrayLike, count: int, output: int = 0
) -> Picture:
    """The picture of the limit's own draws."""
    x_test = np.asarray(as_inputs(x_test, "x_test"))
    return make_picture(x_test, np.asarray(limit.joint(x_test).sample(key, count)), limit, output)


def process(
    key: Key,
    limit: Process,
    x_test: ArrayLike,
    *,
    ax: "Axes | None" = None,
    num_draws: int = 100,
    output: int = 0,
) -> "Axes":
    """Plot the limit with draws of its own, as in the paper's Figure 4, and return the axes.

    Example:
        ```python
        jaxtp.plot.process(key, jaxtp.condition(model, x, y), np.linspace(-1.5, 1.5, 50))
        ```
    """
    ax = own_axes(ax)
    draw_picture(ax, limit_picture(key, limit, x_test, num_draws, output), "limit, draws", GREEN)
    return ax


def thin(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows, evenly spread."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def panels(pictures: Mapping[str, Picture], columns: int = 4, **style: str) -> "Figure":
    """A figure with a titled panel for each picture."""
    columns = min(columns, max(len(pictures), 1))
    rows = max(math.ceil(len(pictures) / columns), 1)
    figure, axes = grid(rows, columns, (max(3.0, 8 / columns), 2.7), share=True)
    for ax, (title, picture) in zip(axes.flat, pictures.items(), strict=False):
        draw_picture(ax, picture, **style)
        ax.set_title(literal(title), fontsize=10)
        ax.label_outer()
    for ax in axes.flat[len(pictures) :]:
        ax.set_visible(False)
    if pictures:
        entries = axes[0, 0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    else:
        figure.text(0.5, 0.5, "No draws to show", ha="center")
    return figure
