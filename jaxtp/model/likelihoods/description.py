"""A likelihood in plain values."""

import dataclasses
import hashlib
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.models import LIKELIHOOD_OPTIONS
from jaxtp._core.types import Array
from jaxtp._distributions.uncertain import described
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.counts import Poisson
from jaxtp.model.likelihoods.labels import Bernoulli, Categorical
from jaxtp.model.likelihoods.noise import Gaussian, StudentT

BUILT_IN: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "poisson": Poisson,
    "student_t": StudentT,
}
USUAL = {"likelihood": "gaussian", "temperature": 1.0}


def describe_likelihood(likelihood: Likelihood) -> dict[str, Any]:
    """Its name as `likelihood`, and its options. A user's own gets a text that tells it apart."""
    fields = {each.name: getattr(likelihood, each.name) for each in dataclasses.fields(likelihood)}
    for name, kind in BUILT_IN.items():
        if type(likelihood) is kind:
            values = {"likelihood": name} | {key: described(each) for key, each in fields.items()}
            return {key: value for key, value in values.items() if USUAL.get(key) != value}
    numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(fields)]
    return {
        "likelihood": f"{likelihood!r} #{hashlib.sha256(repr(numbers).encode()).hexdigest()[:12]}"
    }


def take_likelihood(values: dict[str, Any]) -> Likelihood:
    """The built-in one that is described. Its values are removed."""
    name, temperature = (values.pop(key, default) for key, default in USUAL.items())
    if name not in BUILT_IN:
        raise unknown("likelihood", name, BUILT_IN)
    own = {each.name: values.pop(each.name) for each in LIKELIHOOD_OPTIONS[name]}
    return BUILT_IN[name](**own, temperature=temperature)


class Unsaved(Likelihood):
    """Stands for a user's own in results that were loaded, since a file holds no code."""

    description: str = eqx.field(static=True)

    def log_prob(self, y: Array, f: Array) -> Array:
        raise JaxtpError(
            f"These draws were saved without the code of their likelihood, {self.description}. "
            "Apply its log_prob to their f."
        )


def stored_likelihood(values: dict[str, Any]) -> Likelihood:
    """That of saved results."""
    name = values.get("likelihood", USUAL["likelihood"])
    return take_likelihood(dict(values)) if name in BUILT_IN else Unsaved(name)
