"""How well a fitted estimator does on its own table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtp.plot.canvas import grid, literal
from jaxtp.plot.posteriors import GREEN, GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_RANGES = 10


def _draw_relevance(ax: "Axes", relevance: np.ndarray, features: Sequence[str]) -> None:
    leading = np.argsort(relevance)[-20:]
    labels = [literal(features[index]) for index in leading]
    ax.barh(range(len(leading)), relevance[leading], color=GREEN, tick_label=labels)
    ax.set(xlabel="share of the input scales")
    ax.set_title("Relevance", fontsize=10)


def regression_panels(
    y: np.ndarray,
    loo: dict[str, np.ndarray],
    relevance: np.ndarray,
    features: Sequence[str],
    target: str,
) -> "Figure":
    """A figure of the leave-one-out predictions and the relevance of the leading features."""
    figure, ((left, right),) = grid(1, 2, (4.8, 4.0))
    left.axline((y.mean(), y.mean()), slope=1, color=GREY, linewidth=0.8)
    left.vlines(y, loo["lower"], loo["upper"], GREEN, alpha=0.35, linewidth=0.8)
    left.plot(y, loo["mean"], "o", color=GREEN, markersize=2.5)
    left.set(xlabel=f"observed {literal(target)}", ylabel="predicted, with 90% interval")
    left.set_title("Leave-one-out", fontsize=10)
    _draw_relevance(right, relevance, features)
    return figure


def classification_panels(
    y: np.ndarray, probabilities: np.ndarray, relevance: np.ndarray, features: Sequence[str]
) -> "Figure":
    """The same for labels: how often a class came true, against its leave-one-out probability."""
    figure, ((left, right),) = grid(1, 2, (4.8, 4.0))
    predicted = probabilities.ravel()
    came_true = np.ravel(y[:, None] == np.arange(probabilities.shape[1]))
    _, ranges = np.unique(
        (_RANGES * predicted).astype(int).clip(0, _RANGES - 1), return_inverse=True
    )
    counts = np.bincount(ranges)
    means, shares = (np.bincount(ranges, each) / counts for each in (predicted, came_true))
    left.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    left.errorbar(means, shares, np.sqrt(means * (1 - means) / counts), fmt="o", color=GREEN, ms=4)
    left.set(xlabel="predicted probability", ylabel="share that came true, ± one standard error")
    left.set_title("Leave-one-out", fontsize=10)
    _draw_relevance(right, relevance, features)
    return figure
