"""`save`, and models in an archive."""

import os
from pathlib import Path

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import FAMILY_OPTIONS, prior_options
from jaxtp._version import __version__
from jaxtp.io import upgrades
from jaxtp.io.files import DamagedFileError, Header, check_version, read_archive, write_archive
from jaxtp.model.description import build_model, describe_model
from jaxtp.model.model import Model
from jaxtp.model.priors.base import check_named
from jaxtp.nn.activations import BuiltIn
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import Scaling

FORMAT_VERSION = 1


def save(path: str | os.PathLike[str], model: object) -> None:
    """Save a model or a result, for `load`.

    That is a `Model`, a fitted `StudentTRegressor`, a loaded regressor, or what `sample_posterior`,
    `distance_to_limit`, `compare` or `expand` returns. The file is written atomically and holds
    no pickle. Only built-in activations can be saved.

    Example:
        ```python
        jaxtp.save("model.npz", model)
        same = jaxtp.load("model.npz")
        ```
    """
    if not isinstance(path, str | os.PathLike):
        raise JaxtpError(f"The path comes first, save(path, model), got {type(path).__name__}.")
    fitted = getattr(model, "regressor_", model)
    model = fitted.model if isinstance(fitted, Regressor) else fitted
    if not isinstance(model, Model):
        from jaxtp.io.results import save_result  # It loads the samplers.

        return save_result(Path(path), model)
    if not all(isinstance(activation, BuiltIn) for activation in model.net.activation):
        raise JaxtpError("A function cannot be saved: use a built-in activation, by its name.")
    check_named(model.prior)
    if (description := describe_model(model))["prior"] not in prior_options():
        raise JaxtpError(
            f"{model.prior!r} cannot be saved: its distribution is not one of the families "
            f"{', '.join(FAMILY_OPTIONS)}. Use one of them, or pickle the model."
        )
    header: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "jaxtp": __version__,
        "model": description,
    }
    arrays = {}
    if isinstance(fitted, Regressor):
        header["table"] = {
            "features": fitted.features,
            "target": fitted.target,
            "converged": fitted.converged,
            "numbered": fitted.numbered,
            "labels": fitted.labels,
            "runaway": {name: str(limit) for name, limit in fitted.runaway.items()},
        }
        arrays = {
            "x": fitted.x,
            "x_mean": fitted.x_scaling.mean,
            "x_scale": fitted.x_scaling.scale,
            "y": fitted.y,
            "y_mean": fitted.y_scaling.mean,
            "y_scale": fitted.y_scaling.scale,
        }
    write_archive(Path(path), header, arrays)


def load_model(path: Path) -> Model | Regressor:
    """A saved model."""
    return model_from_archive(path, *read_archive(path))


def model_from_archive(
    path: Path, header: Header, arrays: dict[str, np.ndarray]
) -> Model | Regressor:
    """The model that was read from `path`."""
    if "result" in header:
        raise JaxtpError(f"{path} holds a result ({header['result']}), not a model.")
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    try:
        model = build_model(header["model"])
        if header.get("table") is None:
            return model
        table = upgrades.saved_table(header["table"])
        return Regressor(
            model,
            arrays["x"],
            arrays["y"],
            Scaling(arrays["x_mean"], arrays["x_scale"]),
            Scaling(arrays["y_mean"], arrays["y_scale"]),
            table["converged"],
            table["features"] and tuple(table["features"]),
            table["target"],
            {name: float(limit) for name, limit in table["runaway"].items()},
            table["numbered"],
            tuple(table["labels"] or ()) or None,
        )
    except (KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is not a saved model: it lacks {error}.") from None
