"""The data and the models that a sweep's settings describe."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtp import datasets
from jaxtp._options.models import FAMILY_OPTIONS, LAYERS, NETWORK, prior_options
from jaxtp._options.sweeps import HELD_OUT_ROWS, ROWS, TEST_ROWS, DataOptions, Tables
from jaxtp._runtime.checks import as_count, as_inputs
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp.io.arrays import read_arrays
from jaxtp.io.saved import load_model
from jaxtp.io.tables import Dataset, read_dataset
from jaxtp.model.model import Description, Model, build_model, describe_model
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import Scaling, scaling_of
from jaxtp.sweeps.data import MIN_HELD_OUT, Split
from jaxtp.sweeps.identity import DATA_AXES, name_of_point


class Experiment(NamedTuple):
    """By setting: the model, the data, and the value of each axis. `about` describes the data."""

    models: dict[str, Model]
    data: dict[str, Split]
    axes: dict[str, Description]
    about: str
    is_built_in: bool
    left_out: tuple[str, ...] = ()  # The table's columns that only count its rows.


class _Rows(NamedTuple):
    """The rows of a table that have each part."""

    train: np.ndarray
    test: np.ndarray
    held_out: np.ndarray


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
        kept = {"noise_ratio", *(each.name for each in (*NETWORK, LAYERS))}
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
    return build_model(values | {"prior": prior})


def _points(grid: Description) -> dict[str, Description]:
    """Each crossing of the grid, by the name of its setting."""
    for name, least in (("rows", 2), ("data_seed", 0)):
        for value in grid.get(name, ()):
            as_count(value, f"Each entry of grid.{name}", least)
    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    return {name_of_point(point): point for point in points}


def _models(
    given: Description, points: dict[str, Description], base: Description
) -> dict[str, Model]:
    models, asked = {}, set(given)
    for name, point in points.items():
        of_model = {axis: value for axis, value in point.items() if axis not in DATA_AXES}
        models[name] = model_from(given | of_model, base)
        asked |= of_model.keys()
    used = {name for model in models.values() for name in describe_model(model)}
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


def _choose_rows(count: int, rows: int, most_rows: int, tests: int, held: int, seed: int) -> _Rows:
    """Under one seed the training rows are nested, and the others are the same for all `rows`."""
    if most_rows + tests > count:
        raise JaxtpError(
            f"{most_rows} training rows and {tests} test rows need {most_rows + tests}, but the "
            f"table has {count}. Lower --rows or --test-rows."
        )
    order = np.random.default_rng(seed).permutation(count)
    # From the far end, so that a larger value of `rows` can be added to a grid later.
    spare = order[tests + most_rows :][::-1]
    return _Rows(order[tests : tests + rows], order[:tests], spare[:held])


def _target_scaling(y: np.ndarray) -> Scaling:
    """Several outputs are each centred, but share one unit, as they share σ²."""
    if y.ndim == 1:
        return scaling_of(y)
    return Scaling(y.mean(axis=0), scaling_of(np.ravel(y - y.mean(axis=0))).scale)


def _split(source: Dataset | Regressor, fitted: Regressor | None, rows: _Rows) -> Split:
    # A channel has one unit at all its positions, so that a window sees the same wherever it is.
    by_channel = source.x[rows.train].reshape(-1, source.x.shape[-1])
    x_scaling = fitted.x_scaling if fitted else scaling_of(by_channel)
    y_scaling = fitted.y_scaling if fitted else _target_scaling(source.y[rows.train])
    x, y = x_scaling.apply(source.x), y_scaling.apply(source.y)
    held_out = (x[rows.held_out], y[rows.held_out]) if len(rows.held_out) >= MIN_HELD_OUT else None
    return Split(x[rows.train], y[rows.train], x[rows.test], held_out, float(y_scaling.scale))


def _about(source: Dataset | Regressor, chosen: list[_Rows], splits: list[Split]) -> str:
    sizes = sorted({len(rows.train) for rows in chosen})
    units = sorted({split.unit for split in splits})
    unit = f"{units[0]:.4g}" if len(units) == 1 else f"from {units[0]:.4g} to {units[-1]:.4g}"
    about = (
        f"{' or '.join(map(str, sizes))} training rows and {len(chosen[0].test)} test rows of "
        f"{len(source.x)}, standardised: a distance of 1 is {unit} in "
        f"{source.target or 'the target'}."
    )
    if source.x.ndim > 2:
        *positions, channels = source.x.shape[1:]
        kind = "a sequence of length" if len(positions) == 1 else "an image of"
        about += f" Each row is {kind} {' x '.join(map(str, positions))}; channels: {channels}."
    if splits[0].held_out is None:
        return about
    about += f" Scores are on {len(chosen[0].held_out)} other rows, in the target's own units."
    if isinstance(source, Regressor):
        about += " The model was fitted on those too."
    return about


def _read_arrays(path: Path, data: DataOptions, fitted: Regressor | None) -> Dataset:
    if data.decimal is not None or data.drop_incomplete:
        raise JaxtpError(f"decimal and drop_incomplete are for tables, and {path} holds arrays.")
    arrays = read_arrays(path, data.target, data.features)
    if fitted is not None:
        as_inputs(arrays.x, "The data", like=fitted.x)
    return arrays


def _read_table(
    path: Path, data: DataOptions, fitted: Regressor | None, keep_counters: bool
) -> Dataset:
    if path.suffix.lower() in (".npz", ".npy"):
        return _read_arrays(path, data, fitted)
    target = data.target or (fitted.target if fitted else None)
    if target is None:
        raise JaxtpError("Name the column to predict with --target.")
    own_features = fitted.features if fitted else None
    if own_features and data.features:
        raise JaxtpError(
            f"The model has its own features, {list(own_features)}: leave out --features."
        )
    features = own_features or data.features
    from_header = fitted is not None and bool(own_features) and not fitted.numbered
    table = read_dataset(
        path, target, features, data.decimal, data.drop_incomplete, keep_counters, from_header
    )
    if fitted is not None:
        as_inputs(table.x, "The table", like=fitted.x)
    return table


def build_experiment(
    tables: Tables,
    most_rows: Callable[[Model, int], int] = lambda model, test_rows: ROWS,
    usual_held_out: int = HELD_OUT_ROWS,
    keep_counters: bool = False,
) -> Experiment:
    """Read the files that the settings name, and cross the grid.

    Unless the settings say how many rows train, as many do as `most_rows` allows every model.
    Unless they say how many are held out, up to `usual_held_out` are.
    """
    given = dict(tables["model"])
    data = DataOptions.of(tables["data"])
    saved = load_model(Path(str(given.pop("path")))) if "path" in given else None
    fitted = saved if isinstance(saved, Regressor) else None
    start = saved.model if isinstance(saved, Regressor) else saved
    points = _points(tables["grid"])
    models = _models(given, points, {} if start is None else describe_model(start))

    source: Dataset | Regressor | None = fitted
    asked = tables["data"].keys() | (tables["grid"].keys() & DATA_AXES)
    usable = {"rows", "test_rows", "seed", "data_seed", "held_out"} if fitted else set()
    if data.path is not None:
        source = _read_table(Path(data.path), data, fitted, keep_counters)
    elif idle := sorted(asked - usable):
        raise JaxtpError(f"The data's {' and '.join(idle)} would have no effect without --data.")
    if source is None:
        sine = dict.fromkeys(models, Split(*datasets.sine()))
        return Experiment(models, sine, points, "The built-in sine problem.", is_built_in=True)

    count = len(source.x)
    tests = data.test_rows or max(min(TEST_ROWS, count // 5), 1)
    fitting = ROWS if source.x.ndim > 2 else min(most_rows(each, tests) for each in models.values())
    usual = data.rows or max(min(fitting, count - tests), 2)
    sizes = {name: point.get("rows", usual) for name, point in points.items()}
    held = usual_held_out if data.held_out is None else data.held_out
    if 0 < held < MIN_HELD_OUT:
        raise JaxtpError(f"held_out must be 0, or at least {MIN_HELD_OUT}, got {held}.")
    chosen = {
        name: _choose_rows(
            count, sizes[name], max(sizes.values()), tests, held, point.get("data_seed", data.seed)
        )
        for name, point in points.items()
    }
    splits = {name: _split(source, fitted, rows) for name, rows in chosen.items()}
    about = _about(source, list(chosen.values()), list(splits.values()))
    left_out = source.left_out if isinstance(source, Dataset) else ()
    return Experiment(models, splits, points, about, is_built_in=False, left_out=left_out)
