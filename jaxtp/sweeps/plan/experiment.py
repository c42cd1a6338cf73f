"""The data and the models that a sweep's settings describe."""

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtp import datasets
from jaxtp._core.checks import as_count, as_inputs
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.models import FAMILY_OPTIONS, LAYERS, NETWORK, prior_options
from jaxtp._core.options.sweeps import HELD_OUT_ROWS, ROWS, TEST_ROWS, DataOptions, Tables
from jaxtp.io.arrays import read_arrays
from jaxtp.io.saved import load_model
from jaxtp.io.tables import Dataset, read_dataset
from jaxtp.io.upgrades import Kept
from jaxtp.limit.fitting.parameters import varies
from jaxtp.model.description import Description, build_model, describe_model
from jaxtp.model.model import Model
from jaxtp.nn.network import check_shape
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import Scaling, scaling_of
from jaxtp.sweeps.plan.rows import MIN_HELD_OUT, Setting, Split, without_copies, without_rows
from jaxtp.sweeps.plan.seen_rows import fitted_on
from jaxtp.sweeps.store.identity import DATA_AXES, name_of_point


class Experiment(NamedTuple):
    """What the settings describe.

    Attributes:
        models: By setting.
        data: By setting.
        axes: The value of each axis, by setting.
        about: The data, in words.
        whole: Each setting on the whole table, if `data` has fewer rows and nobody asked for that.
        table_rows: The rows of the table that could train. The built-in problem has no table.
        whole_unit: What a distance of 1 is on the whole table, in words.
        left_out: The table's columns that only count its rows.
        constant: Those that some setting leaves out, because they are constant in its training.
    """

    models: dict[str, Model]
    data: dict[str, Split]
    axes: dict[str, Description]
    about: str
    whole: dict[str, Setting]
    table_rows: int | None = None
    whole_unit: str = ""
    left_out: tuple[str, ...] = ()
    constant: tuple[str, ...] = ()

    @property
    def is_built_in(self) -> bool:
        """Whether it is the sine problem."""
        return self.table_rows is None


class _Rows(NamedTuple):
    """The rows of a table that have each part. Held-out rows are taken from the `spare` ones."""

    train: np.ndarray
    test: np.ndarray
    spare: np.ndarray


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


def _choose_rows(count: int, rows: int, most_rows: int, tests: int, seed: int) -> _Rows:
    """Under one seed the training rows are nested, and the others are the same for all `rows`."""
    if most_rows + tests > count:
        raise JaxtpError(
            f"{most_rows} training rows and {tests} test rows need {most_rows + tests}, but the "
            f"table has {count}. Lower --rows or --test-rows."
        )
    order = np.random.default_rng(seed).permutation(count)
    # From the far end, so that a larger value of `rows` can be added to a grid later.
    spare = order[tests + most_rows :][::-1]
    return _Rows(order[tests : tests + rows], order[:tests], spare)


def _target_scaling(y: np.ndarray) -> Scaling:
    """Several outputs are each centred, but share one unit, as they share σ²."""
    if y.ndim == 1:
        return scaling_of(y)
    return Scaling(y.mean(axis=0), scaling_of(np.ravel(y - y.mean(axis=0))).scale)


def _fitted_split(source: Dataset | Regressor, fitted: Regressor, rows: _Rows, held: int) -> Split:
    """The data in the fit's units. It holds out the rows that the fit has not seen."""
    as_fitted = np.where(varies(fitted.x), source.x, fitted.x[0])
    x, y = fitted.x_scaling.apply(as_fitted), fitted.y_scaling.apply(source.y)
    split = Split(x[rows.train], y[rows.train], x[rows.test], unit=float(fitted.y_scaling.scale))
    if min(held, len(rows.spare)) < MIN_HELD_OUT:
        return split
    of_fit = fitted.x_scaling.apply(fitted.x), fitted.y_scaling.apply(fitted.y)
    seen = fitted_on(of_fit, (x[rows.spare], y[rows.spare]))
    chosen = np.argsort(seen, kind="stable")[:held]
    split = split._replace(held_out=(x[rows.spare[chosen]], y[rows.spare[chosen]]))
    return without_rows(split, seen[chosen]) if seen[:held].any() else split


def _own_split(x: np.ndarray, y: np.ndarray, rows: _Rows, held: int) -> Split:
    """The data, standardised by the training rows."""
    # A channel has one unit at all its positions, so that a window sees the same wherever it is.
    x_scaling = scaling_of(x[rows.train].reshape(-1, x.shape[-1]))
    y_scaling = _target_scaling(y[rows.train])
    x, y, spare = x_scaling.apply(x), y_scaling.apply(y), rows.spare[:held]
    held_out = (x[spare], y[spare]) if len(spare) >= MIN_HELD_OUT else None
    return Split(x[rows.train], y[rows.train], x[rows.test], held_out, float(y_scaling.scale))


class _Part(NamedTuple):
    """A split of a table, and which of the table's features it has."""

    split: Split
    features: np.ndarray

    def with_model(self, model: Model) -> Setting:
        """The setting, whose model has a scale for only those features."""
        scales = np.asarray(model.net.input_scale)
        if self.features.all() or not scales.ndim:
            return Setting(model, self.split)
        check_shape(model.net, (*np.shape(self.split.x_test)[1:-1], len(self.features)))
        fewer = describe_model(model) | {"input_scale": scales[self.features].tolist()}
        return Setting(build_model(fewer), self.split)


