"""An experiment whose models are fitted first, each on its own training rows."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxtp._core.precision import to_host
from jaxtp._core.progress import say
from jaxtp.limit.fitting.fit import fit
from jaxtp.model.description import Description, build_model
from jaxtp.model.model import Model
from jaxtp.sweeps.plan.experiment import Experiment
from jaxtp.sweeps.plan.rows import Split

_DIGITS = 4  # They keep a model's line short, and nearly always agree between machines.


def _fitted(name: str, start: Model, split: Split) -> Model:
    assert split.x is not None and split.y is not None
    best = fit(start, split.x, split.y)
    if not best.converged:
        which = "The fit" if name == "default" else f"The fit of {name}"
        say(f"{which} did not converge. The best values that it found are used.")

    def rounded(new: np.ndarray) -> np.ndarray:
        return np.reshape([float(f"{each:.{_DIGITS}g}") for each in np.ravel(new)], np.shape(new))

    net, prior, likelihood = best.model.net, best.model.prior, best.model.likelihood
    return Model(*jax.tree.map(rounded, to_host((net, prior, likelihood))))


def with_fitted_models(experiment: Experiment, known: Mapping[str, Description]) -> Experiment:
    """The same, but for settings whose fits are `known`. A fit says nothing of a whole table."""
    models = {
        name: build_model(known[name])
        if name in known
        else _fitted(name, start, experiment.data[name])
        for name, start in experiment.models.items()
    }
    about = f"{experiment.about} The hyperparameters are fitted on the training rows."
    return experiment._replace(models=models, about=about, whole={})
