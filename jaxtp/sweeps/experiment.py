"""The data and the models that a sweep's settings describe."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtp._options.models import NETWORK, prior_options
from jaxtp._options.option import Value
from jaxtp._options.sweeps import ROWS, TEST_ROWS, DataOptions, Tables
from jaxtp._runtime.checks import as_inputs
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp.io.saved import load_model
from jaxtp.io.tables import Dataset, read_dataset
from jaxtp.model.model import Description, Model, build_model, describe_model
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of


class Split(NamedTuple):
    """Standardised rows of a table."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray


class Experiment(NamedTuple):
    """Named models, and a user's data with a sentence on it, if there is any."""

    models: dict[str, Model]
    data: Split | None
    about: str | None


def _choose_prior(given: Description, base: Description) -> str:
    """The prior that is named, or else the one that takes the most of the values given."""
    priors = prior_options()
    if "prior" in given:
        if given["prior"] not in priors:
            raise unknown("prior", given["prior"], priors)
        return str(given["prior"])
    taken = {name: sum(each.name in given for each in options) for name, options in priors.items()}
    default = base.get("prior", "inverse_gamma")
    return max([default, *priors], key=lambda name: taken[name])


def model_from(given: Description, base: Description | None = None) -> Model:
    """The model with these settings, and otherwise those of `base` or the defaults."""
    base = base or {}
    prior = _choose_prior(given, base)
    values = {
        each.name: given.get(each.name, base.get(each.name, each.default))
        for each in (*NETWORK, *prior_options()[prior])
    }
    per_layer = [given.get(name) for name in ("activation", "weight_var", "bias_var")]
    lengths = [len(value) for value in per_layer if isinstance(value, list)]
    if lengths and "depth" not in given:
        values["depth"] = lengths[0]
    return build_model(values | {"prior": prior})


def _setting_name(point: dict[str, Value]) -> str:
    """Sorted, and with 2.0 written as 2, so that a name survives edits to the file."""
    words = []
    for name, value in sorted(point.items()):
        entries = [str(entry).removesuffix(".0") for entry in np.ravel(np.array(value)).tolist()]
        words.append(f"{name}={'/'.join(entries)}")
    return " ".join(words) or "default"


def _models(given: Description, grid: Description, base: Description) -> dict[str, Model]:
    models = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        models[_setting_name(point)] = model_from(given | point, base)
    used = {name for model in models.values() for name in describe_model(model)}
    if idle := sorted((given.keys() | grid.keys()) - used):
        takes = [
            f"the prior {name} takes {', '.join(each.name for each in options)}"
            for name, options in prior_options().items()
        ]
        raise JaxtpError(f"{' and '.join(idle)} would have no effect: {'; '.join(takes)}.")
    return models


def _choose_rows(
    count: int, data: DataOptions, most: Callable[[int], int]
) -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows. The test rows do not depend on the number of training rows."""
    tests = data.test_rows or max(min(TEST_ROWS, count // 5), 1)
    rows = data.rows or max(min(most(tests), count - tests), 2)
    if rows + tests > count:
        raise JaxtpError(
            f"{rows} training rows and {tests} test rows need {rows + tests}, but the table has "
            f"{count}. Lower --rows or --test-rows."
        )
    order = np.random.default_rng(data.seed).permutation(count)
    return order[tests : tests + rows], order[:tests]


def _read_table(path: Path, data: DataOptions, fitted: Regressor | None) -> Dataset:
    target = data.target or (fitted.target if fitted else None)
    if target is None:
        raise JaxtpError("Name the column to predict with --target.")
    own_features = fitted.features if fitted else None
    if own_features and data.features:
        raise JaxtpError(
            f"The model has its own features, {list(own_features)}: leave out --features."
        )
    features = own_features or data.features
    table = read_dataset(path, target, features, data.decimal, data.drop_incomplete)
    if fitted is not None:
        as_inputs(table.x, "The table", like=fitted.x)
    return table


def build_experiment(
    tables: Tables, most_rows: Callable[[Model, int], int] = lambda model, test_rows: ROWS
) -> Experiment:
    """Read the files that the settings name, and cross the grid.

    Unless the settings say how many rows train, as many do as `most_rows` allows every model.
    """
    given = dict(tables["model"])
    data = DataOptions.of(tables["data"])
    saved = load_model(Path(str(given.pop("path")))) if "path" in given else None
    fitted = saved if isinstance(saved, Regressor) else None
    start = saved.model if isinstance(saved, Regressor) else saved
    models = _models(given, tables["grid"], {} if start is None else describe_model(start))

    source: Dataset | Regressor | None = fitted
    usable = {"rows", "test_rows", "seed"} if fitted else set()
    if data.path is not None:
        source = _read_table(Path(data.path), data, fitted)
    elif idle := sorted(tables["data"].keys() - usable):
        raise JaxtpError(f"The data's {' and '.join(idle)} would have no effect without --data.")
    if source is None:
        return Experiment(models, data=None, about=None)

    train, test = _choose_rows(
        len(source.x), data, lambda tests: min(most_rows(each, tests) for each in models.values())
    )
    x_scaling = fitted.x_scaling if fitted else scaling_of(source.x[train])
    y_scaling = fitted.y_scaling if fitted else scaling_of(source.y[train])
    x, y = x_scaling.apply(source.x), y_scaling.apply(source.y)
    about = (
        f"{len(train)} training rows and {len(test)} test rows of {len(x)}, standardised: a "
        f"distance of 1 is {float(y_scaling.scale):.4g} in {source.target or 'the target'}."
    )
    return Experiment(models, Split(x[train], y[train], x[test]), about)
