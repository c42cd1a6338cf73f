"""Atomic writes, and the archive that holds saved models, cells and checkpoints."""

import contextlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxtp._core.errors import JaxtpError, reason_of
from jaxtp._core.stopping import uninterrupted

Header: TypeAlias = dict[str, Any]  # JSON values.


class DamagedFileError(JaxtpError):
    """A file is not what jaxtp wrote."""


@uninterrupted()
def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that readers, even after a crash, see all of the old or all of the new."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Write strict, readable JSON atomically."""
    write_atomically(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def write_archive(path: Path, header: Mapping[str, object], arrays: dict[str, np.ndarray]) -> None:
    """Write a NumPy `.npz` file, with `header` as JSON among its arrays."""
    buffer = io.BytesIO()
    text = np.array(json.dumps({**header, "arrays": list(arrays)}))
    np.savez(buffer, header=text, **arrays)  # type: ignore[arg-type]
    write_atomically(path, buffer.getvalue())


@contextlib.contextmanager
def _damage_named(path: Path, otherwise: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each compression, and NumPy's parser, has errors of its own.
        message = f"{path} is damaged, or {otherwise} ({reason_of(error)})."
        raise DamagedFileError(message) from None


def _load(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """An array that is read whole first, so that its checksum is checked."""
    return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)


def read_named(path: Path, wanted: Sequence[str]) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names in a user's `.npz` file, and those of the `wanted` arrays that it has."""
    with path.open("rb") as file, _damage_named(path, "is not an archive of numbers"):
        archive = zipfile.ZipFile(file)
        held = [name.removesuffix(".npy") for name in archive.namelist()]
        return held, {name: _load(archive, name) for name in wanted if name in held}


def read_archive(path: Path) -> tuple[Header, dict[str, np.ndarray]]:
    """The header and arrays of an archive, checked against the checksums of its zip format."""
    content = io.BytesIO(path.read_bytes())
    with _damage_named(path, "was not written by jaxtp"), zipfile.ZipFile(content) as archive:
        header = json.loads(str(_load(archive, "header")))
        arrays = {name: _load(archive, name) for name in header.pop("arrays")}
    return header, arrays


def check_version(path: Path, found: object, known: int) -> None:
    """Refuse a file from a later release."""
    if not isinstance(found, int):
        raise DamagedFileError(f"{path} has no format version, so jaxtp did not write it.")
    if found > known:
        raise JaxtpError(
            f"{path} has format version {found}, newer than the {known} that this jaxtp reads. "
            "Upgrade jaxtp."
        )
