"""The data and the models that a sweep's settings describe."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp.io.saved import load_model
from jaxtp.io.tables import read_dataset
from jaxtp.model.checks import as_count, as_inputs
from jaxtp.model.model import Model, build_model, describe_model
from jaxtp.model.priors import PRIORS
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of
from jaxtp.sweeps.schema import Settings

# The settings of the paper's Figure 2, and the prior of its Figure 3.
DEFAULT_NET = {"depth": 2, "activation": "erf", "weight_var": 5.0, "bias_var": 5.0}
DEFAULT_PRIORS = {"a": 3.0, "b": 2.0, "noise_ratio": 0.1, "variance": 2.0, "noise_var": 0.1}
ROWS, TEST_ROWS = 40, 8


class Experiment(NamedTuple):
    """Named models, and a user's data as (x, y, x_test) with a sentence on it, if there is any."""

    models: dict[str, Model]
    data: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    about: str | None


def _parameters(prior: str) -> set[str]:
    if prior not in PRIORS:
        raise unknown("prior", prior, PRIORS)
    return {field.name for field in dataclasses.fields(PRIORS[prior])}


def model_from(given: dict[str, Any], base: dict[str, Any] = DEFAULT_NET) -> Model:
    """The model with these settings, and otherwise those of `base` and the default priors."""
    implied = [prior for prior in PRIORS if _parameters(prior) & given.keys()]
    prior = given.get("prior") or next(iter(implied), base.get("prior", "inverse_gamma"))
    values = DEFAULT_PRIORS | base | given | {"prior": prior}
    lists = [given[n] for n in ("activation", "weight_var", "bias_var") if np.ndim(given.get(n, 0))]
    if lists and "depth" not in given:
        values["depth"] = len(lists[0])
    unused = DEFAULT_PRIORS.keys() - _parameters(prior)
    return build_model({name: value for name, value in values.items() if name not in unused})


def _models(
    given: dict[str, Any], grid: dict[str, list[Any]], base: dict[str, Any]
) -> dict[str, Model]:
    models = {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        # Sorted, and with 2.0 written as 2, so that a name survives edits to the file.
        words = [
            f"{name}={'/'.join(str(v).removesuffix('.0') for v in np.ravel(value).tolist())}"
            for name, value in sorted(point.items())
        ]
        models[" ".join(words) or "default"] = model_from(given | point, base)
    used = set().union(*(describe_model(model) for model in models.values()))
    if idle := sorted((given.keys() | grid.keys()) - used):
        raise JaxtpError(
            f"{' and '.join(idle)} would have no effect: the prior inverse_gamma takes a, b and "
            "noise_ratio, and the prior fixed takes variance and noise_var."
        )
    return models


def _split(count: int, data: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows. The test rows do not depend on the number of training rows."""
    tests = as_count(data.get("test_rows", max(min(TEST_ROWS, count // 5), 1)), "test_rows")
    rows = as_count(data.get("rows", max(min(ROWS, count - tests), 2)), "rows", 2)
    if rows + tests > count:
        raise JaxtpError(
            f"{rows} training rows and {tests} test rows need {rows + tests}, but the table has "
            f"{count}. Lower --rows or --test-rows."
        )
    order = np.random.default_rng(as_count(data.get("seed", 0), "The data seed", 0)).permutation(
        count
    )
    return order[tests : tests + rows], order[:tests]


def build_experiment(settings: Settings) -> Experiment:
    """Read the files that the settings name, and cross the grid."""
    given, data = dict(settings["model"]), settings["data"]
    saved = load_model(Path(given.pop("path"))) if "path" in given else None
    fitted = saved if isinstance(saved, Regressor) else None
    start = saved.model if isinstance(saved, Regressor) else saved
    base = DEFAULT_NET if start is None else describe_model(start)
    models = _models(given, settings["grid"], base)

    source: Any = fitted
    if "path" in data:
        target = data.get("target") or getattr(fitted, "target", None)
        if target is None:
            raise JaxtpError("Name the column to predict with --target.")
        features = getattr(fitted, "features", None)
        if features and "features" in data:
            raise JaxtpError(
                f"The model has its own features, {list(features)}: leave out --features."
            )
        features = features or data.get("features")
        reading = data.get("decimal"), data.get("drop_incomplete", False)
        source = read_dataset(Path(data["path"]), target, features, *reading)
        if fitted is not None:
            as_inputs(source.x, "The table", like=fitted.x)
    elif idle := sorted(data.keys() - ({"rows", "test_rows", "seed"} if fitted else set())):
        raise JaxtpError(f"The data's {' and '.join(idle)} would have no effect without --data.")
    if source is None:
        return Experiment(models, None, None)

    train, test = _split(len(source.x), data)
    x_scaling = fitted.x_scaling if fitted else scaling_of(source.x[train])
    y_scaling = fitted.y_scaling if fitted else scaling_of(source.y[train])
    x, y = x_scaling.apply(source.x), y_scaling.apply(source.y)
    about = (
        f"{len(train)} training rows and {len(test)} test rows of {len(x)}, standardised: a "
        f"distance of 1 is {float(y_scaling.scale):.4g} in {source.target or 'the target'}."
    )
    return Experiment(models, (x[train], y[train], x[test]), about)
