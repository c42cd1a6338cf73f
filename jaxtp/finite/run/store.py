"""The records of a run, in memory while they are small and in a temporary file beyond."""

import dataclasses
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import IO

import jax
import numpy as np
from jaxtyping import Int

from jaxtp._core.trees import Tree, join_rows
from jaxtp._core.types import PerDraw, Shape
from jaxtp.finite.records import Batch, Record

_BLOCK_BYTES = 2**23
_MEMORY_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class _Spilled:
    """Stands for an array in the temporary file."""

    file: IO[bytes]
    offset: int
    shape: Shape
    dtype: np.dtype


def _mapped(leaf: np.ndarray | _Spilled) -> np.ndarray:
    """The array. Of one in the file, only the parts that are used get read."""
    if isinstance(leaf, _Spilled):
        return np.memmap(leaf.file, leaf.dtype, "r", leaf.offset, leaf.shape)
    return leaf


def _detached(leaf: np.ndarray) -> np.ndarray:
    return np.array(leaf) if isinstance(leaf, np.memmap) else leaf


class Store:
    """Batches of records, in the order in which they were drawn."""

    def __init__(self, first: Batch | None = None) -> None:
        self.count = 0
        self._pending: list[Batch] = []
        self._pending_bytes = 0
        self._blocks: list[Batch] = []
        self._block_bytes = 0
        self._file: IO[bytes] | None = None
        if first is not None:
            self.append(first)

    def append(self, batch: Batch) -> None:
        """Add a batch."""
        self.count += len(batch.log_weight)
        self._pending.append(batch)
        self._pending_bytes += sum(leaf.nbytes for leaf in jax.tree.leaves(batch))
        if self._pending_bytes >= _BLOCK_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        block = join_rows(self._pending)
        self._block_bytes += self._pending_bytes
        self._pending, self._pending_bytes = [], 0
        if self._block_bytes > _MEMORY_BYTES:
            block = block._replace(records=jax.tree.map(self._spill, block.records))
        self._blocks.append(block)

    def _spill(self, array: np.ndarray) -> np.ndarray | _Spilled:
        if not array.size:
            return array
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the store)
            weakref.finalize(self, self._file.close)
        offset = self._file.seek(0, 2)
        self._file.write(array.tobytes())
        self._file.flush()
        return _Spilled(self._file, offset, array.shape, array.dtype)

    def blocks(self, pick: Callable[[Record], Tree]) -> Iterator[Tree]:
        """A part of the records, a few megabytes at a time."""
        self._flush()
        for block in self._blocks:
            yield jax.tree.map(_detached, pick(jax.tree.map(_mapped, block.records)))

    def column(self, pick: Callable[[Record], Tree]) -> Tree:
        """A part of all the records, such as `lambda record: record.sigma2`."""
        return join_rows(list(self.blocks(pick)))

    @property
    def log_weights(self) -> PerDraw:
        """The logarithm of each record's weight."""
        self._flush()
        return np.concatenate([block.log_weight for block in self._blocks])

    @property
    def sources(self) -> Int[np.ndarray, " draws"]:
        """Which hidden draw each record is of."""
        self._flush()
        return np.concatenate([block.source for block in self._blocks])

    def whole(self) -> Batch | None:
        """Everything as one batch, if there is anything."""
        if not self.count:
            return None
        return Batch(self.column(lambda record: record), self.log_weights, self.sources)

    def __reduce__(self) -> tuple[type["Store"], tuple[Batch | None]]:
        return Store, (self.whole(),)
