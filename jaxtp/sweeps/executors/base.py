"""Handing a sweep's work to an executor, and gathering what comes back."""

import contextlib
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

from jaxtp._core.stopping import on_stop
from jaxtp.sweeps.cell import Submittable
from jaxtp.sweeps.executors.slurm import SlurmArray
from jaxtp.sweeps.store.folder import Folder

AnyWork = TypeVar("AnyWork", bound=Submittable)
Answer = TypeVar("Answer")
_POLL_SECONDS = 0.1


class Pending(Protocol):
    """As much of a `Future` as a sweep uses."""

    def done(self) -> bool: ...

    def result(self) -> Any: ...

    def cancel(self) -> object: ...


class Submitter(Protocol):
    """As much of an `Executor` as a sweep uses."""

    def submit(
        self, fn: Callable[[AnyWork, Folder | None], Any], work: AnyWork, folder: Folder | None, /
    ) -> Pending: ...


@runtime_checkable
class Batching(Protocol):
    """An executor, like submitit's, that makes one job array of what is submitted together."""

    def batch(self) -> contextlib.AbstractContextManager[None]: ...


def run_on(
    executor: Submitter,
    run: Callable[[AnyWork, Folder | None], Answer],
    works: Sequence[AnyWork],
    folder: Folder | None,
    waiting: Callable[[list[AnyWork]], None],
) -> Generator[tuple[AnyWork, Answer | Exception], None, None]:
    """Each piece of work with its answer or its error, as it ends. `waiting` hears of the rest."""
    pending: dict[int, Pending] = {}

    def cancel() -> None:
        for future in list(pending.values()):
            future.cancel()

    with on_stop(cancel), contextlib.ExitStack() as stack:
        # Slurm's jobs keep their place in the queue after an error here, and a rerun adopts them.
        if not isinstance(executor, SlurmArray):
            stack.callback(cancel)
        refused = []
        with executor.batch() if isinstance(executor, Batching) else contextlib.nullcontext():
            for index, work in enumerate(works):
                own = None if folder is None else folder.for_setting(work.setting)
                try:
                    pending[index] = executor.submit(run, work, own)
                except RuntimeError as error:  # A pool that has lost a worker takes no more.
                    refused.append((work, error))
        yield from refused
        while pending:
            waiting([works[index] for index in pending])
            time.sleep(_POLL_SECONDS)
            for index in [index for index, future in pending.items() if future.done()]:
                answer: Answer | Exception
                try:
                    answer = pending.pop(index).result()
                except Exception as error:
                    answer = error
                yield works[index], answer
