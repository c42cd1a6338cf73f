"""The files that commands write."""

from pathlib import Path

from jaxtp._runtime.errors import JaxtpError


def check_output(path: Path | None, *inputs: Path) -> None:
    """Refuse, before any long work, a file that cannot be written or would replace an input."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise JaxtpError(f"{path} cannot be written: it must name a file in a folder that exists.")
    if any(path.resolve() == other.resolve() for other in inputs):
        raise JaxtpError(f"{path} would replace another file of this command. Choose a new name.")
