"""The models that a sweep's settings describe."""

import itertools

from jaxtp._core.checks import as_count
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.models import (
    FAMILY_OPTIONS,
    FIXED,
    LAYERS,
    LIKELIHOOD,
    LIKELIHOOD_OPTIONS,
    NETWORK,
    READOUT_SCALING,
    prior_options,
)
from jaxtp.model.description import Description, build_model, describe_model
from jaxtp.model.likelihoods.description import BUILT_IN, USUAL
from jaxtp.model.likelihoods.labels import Labels
from jaxtp.model.model import Model
from jaxtp.sweeps.store.identity import DATA_AXES, name_of_point

_OF_LIKELIHOODS = {each.name for own in (LIKELIHOOD, *LIKELIHOOD_OPTIONS.values()) for each in own}
_OF_NOISE = {"noise_ratio", "noise_var"}


def _likelihood_values(given: Description, base: Description) -> Description:
    values = USUAL | base | given
    if (name := values["likelihood"]) not in LIKELIHOOD_OPTIONS:
        raise unknown("likelihood", name, LIKELIHOOD_OPTIONS)
    own = {each.name: values.get(each.name, each.default) for each in LIKELIHOOD_OPTIONS[name]}
    if own.get("classes", 0) is None:
        raise JaxtpError("categorical needs --data whose target is labels, or else --classes.")
    return {key: values[key] for key in USUAL} | own


def _choose_prior(given: Description, base: Description) -> str:
    """The prior that is named, or else the one that takes the most of the values given."""
    priors = prior_options()
    if "prior" in given:
        if given["prior"] not in priors:
            raise unknown("prior", given["prior"], priors)
        return str(given["prior"])
    taken = {name: sum(each.name in given for each in options) for name, options in priors.items()}
    default = base.get("prior", "inverse_gamma")
    best = [name for name in priors if taken[name] == max(taken.values())]
    if default in best:
        return str(default)
    best = [name for name in best if name not in FAMILY_OPTIONS] or best
    if len(set(best) & FAMILY_OPTIONS.keys()) > 1:
        raise JaxtpError(f"Choose the prior with --prior: these options suit {', '.join(best)}.")
    return best[0]


def model_from(given: Description, base: Description | None = None) -> Model:
    """The model with these settings, and otherwise those of `base` or the defaults."""
    base = base or {}
    prior = _choose_prior(given, base)
    if prior != base.get("prior", prior):  # One family's `scale` says nothing of another's.
        kept = {"noise_ratio", *(each.name for each in (*NETWORK, LAYERS)), *_OF_LIKELIHOODS}
        base = {name: value for name, value in base.items() if name in kept}
    network = list(NETWORK)
    if "layers" in given or "layers" in base:
        network = [LAYERS, *(each for each in NETWORK if each.name == "input_scale")]
        if idle := [each.name for each in NETWORK if each.name in given and each not in network]:
            raise JaxtpError(
                f"{' and '.join(idle)} would have no effect: the model lists its layers, and each "
                "has its own settings."
            )
    values = {
        each.name: given.get(each.name, base.get(each.name, each.default))
        for each in (*network, *prior_options()[prior])
    }
    if "num_nodes" in base:
        values["num_nodes"] = base["num_nodes"]
    per_layer = [given.get(name) for name in ("activation", "weight_var", "bias_var")]
    lengths = [len(value) for value in per_layer if isinstance(value, list)]
    if lengths and "depth" not in given:
        values["depth"] = lengths[0]
    values |= _likelihood_values(given, base)
    if "noise_var" in values:
        needs_noise = BUILT_IN[str(values["likelihood"])]._needs_noise
        noise = FIXED[1].default if values["noise_var"] is None else values["noise_var"]
        values["noise_var"] = noise if needs_noise else None
    return build_model(values | {"prior": prior})


def grid_points(grid: Description) -> dict[str, Description]:
    """Each crossing of the grid, by the name of its setting."""
    for name, least in (("rows", 2), ("data_seed", 0)):
        for value in grid.get(name, ()):
            as_count(value, f"Each entry of grid.{name}", least)
    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    return {name_of_point(point): point for point in points}


def grid_models(
    given: Description, points: dict[str, Description], base: Description
) -> dict[str, Model]:
    """The model at each point of the grid."""
    models, asked = {}, set(given)
    for name, point in points.items():
        of_model = {
            axis: value
            for axis, value in point.items()
            if axis not in (*DATA_AXES, READOUT_SCALING.name)
        }
        models[name] = model_from(given | of_model, base)
        asked |= of_model.keys()
    used = {name for model in models.values() for name in describe_model(model)} | USUAL.keys()
    likelihoods = [model.likelihood for model in models.values()]
    if not any(each._needs_noise for each in likelihoods) and (idle := sorted(asked & _OF_NOISE)):
        raise JaxtpError(f"{idle[0]} would have no effect: {likelihoods[0]!r} has no noise.")
    if len({(each._needs_noise, isinstance(each, Labels)) for each in likelihoods}) > 1:
        raise JaxtpError(
            "The likelihoods of one grid must all be of labels, of counts or of noise, since they "
            "share their data. Make a sweep for each kind."
        )
    if idle := sorted((asked - used) & _OF_LIKELIHOODS):
        raise JaxtpError(
            f"{' and '.join(idle)} would have no effect under {likelihoods[0]!r}. Choose another "
            "with --likelihood."
        )
    if idle := sorted(asked - used):
        chosen = dict.fromkeys(describe_model(model)["prior"] for model in models.values())
        takes = [
            f"the prior {name} takes {', '.join(each.name for each in prior_options()[name])}"
            for name in chosen
        ]
        raise JaxtpError(
            f"{' and '.join(idle)} would have no effect: {'; '.join(takes)}. Choose another with "
            "--prior."
        )
    return models
