"""`save`, and models in an archive."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import FAMILY_OPTIONS, prior_options
from jaxtp._distributions.uncertain import check_has_text, priors_of
from jaxtp._version import __version__
from jaxtp.classification.classifier import Classifier, Member
from jaxtp.io import upgrades
from jaxtp.io.files import DamagedFileError, Header, check_version, read_archive, write_archive
from jaxtp.limit.stand_ins.variational import Sites
from jaxtp.model.description import build_model, describe_model
from jaxtp.model.likelihoods.description import BUILT_IN, USUAL
from jaxtp.model.model import Model
from jaxtp.model.priors.base import check_named
from jaxtp.nn.activations import BuiltIn
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import Scaling

FORMAT_VERSION = 2  # It adds likelihoods, priors on fields and members. Others are written in 1.

Fitted: TypeAlias = Regressor | Classifier


def save(path: str | os.PathLike[str], model: object) -> None:
    """Save a model or a result, for `load`.

    That is a `Model`, an estimator that is fitted or loaded, or what `sample_posterior`,
    `distance_to_limit`, `compare` or `expand` returns. The file is written atomically and holds
    no pickle. Only built-in activations and likelihoods can be saved.

    Example:
        ```python
        jaxtp.save("model.npz", model)
        same = jaxtp.load("model.npz")
        ```
    """
    if not isinstance(path, str | os.PathLike):
        raise JaxtpError(f"The path comes first, save(path, model), got {type(path).__name__}.")
    fitted = getattr(model, "regressor_", getattr(model, "classifier_", model))
    model = fitted.model if isinstance(fitted, Fitted) else fitted
    if not isinstance(model, Model):
        from jaxtp.io.results import save_result  # It loads the samplers.

        return save_result(Path(path), model)
    if not all(isinstance(activation, BuiltIn) for activation in model.net.activation):
        raise JaxtpError("A function cannot be saved: use a built-in activation, by its name.")
    if type(model.likelihood) not in BUILT_IN.values():
        raise JaxtpError(f"{model.likelihood!r} is code, which cannot be saved. Pickle the model.")
    check_named(model.prior)
    check_has_text(model, "cannot be saved")
    if (description := describe_model(model))["prior"] not in prior_options():
        raise JaxtpError(
            f"{model.prior!r} cannot be saved: its distribution is not one of the families "
            f"{', '.join(FAMILY_OPTIONS)}. Use one of them, or pickle the model."
        )
    has_members = isinstance(fitted, Fitted) and fitted.members
    is_new = description.keys() & USUAL.keys() or priors_of(model) or has_members
    header: dict[str, object] = {
        "format_version": FORMAT_VERSION if is_new else 1,
        "jaxtp": __version__,
        "model": description,
    }
    arrays: dict[str, np.ndarray] = {}
    if isinstance(fitted, Fitted):
        header["table"], arrays = _table_content(fitted)
    write_archive(Path(path), header, arrays)


def _table_content(fitted: Fitted) -> tuple[Header, dict[str, np.ndarray]]:
    table: Header = {
        name: vars(fitted)[name] for name in ("features", "target", "numbered", "labels")
    }
    x_mean, x_scale = fitted.x_scaling
    arrays = {"x": fitted.x, "x_mean": x_mean, "x_scale": x_scale, "y": fitted.y}
    if isinstance(fitted, Classifier):
        own = {"classes": fitted.classes, "evidence_bound": fitted.evidence_bound}
        if fitted.members:
            table["members"] = [describe_model(each.model) for each in fitted.members]
            arrays["member_precisions"] = np.stack([m.sites.precision for m in fitted.members])
            arrays["member_slopes"] = np.stack([m.sites.slope for m in fitted.members])
        return table | own, arrays | fitted.sites._asdict()
    if fitted.members:
        table["members"] = list(map(describe_model, fitted.members))
    runaway = {name: str(limit) for name, limit in fitted.runaway.items()}
    y_mean, y_scale = fitted.y_scaling
    table |= {"converged": fitted.converged, "runaway": runaway}
    return table, arrays | {"y_mean": y_mean, "y_scale": y_scale}


def _classifier_from(model: Model, table: Header, arrays: dict[str, np.ndarray]) -> Classifier:
    members = [
        Member(build_model(each), Sites(arrays["member_precisions"][n], arrays["member_slopes"][n]))
        for n, each in enumerate(table.get("members", ()))
    ]
    return Classifier(
        model,
        arrays["x"],
        arrays["y"],
        Scaling(arrays["x_mean"], arrays["x_scale"]),
        tuple(table["classes"]),
        Sites(arrays["precision"], arrays["slope"]),
        table["evidence_bound"],
        table["features"] and tuple(table["features"]),
        table["target"],
        table["numbered"],
        tuple(table["labels"] or ()) or None,
        tuple(members),
    )


def load_model(path: Path) -> Model | Fitted:
    """A saved model."""
    return model_from_archive(path, *read_archive(path))


def model_from_archive(path: Path, header: Header, arrays: dict[str, np.ndarray]) -> Model | Fitted:
    """The model that was read from `path`."""
    if "result" in header:
        raise JaxtpError(f"{path} holds a result ({header['result']}), not a model.")
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    try:
        model = build_model(header["model"])
        if header.get("table") is None:
            return model
        if "classes" in header["table"]:
            return _classifier_from(model, header["table"], arrays)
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
            tuple(map(build_model, table.get("members", ()))),
        )
    except (KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is not a saved model: it lacks {error}.") from None
