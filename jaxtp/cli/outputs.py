"""The files that commands write, and those that they must not replace."""

import codecs
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

from jaxtp._core.errors import JaxtpError
from jaxtp.cli.flags import flag

Overwrite = Annotated[bool, flag("Replace a file that this command did not write.", "--overwrite")]
_MATPLOTLIB_PDF = b"%PDF-1.4\n%\xac\xdc \xab\xba\n"


class Kind(NamedTuple):
    """A kind of output, and how its content shows that jaxtp wrote it."""

    name: str
    is_own: Callable[[Path], bool]


def _is_model(path: Path) -> bool:
    from jaxtp.io.files import DamagedFileError, read_archive

    try:
        return zipfile.is_zipfile(path) and "model" in read_archive(path)[0]
    except DamagedFileError:
        return False


def _is_probabilities(path: Path) -> bool:
    """Whether a table ends as a classifier's predictions do."""
    import numpy as np
    import pandas as pd

    try:
        names = list(pd.read_csv(path, nrows=0, compression=None))
        last = names[names.index("label") + 1 :]
        if len(last) < 2 or not all(name.startswith("probability_") for name in last):
            return False
        table = pd.read_csv(path, usecols=last, dtype=float, compression=None)
    except ValueError:
        return False
    is_unrounded = table[last[0]].astype(str).str.len().max() > 12
    return is_unrounded and np.allclose(table.sum(axis=1), 1)


def _is_predictions(path: Path) -> bool:
    """A CSV file has no place for a mark, so its last four columns must fit each other."""
    import numpy as np
    import pandas as pd

    names = ["mean", "std", "lower", "upper"]
    try:
        if list(pd.read_csv(path, nrows=0, compression=None))[-4:] != names:
            return _is_probabilities(path)
        table = pd.read_csv(path, usecols=names, dtype=float, compression=None)
    except ValueError:
        return False
    ends = table[["lower", "upper"]].sub(table["mean"], axis=0).div(table["std"], axis=0)
    quantile = ends["upper"].median()
    # Other programs round their numbers, or take a round multiple such as 1.96.
    is_unrounded = table["std"].astype(str).str.len().max() > 12
    is_quantile = abs(quantile - round(quantile, 3)) > 1e-9
    return is_unrounded and is_quantile and np.allclose(ends, [-quantile, quantile], rtol=1e-4)


def _first_line(file: BinaryIO) -> bytes:
    return file.readline().removeprefix(codecs.BOM_UTF8).rstrip()


def predictions_like(content: bytes) -> Kind:
    """Earlier predictions with the very columns of these. Others may hold the user's own work."""

    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return _first_line(file) == _first_line(io.BytesIO(content))

    return PREDICTIONS._replace(is_own=is_own)


def _is_figure(path: Path) -> bool:
    """A paper that holds the figure holds its mark too, but further in."""
    from jaxtp.plot.canvas import CREATOR

    with path.open("rb") as file:
        start = file.read(1000)
    return CREATOR.encode() in (path.read_bytes() if start.startswith(_MATPLOTLIB_PDF) else start)


MODEL = Kind("a model", _is_model)
PREDICTIONS = Kind("a table of predictions", _is_predictions)
FIGURE = Kind("a figure", _is_figure)


def _is_same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    # Two files that are yet to be written may become one, where names ignore case.
    is_new = not path.exists() and not other.exists()
    return is_new and str(path.resolve()).casefold() == str(other.resolve()).casefold()


def check_output(path: Path | None, *others: Path) -> None:
    """Refuse, before any long work, a file that cannot be written or is one of the `others`."""
    if path is None:
        return
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise JaxtpError(f"{path} cannot be written: it must name a file in a folder that exists.")
    if any(_is_same(path, other) for other in others):
        raise JaxtpError(f"{path} would replace another file of this command. Choose a new name.")


def check_replaceable(path: Path | None, kind: Kind, overwrite: bool) -> None:
    """Refuse, unless asked to `overwrite`, to replace anything but earlier output of this kind."""
    if path is None or overwrite:
        return
    has_content = path.is_file() and path.stat().st_size > 0
    if path.is_symlink() or (has_content and not kind.is_own(path)):
        raise JaxtpError(
            f"{path} exists, and is not {kind.name} that jaxtp can tell is its own. "
            "Choose a new name, or replace it with --overwrite."
        )
