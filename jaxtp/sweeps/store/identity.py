"""What makes two sweeps the same one, in a form that later options cannot change.

Cells' keys and default folder names are hashes of these values. So a name that format 1 did not
have is left out while it has its default, and a name that is missing means its default.
"""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxtp._core.options.sampling import DistanceOptions
from jaxtp.model.description import Description, describe_model, describes_priors, model_defaults
from jaxtp.model.model import Model
from jaxtp.sweeps.plan.effort import Effort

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
SCALED = "scaled"  # The settings whose model follows the width: the `rule`, and the `models`.
DATA_AXES = ("data_seed", "rows")
_DECIDING_DATA = ("x", "y", "x_test", "noise_scale")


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
    for name in description.keys() & {"weight_var", "bias_var"}:
        if not isinstance(description[name], list):
            description[name] = [description[name]] * model.net.depth
    return _without_later_defaults(description, model_defaults(description), _FORMAT_1_MODEL)


def _sampler_defaults() -> dict[str, object]:
    return {each.name: each.default for each in DistanceOptions.described()} | {"observables": []}


def sampler_identity(options: DistanceOptions, **others: object) -> dict[str, object]:
    """The options, and the `others` that decide the numbers."""
    # A folder that was begun with the usual chains may go on with `auto`, on any device.
    values = dataclasses.asdict(options) | {"num_chains": options.chain_count} | others
    return _without_later_defaults(values, _sampler_defaults(), _FORMAT_1_SAMPLER)


def name_of_point(point: Mapping[str, object]) -> str:
    """Sorted, and with 2.0 written as 2, so that a name survives edits to the settings file."""
    return (
        " ".join(f"{name}={text_of(value)}" for name, value in sorted(point.items())) or "default"
    )


def text_of(value: object) -> str:
    """The value of an axis, with a slash between the layers' if they differ."""
    return "/".join(str(entry).removesuffix(".0") for entry in np.ravel(np.array(value)).tolist())


def split_name(axes: Mapping[str, object]) -> str | None:
    """What a folder calls the data at this point of the grid, unless the grid has one set."""
    point = {name: axes[name] for name in DATA_AXES if name in axes}
    return name_of_point(point) if point else None


def data_of(settings: Settings, setting: str) -> Settings:
    """A setting's data, as lists."""
    name = split_name(settings.get("axes", {}).get(setting, {}))
    return settings["data"] if name is None else settings["splits"][name]


class Scope(NamedTuple):
    """Which rows a command's advice on width is for.

    Attributes:
        table_rows: The rows of the table that could train, if there is a table.
        digest: That of all those rows, if the advice is for them and fewer are sampled.
    """

    table_rows: int | None
    digest: str | None


def scope_of(settings: Settings, setting: str) -> Scope | None:
    """That of the latest command to run a setting, if it recorded one."""
    values = settings.get("advice", {}).get(setting)
    return None if values is None else Scope(values["table_rows"], values["digest"])


class DataShape(NamedTuple):
    """The number of features in each of a sweep's splits, and of the rows that it set aside."""

    features: dict[str, int]
    held_out: int


def data_shape(settings: Settings) -> DataShape:
    """That of the sweep with these settings."""
    splits = settings.get("splits", {"": settings["data"]})
    return DataShape(
        features={name: np.size(data["x_test"][0]) for name, data in splits.items()},
        held_out=max(len(d.get("x_held_out", ())) + d.get("seen", 0) for d in splits.values()),
    )


def has_closed_form(settings: Settings, setting: str) -> bool:
    """Whether a setting's limit has one."""
    description = settings["models"][setting]
    return "likelihood" not in description and not describes_priors(description)


def is_scaled(settings: Settings, setting: str) -> bool:
    """Whether a setting's model, and so its limit, follows the width."""
    return setting in settings.get(SCALED, ())


def scaling_of(settings: Settings, setting: str) -> str:
    """How a setting's model follows the width: `standard`, `mean_field` or `function`."""
    return str(settings.get(SCALED, {}).get(setting, {}).get("rule", "standard"))


def models_by_width(settings: Settings, setting: str) -> dict[str, Description]:
    """Those of a setting whose model follows the width, by the width as JSON text."""
    return dict(settings.get(SCALED, {}).get(setting, {}).get("models", {}))


def first_effort(settings: Settings) -> Effort:
    """That with which a folder was begun."""
    return Effort.of(settings.get("first_effort") or settings["sampler"])


def folder_name(settings: Settings) -> str:
    """The default name. Held-out rows and `axes` have no part in it."""

    def deciding(data: Settings) -> Settings:
        return {name: data[name] for name in _DECIDING_DATA if name in data}

    named = {name: settings[name] for name in ("models", "sampler", "notes")}
    if "fitted_from" in settings:  # A fit's last digits differ between machines.
        named["models"] = {"fitted_from": settings["fitted_from"]}
    if SCALED in settings:
        named[SCALED] = {name: each["rule"] for name, each in settings[SCALED].items()}
    named["data"] = deciding(settings["data"])
    if "splits" in settings:
        named["splits"] = {name: deciding(data) for name, data in settings["splits"].items()}
    return f"sweep-{digest(named).hex()[:8]}"


