"""The file in which a running cell saves its progress."""

import contextlib
import functools
import time
from pathlib import Path

from jaxtp._core.progress import say
from jaxtp.finite.run.checkpoint import Snapshot
from jaxtp.io.files import DamagedFileError, read_archive, write_archive
from jaxtp.sweeps.cell import Task

CHECKPOINT_SECONDS = 30.0


class FileCheckpoint:
    """The `Checkpoint` of one cell. Only the task that saved it may load it."""

    def __init__(self, path: Path, task: Task) -> None:
        self._path = path
        self._task = task
        self._saved = time.monotonic()

    @functools.cached_property
    def _fingerprint(self) -> str:
        return self._task.fingerprint()

    def load(self) -> Snapshot | None:
        try:
            label, arrays = read_archive(self._path)
            if label.pop("task", None) == self._fingerprint:
                return Snapshot(label, arrays)
        except FileNotFoundError:
            return None
        except DamagedFileError:
            pass
        self.discard()
        return None

    def discard(self) -> None:
        say(
            f"The checkpoint of {self._task.cell} is from other versions or settings, or is "
            "damaged, so that cell starts again."
        )

    def due(self) -> bool:
        return time.monotonic() - self._saved >= CHECKPOINT_SECONDS

    def save(self, snapshot: Snapshot) -> None:
        # A machine that finishes the same cell clears away this one's half-written file.
        with contextlib.suppress(FileNotFoundError):
            write_archive(self._path, snapshot.label | {"task": self._fingerprint}, snapshot.arrays)
        self._saved = time.monotonic()
