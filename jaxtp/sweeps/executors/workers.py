"""Worker processes on this machine, each with its own GPU or its own cores."""

import contextlib
import functools
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import ParamSpec, TypeVar

from jaxtp._core.compilation_cache import replace_damaged_entries
from jaxtp._core.errors import JaxtpError
from jaxtp._core.progress import say
from jaxtp.sweeps.executors.gpus import visible_gpus, worker_environments

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def _leave_ctrl_c_to_the_parent() -> None:
    """The workers that this thread starts inherit the mask, which covers their imports too."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _start_worker(
    index: int, count: int, environment: dict[str, str], lifeline: "Connection[None, None]"
) -> None:
    os.environ.update(environment)
    replace_damaged_entries()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "sched_getaffinity") and len(cores := sorted(os.sched_getaffinity(0))) >= count:
        os.sched_setaffinity(0, cores[index::count])

    def leave_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


class Workers(ThreadPoolExecutor):
    """An executor that replaces a dead worker, so that only the cell it had is lost.

    Workers end when the executor is shut down or its process dies, even in the middle of a cell.
    """

    def __init__(self, count: int, device: str | None = None) -> None:
        if device == "tpu":
            raise JaxtpError("One process uses all of a TPU's cores, so leave out the workers.")
        super().__init__(count, initializer=_leave_ctrl_c_to_the_parent)
        gpus = visible_gpus()
        if device == "gpu" and not gpus.names:
            say(
                "Neither nvidia-smi nor rocminfo lists a GPU, so the workers cannot have one each, "
                "and will share any that JAX finds. List them in CUDA_VISIBLE_DEVICES."
            )
        self._environments = worker_environments(count, device, gpus)
        self._context = multiprocessing.get_context("spawn")
        self._lifeline, self._held_end = self._context.Pipe(duplex=False)
        self._idle: queue.SimpleQueue[tuple[int, ProcessPoolExecutor]] = queue.SimpleQueue()
        for index in range(count):
            self._idle.put((index, self._new_pool(index)))

    def _new_pool(self, index: int) -> ProcessPoolExecutor:
        arguments = index, len(self._environments), self._environments[index], self._lifeline
        return ProcessPoolExecutor(1, self._context, _start_worker, arguments)

    def _call(self, call: Callable[[], Returned]) -> Returned:
        index, pool = self._idle.get()
        try:
            return pool.submit(call).result()
        except BrokenExecutor:
            pool = self._new_pool(index)
            raise JaxtpError("The worker died: it was killed, or ran out of memory.") from None
        finally:
            self._idle.put((index, pool))

    def submit(
        self,
        fn: Callable[Arguments, Returned],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Returned]:
        return super().submit(self._call, functools.partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)
        self._held_end.close()
        super().shutdown(wait=True)
        while not self._idle.empty():
            _, pool = self._idle.get()
            pool.shutdown()