def _part(
    source: Dataset | Regressor, fitted: Regressor | None, rows: _Rows, held: int, kept: Kept
) -> _Part:
    every = np.ones(source.x.shape[-1], bool)
    if fitted is not None:
        return _Part(without_copies(_fitted_split(source, fitted, rows, held)), every)
    # The training rows give a constant feature no unit, and say nothing of its effect.
    features = every if kept.constants else varies(source.x[rows.train].reshape(-1, len(every)))
    if not features.any():
        raise JaxtpError(
            f"Every feature is constant in the {len(rows.train):,} training rows, so there is "
            "nothing to learn from. Check --features, or raise --rows."
        )
    x = source.x if features.all() else source.x.compress(features, axis=-1)
    return _Part(without_copies(_own_split(x, source.y, rows, held)), features)


def _constant_features(source: Dataset | Regressor, parts: Iterable[_Part]) -> tuple[str, ...]:
    always_used = np.all([part.features for part in parts], axis=0)
    names = source.features or ()
    if len(names) != len(always_used):  # They are the channels of one array.
        names = tuple(f"input {number + 1}" for number in range(len(always_used)))
    return tuple(name for name, used in zip(names, always_used, strict=True) if not used)


def _either(counts: Iterable[int]) -> str:
    return " or ".join(map(str, sorted(set(counts))))


def _unit(source: Dataset | Regressor, splits: list[Split]) -> str:
    units = sorted({split.unit for split in splits})
    unit = f"{units[0]:.4g}" if len(units) == 1 else f"from {units[0]:.4g} to {units[-1]:.4g}"
    return f"a distance of 1 is {unit} in {source.target or 'the target'}"


def _about(
    source: Dataset | Regressor, splits: list[Split], constant: tuple[str, ...], held_out: int
) -> str:
    tests = len(np.asarray(splits[0].x_test))
    about = (
        f"{_either(split.rows for split in splits)} training rows and "
        f"{tests} test {'row' if tests == 1 else 'rows'} of {len(source.x)}, standardised: "
        f"{_unit(source, splits)}."
    )
    if source.x.ndim > 2:
        *positions, channels = source.x.shape[1:]
        kind = "a sequence of length" if len(positions) == 1 else "an image of"
        about += f" Each row is {kind} {' x '.join(map(str, positions))}; channels: {channels}."
    if constant:
        about += f" Constant in the training rows, and so left out: {', '.join(constant)}."
    scored = [len(np.asarray(split.held_out[0])) for split in splits if split.held_out is not None]
    any_seen = any(split.seen is not None for split in splits)
    if scored:
        about += f" Scores are on {_either(scored)} other rows, in the target's own units."
        if any_seen:
            about += " Rows that the model has seen, and copies of them, are not among those."
    elif any_seen:
        about += " There are no scores: the model has seen the other rows, or copies of them."
    elif held_out:
        about += f" There are no scores: they need {MIN_HELD_OUT} more rows, so lower --rows."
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


def _sampled_rows(model: Model, x_test: np.ndarray, rows: int) -> int:
    return min(ROWS, rows)


def build_experiment(
    tables: Tables,
    most_rows: Callable[[Model, np.ndarray, int], int] = _sampled_rows,
    usual_held_out: int = HELD_OUT_ROWS,
    kept: Kept = Kept(),  # noqa: B008 (It cannot be changed.)
) -> Experiment:
    """Read the files that the settings name, and cross the grid.

    Unless the settings say how many rows train, as many do as `most_rows(model, test inputs, rows
    on offer)` allows every model. Unless they say how many are held out, `usual_held_out` may be.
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
        source = _read_table(Path(data.path), data, fitted, kept.counters)
    elif idle := sorted(asked - usable):
        raise JaxtpError(f"The data's {' and '.join(idle)} would have no effect without --data.")
    if source is None:
        sine = dict.fromkeys(models, Split(*datasets.sine()))
        return Experiment(models, sine, points, "The built-in sine problem.", whole={})

    count = len(source.x)
    tests = data.test_rows or max(min(TEST_ROWS, count // 5), 1)
    table_rows = max(count - tests, 2)
    is_asked = data.rows is not None or "rows" in tables["grid"]
    allowed = (most_rows(each, source.x[:tests], table_rows) for each in models.values())
    usual = data.rows or (table_rows if is_asked else max(min(allowed), 2))
    sizes = {name: point.get("rows", usual) for name, point in points.items()}
    largest = max(sizes.values())
    held = usual_held_out if data.held_out is None else data.held_out
    if 0 < held < MIN_HELD_OUT:
        raise JaxtpError(f"held_out must be 0, or at least {MIN_HELD_OUT}, got {held}.")

    @functools.cache
    def part(rows: int, seed: int) -> _Part:
        return _part(source, fitted, _choose_rows(count, rows, largest, tests, seed), held, kept)

    @functools.cache
    def all_rows(seed: int) -> _Part:
        rows = _choose_rows(count, table_rows, table_rows, tests, seed)
        return _part(source, fitted, rows, 0, kept._replace(constants=False))

    seeds = {name: point.get("data_seed", data.seed) for name, point in points.items()}
    parts = {name: part(sizes[name], seeds[name]) for name in points}
    settings = {name: parts[name].with_model(model) for name, model in models.items()}
    whole = {}
    if not is_asked and largest < table_rows:
        whole = {name: all_rows(seeds[name]).with_model(model) for name, model in models.items()}
    constant = _constant_features(source, parts.values())
    return Experiment(
        models={name: setting.model for name, setting in settings.items()},
        data={name: setting.data for name, setting in settings.items()},
        axes=points,
        about=_about(source, [setting.data for setting in settings.values()], constant, held),
        whole=whole,
        table_rows=table_rows,
        whole_unit=_unit(source, [setting.data for setting in (whole or settings).values()]),
        left_out=source.left_out if isinstance(source, Dataset) else (),
        constant=constant,
    )
