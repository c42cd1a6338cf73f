"""Running compiled calls side by side on the cores of a CPU."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

_MOST_CORES = 16
_lock = threading.Lock()
_blas_limits: list[Any] = []


@functools.cache
def _quota() -> float:
    """The cores' worth of time that a container allows."""
    try:
        allowed, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(int(allowed) / int(period), 1)
    except (OSError, ValueError):
        return math.inf


def count_cores() -> int:
    """The cores that this process may use, up to 16: one interpreter has to feed them all."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(own or 1, _quota(), _MOST_CORES))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_CORES, "jaxtp")


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (JAX calls SciPy's LAPACK, which must be loaded to be found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Stop BLAS from starting threads, which on small matrices only spin on the cores in use."""
    with _lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        # The setting belongs to the process, so the last caller to leave restores it.
        with _lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()


def map_on_cores(fn: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    """`fn` of each piece on a thread of its own, with this thread's precision and device."""
    config: Any = jax.config
    x64, products = config.jax_enable_x64, config.jax_default_matmul_precision
    device = config.jax_default_device

    def run(piece: Any) -> Any:
        with (
            jax.enable_x64(x64),
            jax.default_matmul_precision(products),
            jax.default_device(device),
        ):
            return jax.device_get(fn(piece))

    with serial_blas():
        others = _pool().map(run, pieces[1:])
        return [run(pieces[0]), *others]
