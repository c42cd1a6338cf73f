"""Opening whatever jaxtp has stored."""

import os
from pathlib import Path
from typing import Any


def load(path: str | os.PathLike[str]) -> Any:
    """Open a sweep's folder as a `Study`, or a saved file as what was given to `save`."""
    if Path(path).is_dir():
        from jaxtp.sweeps.store.folder import Folder

        return Folder(Path(path)).study()
    from jaxtp.io.files import read_archive

    header, arrays = read_archive(Path(path))
    if "result" in header:
        from jaxtp.io.results import result_from

        return result_from(Path(path), header, arrays)
    from jaxtp.io.saved import model_from_archive

    return model_from_archive(Path(path), header, arrays)
