"""Figures 2, 3 and 4 of Caporali, Favaro and Trevisan, with the settings of their captions."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxtp._core.checks import Width, as_widths
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import say
from jaxtp.finite.cost.choice import first_method
from jaxtp.finite.posterior import sample_posterior
from jaxtp.limit.process import condition
from jaxtp.plot.posteriors import GREEN, Picture, limit_picture, panels, thin
from jaxtp.sweeps.plan.models import model_from

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STUDENT = model_from({})
GAUSSIAN = model_from({"prior": "fixed", "weight_var": 2.0, "bias_var": 2.0})
_SHOWN = 100
_GRID = np.linspace(-1.5, 1.5, 120)[:, None]
_DRAWN = 1000  # The curves are thinned from enough draws for the diagnostics to mean something.


def paper_figures(
    x: np.ndarray, y: np.ndarray, widths: Sequence[Width], method: str, seed: int
) -> Iterator[tuple[str, "Figure"]]:
    """Each figure with its name."""
    first_method(SamplerOptions(method))
    for width in widths:
        as_widths(width, STUDENT.net.depth)
    limits: dict[str, Picture] = {}
    cases = [("figure2", "Student-t process", STUDENT), ("figure3", "Gaussian process", GAUSSIAN)]
    for number, (name, process, model) in enumerate(cases):
        limit_key, *keys = jax.random.split(
            jax.random.fold_in(jax.random.key(seed), number), len(widths) + 1
        )
        pictures = {}
        with driver_precision():
            limits[process] = limit_picture(limit_key, condition(model, x, y), _GRID, _SHOWN)
        for key, width in zip(keys, widths, strict=True):
            draws = sample_posterior(
                key, model, x, y, _GRID, width=width, method=method, num_samples=_DRAWN
            )
            say(f"{name}, width {width}: {draws.diagnostics.method}")
            title = f"width {width}" + ("" if draws.diagnostics.ok else " (diagnostics failed)")
            pictures[title] = limits[process]._replace(f=thin(np.asarray(draws.f), _SHOWN))
        yield name, _captioned(panels(pictures), f"Finite posteriors and their limit, a {process}")
    figure = panels(dict(reversed(limits.items())), label="limit, draws", colour=GREEN)
    yield "figure4", _captioned(figure, "The two limits")


def _captioned(figure: "Figure", title: str) -> "Figure":
    figure.suptitle(f"{title} (on jaxtp's sine data)", fontsize=11)
    return figure
