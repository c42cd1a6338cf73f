"""From a sweep's arguments to its checked cells, before anything is computed."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtp._runtime.devices import PLATFORMS, local_devices
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.precision import Array, dtype_name
from jaxtp.distance.limit import DistanceOptions, check_has_mean
from jaxtp.finite.problem import build_problem
from jaxtp.model.checks import as_count, as_key
from jaxtp.model.model import Model, check_model, describe_model
from jaxtp.sweeps.cell import Cell, Task


class Plan(NamedTuple):
    """The cells to compute, and the settings that decide their numbers."""

    tasks: list[Task]
    settings: dict[str, Any]


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values) or not (values := list(values)):
        raise JaxtpError(f"{name} must be a list with at least one entry, got {values!r}.")
    return values


def _identity(model: Model) -> dict[str, Any]:
    """The model's description, with one variance written like the same one for every layer."""
    description = describe_model(model)
    for name in ("weight_var", "bias_var"):
        description[name] = np.broadcast_to(description[name], model.net.depth).tolist()
    return description


def make_plan(
    key: Array,
    model: Model | Mapping[str, Model],
    data: tuple[Any, Any, Any],
    widths: Any,
    seeds: Any,
    options: DistanceOptions,
    *,
    shard: tuple[int, int] | None = None,
    device: str | None = None,
    dtype: Any = None,
    marginals_only: bool = False,
    out_size: int | None = None,
    layer: int | None = None,
) -> Plan:
    """Check a sweep's arguments."""
    key_data = np.asarray(jax.random.key_data(as_key(key)))
    models = dict(model) if isinstance(model, Mapping) else {"default": model}
    if not models or not all(isinstance(name, str) for name in models):
        raise JaxtpError("model must be a Model, or a dict of them with text for names.")
    if device is not None and device not in PLATFORMS:
        raise unknown("device", device, PLATFORMS)
    dtype = dtype_name(dtype, device or local_devices()[0].platform)
    widths, seeds = _listed(widths, "widths"), _listed(seeds, "seeds")
    seeds = [as_count(seed, "seed", 0) for seed in seeds]

    shape: dict[str, Any] = {"marginals_only": marginals_only, "out_size": out_size, "layer": layer}
    tasks: dict[Cell, Task] = {}
    for name, each in models.items():
        check_model(each)
        for width in widths:
            problem = build_problem(each, *data, width, dtype, **shape)
            check_has_mean(problem)
            for cell in (Cell(name, problem.width_tuple, seed) for seed in seeds):
                tasks[cell] = Task(cell, key_data, _identity(each), problem, options, device)
    chosen = list(tasks.values())
    if shard is not None:
        index, count = (
            as_count(shard[0], "The shard", 0),
            as_count(shard[1], "The number of shards"),
        )
        if index >= count:
            raise JaxtpError(f"Shards count from 0, so {index}/{count} must be 0 to {count - 1}.")
        chosen = chosen[index::count]

    return Plan(
        chosen,
        {
            "models": {name: _identity(each) for name, each in models.items()},
            "sampler": dataclasses.asdict(options)
            | shape
            | {"key": key_data.tolist(), "dtype": dtype},
            "notes": {},
            "data": {name: getattr(problem, name).tolist() for name in ("x", "y", "x_test")},
        },
    )
