"""How well a fitted regressor does on its own table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtp.plot.canvas import grid, literal
from jaxtp.plot.posteriors import GREEN, GREY

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def fit_panels(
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
    leading = np.argsort(relevance)[-20:]
    labels = [literal(features[index]) for index in leading]
    right.barh(range(len(leading)), relevance[leading], color=GREEN, tick_label=labels)
    right.set(xlabel="share of the input scales")
    right.set_title("Relevance", fontsize=10)
    return figure
