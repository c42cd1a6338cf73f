"""The data and the models that a sweep's settings describe."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtp import datasets
from jaxtp._core.checks import as_inputs
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import READOUT_SCALING
from jaxtp._core.options.sweeps import HELD_OUT_ROWS, ROWS, TEST_ROWS, DataOptions, Tables
from jaxtp.classification.classifier import Classifier
from jaxtp.io.arrays import read_arrays
from jaxtp.io.dataset import Dataset
from jaxtp.io.saved import Fitted, load_model
from jaxtp.io.targets import as_labels, check_target, in_classes
from jaxtp.io.upgrades import Kept
from jaxtp.model.description import Description, describe_model
from jaxtp.model.model import Model
from jaxtp.sweeps.plan.models import grid_models, grid_points
from jaxtp.sweeps.plan.rows import MIN_HELD_OUT, Setting, Split
from jaxtp.sweeps.plan.splits import Part, choose_rows, constant_features, part_of_table
from jaxtp.sweeps.store.identity import DATA_AXES


class Experiment(NamedTuple):
    """What the settings describe.

    Attributes:
        models: By setting.
        data: By setting.
        axes: The value of each axis, by setting.
        scalings: The `readout_scaling` of each setting.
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
    scalings: dict[str, str]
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


def _either(counts: Iterable[int]) -> str:
    return " or ".join(map(str, sorted(set(counts))))


def _unit(source: Dataset | Fitted, splits: list[Split], has_unit: bool) -> str:
    if not has_unit:
        return "W₁ is in the units of f"
    units = sorted({split.unit for split in splits})
    unit = f"{units[0]:.4g}" if len(units) == 1 else f"from {units[0]:.4g} to {units[-1]:.4g}"
    return f"a distance of 1 is {unit} in {source.target or 'the target'}"


def _about(
    source: Dataset | Fitted,
    splits: list[Split],
    constant: tuple[str, ...],
    held_out: int,
    has_unit: bool,
) -> str:
    tests = len(np.asarray(splits[0].x_test))
    about = (
        f"{_either(split.rows for split in splits)} training rows and "
        f"{tests} test {'row' if tests == 1 else 'rows'} of {len(source.x)}, standardised: "
        f"{_unit(source, splits, has_unit)}."
    )
    if (classes := _as_dataset(source).classes) is not None:
        about += f" The classes, from label 0 on: {', '.join(classes)}."
    if source.x.ndim > 2:
        *positions, channels = source.x.shape[1:]
        kind = "a sequence of length" if len(positions) == 1 else "an image of"
        about += f" Each row is {kind} {' x '.join(map(str, positions))}; channels: {channels}."
    if constant:
        about += f" Constant in the training rows, and so left out: {', '.join(constant)}."
    scored = [len(np.asarray(split.held_out[0])) for split in splits if split.held_out is not None]
    any_seen = any(split.seen is not None for split in splits)
    if scored:
        units = ", in the target's own units" if has_unit else ""
        about += f" Scores are on {_either(scored)} other rows{units}."
        if any_seen:
            about += " Rows that the model has seen, and copies of them, are not among those."
    elif any_seen:
        about += " There are no scores: the model has seen the other rows, or copies of them."
    elif held_out:
        about += f" There are no scores: they need {MIN_HELD_OUT} more rows, so lower --rows."
    return about


def _read_arrays(path: Path, data: DataOptions, fitted: Fitted | None) -> Dataset:
    if data.decimal is not None or data.drop_incomplete:
        raise JaxtpError(f"decimal and drop_incomplete are for tables, and {path} holds arrays.")
    arrays = read_arrays(path, data.target, data.features)
    if fitted is not None:
        as_inputs(arrays.x, "The data", like=fitted.x)
    return arrays


def _read_table(
    path: Path, data: DataOptions, fitted: Fitted | None, keep_counters: bool
) -> Dataset:
    if path.suffix.lower() in (".npz", ".npy"):
        return _read_arrays(path, data, fitted)
    from jaxtp.io.tables import read_dataset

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


