"""Data that are not a table, such as sequences and images, from NumPy's `.npz` files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxtp._core.checks import as_data
from jaxtp._core.errors import JaxtpError
from jaxtp.io.dataset import Dataset
from jaxtp.io.files import read_named


def _read(path: Path, names: Sequence[str]) -> list[np.ndarray]:
    held, arrays = read_named(path, names)
    if "header" in held and not set(names) <= set(held):
        raise JaxtpError(f"{path} seems to be a saved model or result. A model goes after --model.")
    if lacking := [name for name in names if name not in held]:
        raise JaxtpError(
            f"{path} has no array named {lacking[0]!r}. It has: {', '.join(held) or 'none'}. Name "
            "the inputs with --features, and the targets with --target."
        )
    return [arrays[name] for name in names]


def read_arrays(path: Path, target: str | None, features: Sequence[str] | None) -> Dataset:
    """The inputs and the targets, which by default are the arrays `x` and `y`."""
    if features is not None and len(features) != 1:
        raise JaxtpError(f"The inputs in {path} are one array, so --features takes one name.")
    (inputs,), target = features or ("x",), target or "y"
    x, y = _read(path, (inputs, target))
    try:
        data = as_data(x, y)
    except JaxtpError as error:
        raise JaxtpError(f"In {path}, {error}") from None
    targets = data.y if data.y.shape[1] > 1 else data.y[:, 0]
    return Dataset(
        np.asarray(data.x, np.float64), np.asarray(targets, np.float64), (inputs,), target
    )
