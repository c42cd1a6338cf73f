"""The records of a run, in memory while they are small and in a temporary file beyond."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jaxtp.finite.records import Record

_BLOCK_BYTES, _MEMORY_BYTES = 2**23, 2**28


def _bytes(record: Record) -> int:
    return sum(column.nbytes for column in record.values())


class Store:
    """Batches of records, each a dict of arrays with one row per draw."""

    def __init__(self) -> None:
        self.count = 0
        self.names: tuple[str, ...] = ()
        self._pending: list[Record] = []
        self._pending_bytes = self._held_bytes = 0
        self._blocks: list[dict[str, np.ndarray | int]] = []  # An int is a place in the file.
        self._file: IO[bytes] | None = None

    def append(self, record: Record) -> None:
        """Add a batch."""
        self.names = tuple(record)
        self.count += len(record[self.names[0]])
        self._pending.append(record)
        self._pending_bytes += _bytes(record)
        if self._pending_bytes >= _BLOCK_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        block = {name: np.concatenate([r[name] for r in self._pending]) for name in self.names}
        self._held_bytes += self._pending_bytes
        self._pending, self._pending_bytes = [], 0
        spill = self._held_bytes > _MEMORY_BYTES
        self._blocks.append({n: self._write(c) if spill else c for n, c in block.items()})

    def _write(self, column: np.ndarray) -> int:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the store)
            weakref.finalize(self, self._file.close)
        place = self._file.seek(0, 2)
        np.save(self._file, column)
        return place

    def _read(self, column: np.ndarray | int) -> np.ndarray:
        if isinstance(column, np.ndarray):
            return column
        assert self._file is not None
        self._file.seek(column)
        return np.load(self._file)

    def blocks(self, *names: str) -> Iterator[tuple[np.ndarray, ...]]:
        """These columns, a few megabytes at a time."""
        self._flush()
        for block in self._blocks:
            yield tuple(self._read(block[name]) for name in names)

    def column(self, name: str, points: Any = None) -> np.ndarray:
        """One whole column, or just these test points of it."""
        return np.concatenate([c if points is None else c[:, points] for (c,) in self.blocks(name)])

    def __getstate__(self) -> Record:
        return {name: self.column(name) for name in self.names}

    def __setstate__(self, record: Record) -> None:
        Store.__init__(self)
        if record:
            self.append(record)
