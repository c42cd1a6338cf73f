"""An experiment whose models are fitted first, each on its own training rows."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxtp._core.precision import to_host
from jaxtp._core.progress import say
from jaxtp._distributions.uncertain import priors_of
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

    given = {float(each) for leaf in jax.tree.leaves(start) for each in np.ravel(leaf)}

    def rounded(leaf: np.ndarray) -> np.ndarray:
        values = [
            each if each in given else float(f"{each:.{_DIGITS}g}") for each in np.ravel(leaf)
        ]
        return np.reshape(values, np.shape(leaf))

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
    about = (
        f"{experiment.about} The hyperparameters are fitted on the training rows, and any numbers "
        "given for them, in a grid too, are only where the fit starts."
    )
    if any(priors_of(each) for each in experiment.models.values()):
        about += " In a model with priors, the numbers are held."
    return experiment._replace(models=models, about=about, whole={})