def _as_dataset(source: Dataset | Fitted) -> Dataset:
    if isinstance(source, Dataset):
        return source
    classes = source.classes if isinstance(source, Classifier) else None
    return Dataset(source.x, source.y, source.features or (), source.target or "y", classes=classes)


def _labelled(table: Dataset, fitted: Fitted | None, asked: list[Description]) -> Dataset:
    """The table with its classes, if it has any for a fitted model or for these settings."""
    if isinstance(fitted, Classifier):
        return in_classes(table, fitted.classes)
    # With a number of classes, labels that are numbers stand for themselves.
    return as_labels(table, None if "classes" in asked[0] else asked[0].get("likelihood"))


def _of_labels(classes: tuple[str, ...] | None) -> Description:
    """What a target with these classes says of the likelihood."""
    if classes is None:
        return {}
    return {
        "likelihood": "bernoulli" if len(classes) == 2 else "categorical",
        "classes": len(classes),
    }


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
    fitted = saved if isinstance(saved, Fitted) else None
    start = saved.model if isinstance(saved, Fitted) else saved
    points = grid_points(tables["grid"])
    usual_scaling = given.pop(READOUT_SCALING.name, READOUT_SCALING.default)
    scalings = {
        name: str(point.get(READOUT_SCALING.name, usual_scaling)) for name, point in points.items()
    }
    base = {} if start is None else describe_model(start)

    source: Dataset | Fitted | None = fitted
    asked = tables["data"].keys() | (tables["grid"].keys() & DATA_AXES)
    usable = {"rows", "test_rows", "seed", "data_seed", "held_out"} if fitted else set()
    if data.path is not None:
        table = _read_table(Path(data.path), data, fitted, kept.counters)
        source = _labelled(table, fitted, [base | given | point for point in points.values()])
        base = _of_labels(source.classes) | base
    elif idle := sorted(asked - usable):
        raise JaxtpError(f"The data's {' and '.join(idle)} would have no effect without --data.")
    models = grid_models(given, points, base)
    for model in models.values():
        if source is not None:
            check_target(_as_dataset(source), model.likelihood)
    has_unit = next(iter(models.values())).likelihood._needs_noise
    if source is None:
        sine = dict.fromkeys(models, Split(*datasets.sine()))
        return Experiment(models, sine, points, scalings, "The built-in sine problem.", whole={})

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
    def part(rows: int, seed: int) -> Part:
        return part_of_table(
            source, fitted, choose_rows(count, rows, largest, tests, seed), held, kept, has_unit
        )

    @functools.cache
    def all_rows(seed: int) -> Part:
        rows = choose_rows(count, table_rows, table_rows, tests, seed)
        return part_of_table(source, fitted, rows, 0, kept._replace(constants=False), has_unit)

    seeds = {name: point.get("data_seed", data.seed) for name, point in points.items()}
    parts = {name: part(sizes[name], seeds[name]) for name in points}
    settings = {name: parts[name].with_model(model) for name, model in models.items()}
    whole = {}
    if not is_asked and largest < table_rows:
        whole = {
            name: all_rows(seeds[name]).with_model(model)
            for name, model in models.items()
            if scalings[name] == READOUT_SCALING.default  # No other has a 1/n term to advise by.
        }
    constant = constant_features(source, parts.values())
    return Experiment(
        models={name: setting.model for name, setting in settings.items()},
        data={name: setting.data for name, setting in settings.items()},
        axes=points,
        scalings=scalings,
        about=_about(
            source, [setting.data for setting in settings.values()], constant, held, has_unit
        ),
        whole=whole,
        table_rows=table_rows,
        whole_unit=_unit(
            source, [setting.data for setting in (whole or settings).values()], has_unit
        ),
        left_out=source.left_out if isinstance(source, Dataset) else (),
        constant=constant,
    )
