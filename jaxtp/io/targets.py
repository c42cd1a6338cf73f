"""A file's target, as the likelihood that is asked for takes it."""

import dataclasses

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp.io.dataset import Dataset
from jaxtp.model.likelihoods.base import BadTargetError, Likelihood, check_targets
from jaxtp.model.likelihoods.labels import Labels


def _place(data: Dataset, row: int | np.integer) -> str:
    if data.lines is None:
        return f"Row {row} (counting from 0) of the array {data.target!r}"
    return f"Row {data.lines[row]}, column {data.target!r}"


def check_target(data: Dataset, likelihood: Likelihood) -> None:
    """Refuse a target that the likelihood cannot give, naming its row in the file."""
    if data.classes is not None and not isinstance(likelihood, Labels):
        raise JaxtpError(
            f"The target {data.target!r} holds labels, such as {data.classes[0]!r}, which "
            f"{likelihood!r} cannot give. Leave out --likelihood."
        )
    try:
        check_targets(likelihood, data.y.reshape(len(data.y), -1))
    except BadTargetError as error:
        value = (
            f"{error.value:.10g}" if data.classes is None else repr(data.classes[int(error.value)])
        )
        raise JaxtpError(f"{_place(data, error.row)} has {value}, but {error.rule}.") from None


def as_classes(data: Dataset) -> Dataset:
    """The data with a class for each value of a target that is whole numbers."""
    if data.classes is not None:
        return data
    if data.y.ndim > 1:
        raise JaxtpError(f"The target {data.target!r} must have one label for each row.")
    if (rows := np.flatnonzero(data.y % 1)).size:
        raise JaxtpError(
            f"{_place(data, rows[0])} has {data.y[rows[0]]:.10g}, but a label is a whole number."
        )
    values, places = np.unique(data.y, return_inverse=True)
    classes = tuple(f"{value:.0f}" for value in values)
    return dataclasses.replace(data, y=places.astype(np.float64), classes=classes)


def as_labels(data: Dataset, likelihood: str | None) -> Dataset:
    """The data with its classes, if its target is text or `likelihood` is one of labels.

    More than two numbers are left as they are for `bernoulli`, which then names a row.
    """
    is_pair = data.y.ndim == 1 and len(np.unique(data.y)) <= 2
    if likelihood == "categorical" or (likelihood == "bernoulli" and is_pair):
        data = as_classes(data)
    if data.classes is not None and len(data.classes) < 2:
        raise JaxtpError(
            f"Every row has the label {data.classes[0]!r}, so there is nothing to learn."
        )
    return data


def in_classes(data: Dataset, classes: tuple[str, ...]) -> Dataset:
    """The data with its labels numbered as a fitted model numbers them."""
    data = as_classes(data)
    assert data.classes is not None
    places = np.array([classes.index(each) if each in classes else -1 for each in data.classes])
    y = places[data.y.astype(int)]
    if (rows := np.flatnonzero(y < 0)).size:
        label = data.classes[int(data.y[rows[0]])]
        raise JaxtpError(
            f"{_place(data, rows[0])} has {label!r}, but the model's classes are {list(classes)}."
        )
    return dataclasses.replace(data, y=y.astype(np.float64), classes=classes)
