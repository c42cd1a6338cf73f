"""The file locks through which processes share a folder."""

import functools
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from jaxtp._core.errors import JaxtpError


@functools.cache
def _check_flock(folder: Path) -> None:
    """`filelock` would wait for ever, or fall back on locks that outlive a killed process."""
    if sys.platform == "win32":
        return
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise JaxtpError(
                f"File locks do not work in {folder} (flock: {error.strerror}), and a sweep needs "
                "them. Put its folder on another file system, or have this one mounted with flock."
            ) from None


def lock_in(folder: Path, name: str, wait: bool) -> FileLock:
    """A lock that the system releases if its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    _check_flock(folder)
    return FileLock(folder / f"{name}.lock", timeout=-1 if wait else 0)
