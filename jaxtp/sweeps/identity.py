"""What makes two sweeps the same one, in a form that later options cannot change.

Cells' keys and default folder names are hashes of these values. So a name that format 1 did not
have is left out while it has its default, and a name that is missing means its default.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from jaxtp._options.sampling import DistanceOptions
from jaxtp.model.model import Description, Model, describe_model, model_defaults

Settings: TypeAlias = dict[str, Any]  # The content of `settings.json`.

# These are written whatever their values. The lists never grow.
_FORMAT_1_MODEL = {
    *("depth", "activation", "weight_var", "bias_var", "input_scale"),
    *("readout_weight_var", "readout_bias_var"),
    *("prior", "a", "b", "noise_ratio", "variance", "noise_var"),
}
_FORMAT_1_SAMPLER = {
    *("method", "num_samples", "num_chains", "num_warmup", "budget", "rtol"),
    *("num_transport_samples", "marginals_only", "out_size", "layer", "key", "dtype"),
}


def digest(value: object) -> bytes:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


def _without_later_defaults(
    values: Mapping[str, object], defaults: Mapping[str, object], format_1: set[str]
) -> dict[str, object]:
    return {
        name: value
        for name, value in values.items()
        if name in format_1 or name not in defaults or value != defaults[name]
    }


def model_identity(model: Model) -> Description:
    """The model's description, with one variance written like the same one for every layer."""
    description = describe_model(model)
    for name in ("weight_var", "bias_var"):
        description[name] = np.broadcast_to(description[name], model.net.depth).tolist()
    return _without_later_defaults(description, model_defaults(description), _FORMAT_1_MODEL)


def _sampler_defaults() -> dict[str, object]:
    return {each.name: each.default for each in DistanceOptions.described()} | {"observables": []}


def sampler_identity(options: DistanceOptions, **others: object) -> dict[str, object]:
    """The options, and the `others` that decide the numbers."""
    values = dataclasses.asdict(options) | others
    return _without_later_defaults(values, _sampler_defaults(), _FORMAT_1_SAMPLER)


def _changes(
    old: Mapping[str, object], new: Mapping[str, object], defaults: Mapping[str, object], where: str
) -> Iterator[str]:
    for name in {**new, **old}:
        before, after = old.get(name, defaults.get(name)), new.get(name, defaults.get(name))
        if before != after:
            yield f"{name}{where} was {before} and is now {after}"


def differences(old: Settings, new: Settings) -> Iterator[str]:
    """In words, each way in which two sweeps would give different numbers."""
    for name, values in new["data"].items():
        before, after = np.array(old["data"][name]), np.array(values)
        if before.shape != after.shape:
            yield f"the data differ: {name} had shape {before.shape} and now has {after.shape}"
        # Standardising on another machine may change the last digits.
        elif not np.allclose(before, after, rtol=1e-12, atol=1e-14):
            yield f"the data differ in the values of {name}"
    shared = [name for name in new["models"] if name in old["models"]]
    if not shared:
        yield f"the settings were {list(old['models'])} and are now {list(new['models'])}"
    yield from _changes(old["sampler"], new["sampler"], _sampler_defaults(), "")
    for name in shared:
        model = new["models"][name]
        yield from _changes(old["models"][name], model, model_defaults(model), f" in {name!r}")
