"""Running compiled calls side by side on the cores of a CPU."""

import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import jax

from jaxtp._core.promotion import usual_promotion

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Piece = TypeVar("Piece")
Result = TypeVar("Result")
_MOST_CORES = 16


@functools.cache
def count_cores() -> int:
    """The cores that this process may use, up to 16: one interpreter has to feed them all."""
    import joblib

    return min(joblib.cpu_count(), _MOST_CORES)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    # Threads start only when none is idle. A cap could deadlock, since some wait for others.
    return ThreadPoolExecutor(sys.maxsize, "jaxtp")


@functools.cache
def _blas() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401 (JAX calls SciPy's LAPACK, which must be loaded to be found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Stops BLAS from starting threads, which on small matrices only spin on the cores in use.

    The setting belongs to the process, so the first thread to enter sets it and the last to
    leave restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limit.enter_context(_blas().limit(limits=1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.close()


serial_blas = _SerialBlas()


def in_background(fn: Callable[[], Result]) -> Future[Result]:
    """Start `fn` on another thread, with this thread's precision and device."""
    x64 = jax.enable_x64.value
    products = jax.default_matmul_precision.value
    device = jax.default_device.value

    def run() -> Result:
        with (
            jax.enable_x64(x64),
            jax.default_matmul_precision(products),
            jax.default_device(device),
            usual_promotion(),
        ):
            return fn()

    return _pool().submit(run)


def map_on_cores(fn: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """`fn` of each piece on a thread of its own, brought to the host."""

    def run(piece: Piece) -> Result:
        return jax.device_get(fn(piece))

    with serial_blas():
        others = [in_background(functools.partial(run, piece)) for piece in pieces[1:]]
        return [run(pieces[0]), *(other.result() for other in others)]


def share_out(fn: Callable[[Piece], Result], items: Sequence[Piece]) -> list[Result]:
    """`fn` of each of many items, with a stretch of them on each core."""
    each = max(math.ceil(len(items) / count_cores()), 1)
    stretches = [items[start : start + each] for start in range(0, len(items), each)]
    done = map_on_cores(lambda stretch: [fn(item) for item in stretch], stretches)
    return [result for results in done for result in results]
