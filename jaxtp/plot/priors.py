"""Each hyperparameter's prior, under its posterior in the limit and at a width."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np
from scipy import stats

from jaxtp._core.errors import JaxtpError, check_limit
from jaxtp._core.precision import fresh, in_float64, to_host
from jaxtp._distributions.uncertain import priors_of
from jaxtp.finite.posterior import Draws, trace_of
from jaxtp.model.model import Model, check_model
from jaxtp.model.unknowns.unknowns import Unknowns
from jaxtp.plot.canvas import grid, share_legend
from jaxtp.plot.posteriors import GREEN

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 4
_MOST_PANELS = 64
_SCORES = np.linspace(-6, 6, 601)
_SHOWN_SCORE = 2.0  # The prior is shown this far out,
_MOST_SPANS = 1.0  # but by no more than the draws' own span on each side.


def _log_priors(unknowns: Unknowns) -> tuple[np.ndarray, np.ndarray]:
    """Logarithms of each one's values, in a column, and the prior's density of those."""
    with in_float64():
        scores = np.repeat(_SCORES[:, None], unknowns.count, axis=1)
        found = to_host(jax.jit(jax.vmap(unknowns.at))(scores))
    logs = np.asarray(found.log_values)
    slopes = np.maximum(np.gradient(logs, _SCORES, axis=0), 1e-300)
    return logs, np.exp(found.log_densities) / slopes


def _label_scale(ax: "Axes", decades: float) -> None:
    """Over a short range, the usual labels of a logarithmic axis run into each other."""
    from matplotlib import ticker

    ax.minorticks_off()
    if decades < 2:
        steps = ticker.LogLocator(subs=(1, 3)) if decades > 1 else ticker.MaxNLocator(3)
        ax.xaxis.set(major_locator=steps, major_formatter="{x:g}")


def _check(model: Model, named: Mapping[str, Draws]) -> None:
    check_model(model)
    if not (fields := priors_of(model)):
        raise JaxtpError("No field of this model has a prior, so there is nothing to plot.")
    for name, draws in named.items():
        if not isinstance(draws, Draws):
            raise JaxtpError(f"{name} must be from sample_posterior, got {type(draws).__name__}.")
        if draws.hyperparameters.keys() != fields.keys():
            raise JaxtpError(
                f"{name} is of another model: it has priors on {list(draws.hyperparameters)}, and "
                f"this one on {list(fields)}."
            )


def hyperparameters(model: Model, draws: Draws, limit: Draws | None = None) -> "Figure":
    """Plot the prior and the posteriors of each value that has a prior, in a panel for each.

    The curves are densities of the value's logarithm.

    Args:
        model: The model that was sampled.
        draws: From `sample_posterior` at a width.
        limit: The same with `width=math.inf`.

    Example:
        ```python
        unsure = jaxtp.Model(net, jaxtp.Fixed(1.0, noise_var="log_normal(-2, 1)"))
        infinite = jaxtp.sample_posterior(key, unsure, x, y, x_test, width=np.inf)
        jaxtp.plot.hyperparameters(unsure, infinite).savefig("hyperparameters.png")
        ```
    """
    named = {"draws": draws} if limit is None else {"limit": limit, "draws": draws}
    _check(model, named)
    unknowns = Unknowns.of(fresh(model), draws.x_test.shape[-1], with_sigma2=False)
    check_limit(unknowns.count, _MOST_PANELS, "The number of panels", "Plot some with ArviZ.")
    styles = {
        "draws": ("posterior of the network", "C0"),
        "limit": ("posterior of the limit", GREEN),
    }
    if limit is None and trace_of(draws).is_limit:
        styles["draws"] = styles["limit"]
    logs = {name: np.log(unknowns.by_score(each.hyperparameters)) for name, each in named.items()}
    places, densities = _log_priors(unknowns)
    columns = min(unknowns.count, _COLUMNS)
    figure, axes = grid(math.ceil(unknowns.count / columns), columns, (3.0, 2.2))
    for index, label in enumerate(unknowns.labels):
        ax, own = axes.flat[index], {name: each[:, index] for name, each in logs.items()}
        low, high = np.quantile(np.concatenate(list(own.values())), [0.001, 0.999])
        spare = _MOST_SPANS * (high - low)
        ends = np.interp([-_SHOWN_SCORE, _SHOWN_SCORE], _SCORES, places[:, index])
        along = np.linspace(
            np.clip(ends[0], low - spare, low), np.clip(ends[1], high, high + spare), 300
        )
        prior = np.interp(along, places[:, index], densities[:, index], left=0, right=0)
        ax.fill_between(np.exp(along), prior, color="0.85", label="prior")
        for name, values in own.items():
            text, colour = styles[name]
            if np.ptp(values):
                ax.plot(np.exp(along), stats.gaussian_kde(values)(along), color=colour, label=text)
            else:  # The chains never moved.
                ax.axvline(np.exp(values[0]), color=colour, label=text)
        ax.set(xscale="log", xlabel=label, ylim=(0, None), yticks=[])
        _label_scale(ax, decades=np.ptp(along) / math.log(10))
    for ax in axes.flat[unknowns.count :]:
        ax.remove()
    share_legend(figure, columns=3 if columns > 1 else 1)
    return figure
