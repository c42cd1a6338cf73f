"""From a sweep's arguments to its checked cells, before anything is computed."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from jaxtp._core.checks import Width, as_count, as_widths, is_listed, key_words
from jaxtp._core.devices import PLATFORMS, local_devices
from jaxtp._core.errors import JaxtpError, TooLargeError, unknown
from jaxtp._core.options.limits import MAX_CELLS, MAX_SEEDS, check_cells
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.precision import dtype_name
from jaxtp._core.types import Key
from jaxtp.distance.to_limit import as_observables, check_finite_width, check_has_mean
from jaxtp.finite.cost.choice import first_method
from jaxtp.finite.observables import Observable
from jaxtp.finite.problem import Problem, build_problem
from jaxtp.model.description import Description
from jaxtp.model.model import Model
from jaxtp.sweeps.cell import Cell, Task
from jaxtp.sweeps.plan.rows import Setting, Split, held_out_of
from jaxtp.sweeps.plan.scaling import ModelLike, Scaling, as_scaling
from jaxtp.sweeps.report.columns import check_observed_names
from jaxtp.sweeps.store.identity import (
    SCALED,
    Scope,
    Settings,
    model_identity,
    sampler_identity,
    split_name,
)
from jaxtp.sweeps.term import WholeTable

Entry = TypeVar("Entry")
Models: TypeAlias = ModelLike | Mapping[str, ModelLike | Scaling]


class Plan(NamedTuple):
    """The cells to compute, the settings that decide their numbers, and the tables to advise on."""

    tasks: list[Task]
    settings: Settings
    tables: dict[str, WholeTable]


def _listed(values: Iterable[Entry], name: str) -> list[Entry]:
    entries = list(itertools.islice(values, MAX_CELLS + 1)) if is_listed(values) else []
    if len(entries) > MAX_CELLS:  # It may be a range of any length.
        raise TooLargeError(
            f"{name} has over {MAX_CELLS:,} entries, past the limits of {MAX_SEEDS:,} seeds and "
            f"{MAX_CELLS:,} cells. Split the sweep into several."
        )
    if not entries:
        raise JaxtpError(f"{name} must be a list with at least one entry, got {values!r}.")
    return entries


def _named_scalings(model: Models) -> dict[str, Scaling]:
    models = dict(model) if isinstance(model, Mapping) else {"default": model}
    if not models or not all(isinstance(name, str) for name in models):
        raise JaxtpError("model must be a Model, or a dict of them with text for names.")
    return {name: as_scaling(each) for name, each in models.items()}


def _problems(
    models: Sequence[Model],
    widths: Sequence[Width],
    split: Split,
    dtype: np.dtype,
    options: DistanceOptions,
) -> Iterator[Problem]:
    """That at each width. A model that is the same as the last is not prepared again."""
    built = problem = None
    for model, width in zip(models, widths, strict=True):
        if problem is None or model is not built:
            data = split.x, split.y, split.x_test
            built = model
            problem = build_problem(model, *data, width, dtype, options, False, split.noise_scale)
            check_finite_width(problem)
        depth = len(problem.widths)  # With `layer`, it is less than the network's.
        yield problem.at_width(as_widths(width, model.net.depth)[:depth])


def _scaled_values(scaling: Scaling, known: Mapping[str, Model], stored: Iterable[str]) -> Settings:
    """A setting's model at each width. That includes a folder's other widths, to check them."""
    models = dict(known)
    for text in set(stored) - models.keys():
        with contextlib.suppress(LookupError):  # The function may only look its models up.
            models[text] = scaling.at(json.loads(text))
    return {
        "rule": scaling.name,
        "models": {text: model_identity(each) for text, each in models.items()},
    }


def _share(tasks: list[Task], shard: tuple[int, int]) -> list[Task]:
    index = as_count(shard[0], "The shard", 0)
    count = as_count(shard[1], "The number of shards")
    if index >= count:
        raise JaxtpError(f"Shards count from 0, so {index}/{count} must be 0 to {count - 1}.")
    return tasks[index::count]


def _data_values(task: Task, seen: int | None) -> Settings:
    problem = task.problem
    arrays = {"x": problem.x, "y": problem.y, "x_test": problem.x_test}
    if problem.noise_scale is not None:
        arrays["noise_scale"] = problem.noise_scale
    if task.held_out is not None:
        arrays |= {"x_held_out": task.held_out.x, "y_held_out": task.held_out.y}
    if task.held_out is not None or task.log_evidence:
        arrays["unit"] = np.array(task.unit)
    if seen is not None:
        arrays["seen"] = np.array(seen)
    return {name: values.tolist() for name, values in arrays.items()}


def _data_settings(
    tasks: list[Task], axes: Mapping[str, Description], seen: Mapping[str, int | None]
) -> Settings:
    by_split = {split_name(axes.get(task.cell.setting, {})): task for task in tasks}
    values = {name: _data_values(task, seen[task.cell.setting]) for name, task in by_split.items()}
    settings: Settings = {"data": values.pop(None, {})}
    if values:
        settings["splits"] = values
    if any(axes.values()):
        settings["axes"] = dict(axes)
    return settings


def make_plan(
    key: Key,
    model: Models,
    data: Split | Mapping[str, Split],
    widths: Iterable[Width],
    seeds: Iterable[int],
    options: DistanceOptions,
    *,
    axes: Mapping[str, Description] | None = None,
    stored: Settings | None = None,
    log_evidence: bool = False,
    observables: Sequence[Observable] = (),
    shard: tuple[int, int] | None = None,
    device: str | None = None,
    dtype: DTypeLike | None = None,
) -> Plan:
    """Check a sweep's arguments. Settings' data may differ only as their `axes` say.

    `stored` is what the folder has under `scaled`.
    """
    scalings = _named_scalings(model)
    widths, seeds = _listed(widths, "widths"), _listed(seeds, "seeds")
    check_cells(len(scalings), len(widths), len(seeds))
    seeds = [as_count(seed, "seed", 0) for seed in seeds]
    key_data = np.asarray(key_words(key))
    splits = dict.fromkeys(scalings, data) if isinstance(data, Split) else data
    method = first_method(options)
    observables = as_observables(observables)
    observed = [observable.name for observable in observables]
    check_observed_names(observed)
    if device is not None and device not in PLATFORMS:
        raise unknown("device", device, PLATFORMS)
    dtype = dtype_name(dtype, device or local_devices()[0].platform)

    by_cell: dict[Cell, Task] = {}
    identities, scaled, seen = {}, {}, {}
    for name, scaling in scalings.items():
        split, models = splits[name], list(map(scaling.at, widths))
        if len({type(each.likelihood) for each in models}) > 1:
            raise JaxtpError("The function must give one kind of likelihood at every width.")
        problems = list(_problems(models, widths, split, np.dtype(dtype), options))
        scored, seen[name] = held_out_of(split, problems[0])
        identities[name] = model_identity(scaling.shown(models[0]))
        if scaling.varies:
            known = {
                json.dumps(np.asarray(w).tolist()): m for w, m in zip(widths, models, strict=True)
            }
            scaled[name] = _scaled_values(
                scaling, known, (stored or {}).get(name, {}).get("models", ())
            )
        for own, problem in zip(models, problems, strict=True):
            check_has_mean(problem)
            description = model_identity(own) if scaling.varies else identities[name]
            for seed in seeds:
                cell = Cell(name, problem.width_tuple, seed)
                by_cell[cell] = Task(
                    cell=cell,
                    key_data=key_data,
                    description=description,
                    problem=problem,
                    options=options,
                    method=method,
                    observables=observables,
                    platform=device,
                    held_out=scored,
                    log_evidence=bool(log_evidence),
                    unit=split.unit,
                    is_scaled=scaling.varies,
                )
    tasks = list(by_cell.values())
    settings = {
        "models": identities,
        "sampler": sampler_identity(
            options, key=key_data.tolist(), dtype=dtype, observables=observed
        ),
        "notes": {},
        **_data_settings(tasks, axes or {}, seen),
    }
    if scaled:
        settings[SCALED] = scaled
    return Plan(tasks if shard is None else _share(tasks, shard), settings, tables={})


def with_advice(plan: Plan, whole: Mapping[str, Setting], table_rows: int | None) -> Plan:
    """The plan of a command, which advises on width as `jaxtp expand` does.

    That is for the `whole` table where a setting has one, and otherwise for its sampled rows.
    """
    tables = {name: WholeTable.of(setting) for name, setting in whole.items()}
    scopes = {
        name: Scope(table_rows, tables[name].digest if name in tables else None)._asdict()
        for name in plan.settings["models"]
    }
    return Plan(plan.tasks, plan.settings | {"advice": scopes}, tables)