def _changes(
    old: Mapping[str, object], new: Mapping[str, object], defaults: Mapping[str, object], where: str
) -> Iterator[str]:
    for name in {**new, **old}:
        before, after = old.get(name, defaults.get(name)), new.get(name, defaults.get(name))
        if before != after:
            yield f"{name}{where} was {before} and is now {after}"


def _data_changes(old: Settings, new: Settings) -> Iterator[str]:
    shared = [name for name in new if name in old and name != "seen"]
    if shared and ("noise_scale" in old) != ("noise_scale" in new):
        yield "only one of the two has a noise_scale"
    had, has = (len(data.get("x_held_out", ())) for data in (old, new))
    if had != has:
        shared = [name for name in shared if not name.endswith("held_out")]
    if had and had != has:
        yield (
            f"{had} rows were held out and now {has} are, but held_out cannot change, "
            "and a larger value of rows cannot take them"
        )
    for name in shared:
        before, after = np.array(old[name]), np.array(new[name])
        if before.shape != after.shape:
            yield f"the data differ: {name} had shape {before.shape} and now has {after.shape}"
        # Standardising on another machine may change the last digits.
        elif not np.allclose(before, after, rtol=1e-12, atol=1e-14):
            yield f"the data differ in the values of {name}"


def _sampler_changes(old: Settings, new: Settings) -> Iterator[str]:
    first, asked = first_effort(old), Effort.of(new["sampler"])
    raised = first.raised_to(asked)._asdict()
    for change in _changes(raised, asked._asdict(), {}, ""):
        yield f"{change}, but a top-up cannot ask for less"
    yield from _changes(old["sampler"] | raised, new["sampler"] | raised, _sampler_defaults(), "")


def _changes_by_width(old: Settings, new: Settings, setting: str) -> Iterator[str]:
    before, after = (models_by_width(each, setting) for each in (old, new))
    for width in (each for each in after if each in before):
        where = f" at width {width} in {setting!r}"
        yield from _changes(before[width], after[width], model_defaults(after[width]), where)


def differences(old: Settings, new: Settings) -> Iterator[str]:
    """In words, each way in which a sweep cannot join the one in a folder."""
    shared = [name for name in new["models"] if name in old["models"]]
    if not shared:
        yield f"the settings were {list(old['models'])} and are now {list(new['models'])}"
    yield from _data_changes(old["data"], new["data"])
    if bool(old["data"]) != bool(new["data"]) and shared:
        yield "only one of the two has rows or data_seed in its [grid]"
    for name, data in new.get("splits", {}).items():
        if changes := list(_data_changes(old.get("splits", {}).get(name, {}), data)):
            yield from (f"at {name}, {change}" for change in changes)
            break  # The others would mostly repeat it.
    yield from _sampler_changes(old, new)
    if ("fitted_from" in old) != ("fitted_from" in new):
        yield "only one of the two has --fit"
        return
    asked = "fitted_from" if "fitted_from" in new else "models"
    for name in shared:
        before, after = (scaling_of(each, name) for each in (old, new))
        if before != after:
            yield f"the scaling with the width in {name!r} was {before} and is now {after}"
            continue
        if after == "function":  # Its entry in `models` is only that of its first width.
            yield from itertools.islice(_changes_by_width(old, new, name), 3)
            continue
        model = new[asked][name]
        yield from _changes(old[asked][name], model, model_defaults(model), f" in {name!r}")
        if (
            old[asked][name] == model
            and asked != "models"
            and old["models"][name] != new["models"][name]
        ):
            yield f"another run has just fitted {name!r}, with other last digits"


def joined(old: Settings, new: Settings) -> Settings:
    """A folder's settings, once a sweep that has no `differences` from them has joined it."""
    settings = old | {"data": new["data"] | old["data"]}
    for name in ("models", "fitted_from", "notes", "axes", "advice"):
        if name in new:
            settings[name] = old.get(name, {}) | new[name]
    for name, values in new.get(SCALED, {}).items():
        models = models_by_width(old, name) | values["models"]
        settings[SCALED] = settings.get(SCALED, {}) | {name: values | {"models": models}}
    if "splits" in new:
        known = old["splits"]
        added = {name: data | known.get(name, {}) for name, data in new["splits"].items()}
        settings["splits"] = known | added
    had = Effort.of(old["sampler"])
    if (raised := had.raised_to(Effort.of(new["sampler"]))) != had:
        settings["first_effort"] = first_effort(old)._asdict()
        settings["sampler"] = old["sampler"] | raised._asdict()
    return settings
