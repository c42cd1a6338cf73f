"""Draws over the limit, or over an exact posterior."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_floats, as_inputs, check_finite
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import to_host
from jaxtp._core.types import Key
from jaxtp.distance.paired.tallies import probabilities_at
from jaxtp.finite.posterior import Draws, trace_of
from jaxtp.finite.predictive import law_by_chain
from jaxtp.limit.process import Process, in_training_order, observed
from jaxtp.model.laws.law import Law
from jaxtp.model.likelihoods.labels import Labels
from jaxtp.plot.canvas import grid, literal, own_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVEL = 0.9
_BESIDE = 0.15
_BAND = f"{LEVEL:.0%} interval"
GREEN = "#1b7f4b"
GREY = "#555555"
RED = "#d62728"


class Picture(NamedTuple):
    """All that one panel shows, for one output: data, draws, and a reference with its interval.

    For labels, all are probabilities of the `label` that is shown. Otherwise that is −1.
    """

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    f: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    label: np.ndarray = np.array(-1)


def _of_labels(
    likelihood: Labels, x_test: np.ndarray, f: np.ndarray, reference: Draws, output: int
) -> Picture:
    if reference.f is None:
        raise JaxtpError("The reference has no draws of f: sample with marginals_only=False.")
    own, exact = (
        probabilities_at(likelihood, each.reshape(len(each), len(x_test), -1))[..., output]
        for each in (f, reference.f)
    )
    trace = trace_of(reference)
    if trace.y.ndim == reference.f.ndim - 1:
        label, y = 1, trace.y.reshape(len(trace.y), -1 if trace.y.size else 1 + output)[:, output]
    else:
        label, y = output, 1.0 * (trace.y == output)
    lower, upper = np.quantile(exact, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    return Picture(trace.x, y, x_test, own, exact.mean(axis=0), lower, upper, np.array(label))


def make_picture(
    x_test: np.ndarray, f: np.ndarray, reference: Process | Draws, output: int = 0
) -> Picture:
    """The picture of draws `f` at `x_test`."""
    if isinstance(reference, Process):
        x, y = observed(reference)
        marginals = to_host(reference.predict(x_test))
        law = Law.single(
            marginals.law.tabulated(), marginals.loc, marginals.scale
        )  # NumPy compiles nothing.
    else:
        trace = trace_of(reference)
        x, y, law = trace.x, trace.y, law_by_chain(reference.predictive)
    outputs = math.prod(law.centre.shape[1:])
    if not 0 <= output < outputs:
        raise JaxtpError(f"output must be from 0 to {outputs - 1}, got {output}.")
    if f.shape[1:2] != (len(x_test),) or math.prod(f.shape[2:]) != outputs or not len(f):
        raise JaxtpError(f"The draws have shape {f.shape}, but each must be {law.centre.shape}.")

    def chosen(values: ArrayLike) -> np.ndarray:
        return np.asarray(values).reshape(-1, outputs)[:, output]

    if isinstance(reference, Draws) and isinstance(trace.likelihood, Labels):
        return _of_labels(trace.likelihood, x_test, f, reference, output)
    if isinstance(reference, Draws) and trace.likelihood and not trace.likelihood._needs_noise:
        x, y = x[:0], y[:0]  # Such targets are not in the units of f.
    lower = law.quantile(np.array((1 - LEVEL) / 2))
    upper = law.quantile(np.array((1 + LEVEL) / 2))
    f = f.reshape(len(f), len(x_test), outputs)[..., output]
    return Picture(x, chosen(y), x_test, f, chosen(law.centre), chosen(lower), chosen(upper))


def _probability_of(picture: Picture) -> str | None:
    return f"probability of label {picture.label}" if picture.label >= 0 else None


def _draw_curves(ax: "Axes", picture: Picture, label: str, colour: str, reference: str) -> None:
    order = np.argsort(picture.x_test[:, 0])
    along = picture.x_test[order, 0]
    lower, upper = picture.lower[order], picture.upper[order]
    ax.fill_between(
        along, lower, upper, alpha=0.25, color=GREEN, label=f"{reference}, {_BAND}", linewidth=0
    )
    alpha = float(np.clip(2 / math.sqrt(len(picture.f)), 0.05, 0.8))
    ax.plot(along, picture.f[:, order].T, color=colour, alpha=alpha, linewidth=0.6)
    ax.plot([], [], color=colour, linewidth=0.8, label=label)
    ax.plot(along, picture.mean[order], color=GREEN, linewidth=1.8, label=f"{reference}, mean")
    if len(picture.x):
        ax.plot(picture.x[:, 0], picture.y, "o", color=RED, markersize=4, label="data")
    if picture.label >= 0:
        own_mean = picture.f.mean(axis=0)[order]
        ax.plot(along, own_mean, "--", color=colour, linewidth=1.8, label=f"{label}, mean")
    ax.set(xlabel="x", ylabel=_probability_of(picture) or "f(x)", xmargin=0)


def _draw_intervals(ax: "Axes", picture: Picture, label: str, colour: str, reference: str) -> None:
    along = np.arange(1.0, len(picture.mean) + 1)
    # Probabilities share a scale. Values of f are shown about the reference's mean.
    origin = 0 * picture.mean if picture.label >= 0 else picture.mean
    height, bottom = picture.upper - picture.lower, picture.lower - origin
    ax.bar(
        along,
        height,
        0.8,
        bottom,
        alpha=0.25,
        color=GREEN,
        label=f"{reference}, {_BAND}",
        linewidth=0,
    )
    ends = np.ravel(along[:, None] + [-0.4, 0.4, np.nan])
    levels = np.repeat(picture.mean - origin, 3)
    ax.plot(ends, levels, color=GREEN, linewidth=1.2, label=f"{reference}, mean")
    offsets = picture.f - origin
    along += _BESIDE * len(ax.collections)  # Each earlier set of draws left one.
    low, high = np.quantile(offsets, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    ax.vlines(along, low, high, colour, label=f"{label}, {_BAND}")
    ax.plot(along, offsets.mean(axis=0), "o", color=colour, markersize=4, label=f"{label}, mean")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="test point", ylabel=_probability_of(picture) or f"f less the {reference} mean")
    ax.use_sticky_edges = False


def draw_picture(
    ax: "Axes",
    picture: Picture,
    label: str = "finite network",
    colour: str = GREY,
    reference: str = "limit",
) -> None:
    """Curves for one feature. For more, each test point's draws about the limit's mean."""
    draw = _draw_curves if picture.x_test.shape[1:] == (1,) else _draw_intervals
    earlier, names = ax.get_legend_handles_labels()
    draw(ax, picture, label, colour, reference)
    for artist, name in zip(*ax.get_legend_handles_labels(), strict=True):
        if name in names and not any(artist is each for each in earlier):
            artist.set_label("_repeated")


def _test_points(
    draws: Draws | ArrayLike, reference: Process | Draws, x_test: ArrayLike | None
) -> np.ndarray:
    """The points that the arguments name. They must agree."""
    known = [each.x_test for each in (draws, reference) if isinstance(each, Draws)]
    if x_test is not None and isinstance(reference, Process):
        known.append(in_training_order(reference, x_test))
    elif x_test is not None:
        known.append(np.asarray(as_inputs(x_test, "x_test")))
    if not known:
        raise JaxtpError("Give x_test=, the points at which your draws were made.")
    first = known[0]
    if any(each.shape != first.shape or not np.allclose(each, first) for each in known):
        raise JaxtpError("The draws and the reference must be at the same test points.")
    return first


def posterior(
    draws: Draws | ArrayLike,
    limit: Process | Draws,
    *,
    ax: "Axes | None" = None,
    num_draws: int = 100,
    output: int = 0,
    x_test: ArrayLike | None = None,
    color: str = GREY,
    label: str | None = None,
) -> "Axes":
    """Plot draws over the mean and 90% interval of a reference, and return the axes.

    With one feature it shows `num_draws` curves; with more, each test point's interval. If the
    reference is draws for labels, it shows a class's probability.

    Args:
        draws: A result of `sample_posterior`, or your own, of shape (draws, points[, outputs]).
        limit: The reference: a result of `condition`, or exact draws from `sample_posterior`.
        ax: Where to draw. By default on a new figure.
        num_draws: The number of curves.
        output: The output, or the class, to show.
        x_test: The points of your own draws, unless the reference is exact draws at them.
        color: The draws' colour. Several sets may be drawn on one `ax`.
        label: Their name in a legend.

    Example:
        ```python
        draws = jaxtp.sample_posterior(key, model, x, y, np.linspace(-1.5, 1.5, 50), width=8)
        jaxtp.plot.posterior(draws, jaxtp.condition(model, x, y))
        jaxtp.plot.posterior(0.5 * draws.f, draws, label="mine").legend()
        ```
    """
    if not isinstance(limit, Process | Draws):
        raise JaxtpError(
            "The reference must be a result of condition or of sample_posterior, got "
            f"{type(limit).__name__}."
        )
    points = _test_points(draws, limit, x_test)
    if not isinstance(draws, Draws):
        f = np.asarray(as_floats(draws, "draws"))
        check_finite(f, "draws")
    elif draws.f is None:
        raise JaxtpError("There are no draws of f to plot: sample with marginals_only=False.")
    else:
        f = draws.f
    picture = make_picture(points, f, limit, output)
    if points.shape[1] == 1:
        picture = picture._replace(f=thin(picture.f, num_draws))
    label = label or ("finite network" if isinstance(draws, Draws) else "your draws")
    ax, is_limit = own_axes(ax), isinstance(limit, Process) or trace_of(limit).is_limit
    draw_picture(ax, picture, label, color, "limit" if is_limit else "exact")
    return ax


def limit_picture(
    key: Key, limit: Process, x_test: ArrayLike, count: int, output: int = 0
) -> Picture:
    """The picture of the limit's own draws."""
    x_test = in_training_order(limit, x_test)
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
