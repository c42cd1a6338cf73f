"""Opening whatever jaxtp has stored."""

import os
from pathlib import Path
from typing import Any


def load(path: str | os.PathLike[str]) -> Any:
    """Open a sweep's folder as a `Study`, or a saved file as its `Model` or `Regressor`."""
    if Path(path).is_dir():
        from jaxtp.sweeps.folder import Folder

        return Folder(Path(path)).study()
    from jaxtp.io.saved import load_model

    return load_model(Path(path))
