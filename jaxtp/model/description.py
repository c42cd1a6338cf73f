"""A model in plain values, for settings files, sweeps' folders and saved models."""

import inspect
from typing import Any, TypeAlias

import jax

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.models import (
    FAMILY_OPTIONS,
    PRIORS,
    SETTING,
    SETTINGS,
    model_options,
    prior_options,
)
from jaxtp.model.likelihoods.description import USUAL, describe_likelihood, take_likelihood
from jaxtp.model.model import Model
from jaxtp.model.priors import conjugate  # noqa: F401 (It registers the built-in priors.)
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.scale_mixture import ScaleMixture
from jaxtp.nn.description import build_layers, count_affine
from jaxtp.nn.mlp import MLP
from jaxtp.nn.network import Sequential

Description: TypeAlias = dict[str, Any]  # A model as JSON values.


def describe_model(model: Model) -> Description:
    """The model as JSON values. An activation without a name is described as `None`."""
    own, of_likelihood = model.prior.describe(), describe_likelihood(model.likelihood)
    if shared := sorted(own.keys() & of_likelihood.keys()):
        raise JaxtpError(f"The prior and the likelihood both have an option {shared[0]!r}.")
    return model.net._described() | own | of_likelihood


def depth_of(description: Description) -> int:
    """The number of hidden layers of the model that is described."""
    if "layers" in description:
        return count_affine(description["layers"]) - 1
    return int(description["depth"])


def describes_priors(description: Description) -> bool:
    """Whether any field of the model that is described has a prior."""
    fields = {each.name for each in model_options() if each.kind in (SETTING, SETTINGS)}
    return any(
        isinstance(leaf, str) and any(getattr(step, "key", None) in fields for step in path)
        for path, leaf in jax.tree.leaves_with_path(description)
    )


def model_defaults(description: Description) -> Description:
    """The values that the model's parts take where a description leaves them out."""
    name = description["prior"]
    network = Sequential if "layers" in description else MLP
    parts = (network, PRIORS[name]) if name in list(PRIORS) else (network,)
    return USUAL | {
        parameter.name: parameter.default
        for part in parts
        for parameter in inspect.signature(part.__init__).parameters.values()
        if parameter.default is not parameter.empty
    }


def _take_prior(values: Description) -> ScalePrior:
    """The prior that is described. Its values are removed."""
    name, known = values.pop("prior"), prior_options()
    if name not in known:
        raise unknown("prior", name, known)
    keys = [each.name for each in known[name]] + ["num_nodes"]
    own = {key: values.pop(key) for key in keys if key in values}
    if name in FAMILY_OPTIONS:
        return ScaleMixture.named(name, **own)
    return PRIORS[name].from_options(**own)


def build_model(description: Description) -> Model:
    """The inverse of `describe_model`."""
    values = dict(description)
    prior, likelihood = _take_prior(values), take_likelihood(values)
    if "layers" not in values:
        return Model(MLP(**values), prior, likelihood)
    layers = build_layers(values.pop("layers"))
    return Model(Sequential(*layers, **values), prior, likelihood)
