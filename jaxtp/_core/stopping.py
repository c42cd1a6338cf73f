"""Stopping a command on Ctrl-C, SIGTERM or SIGHUP.

An exception will not do. Python raises it only between instructions of the main thread, which may
be compiling for a minute, and drops it if that thread is in a callback of the garbage collector.
So a thread of its own ends the process. Every write is atomic, so that loses nothing.
"""

import contextlib
import functools
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator

_PATIENCE_SECONDS = 10.0
_busy = threading.RLock()
_clean_ups: list[Callable[[], object]] = []
_sentences = ["Stopped before it finished."]


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Let a short piece of work finish before the command stops."""
    with _busy:
        yield


@contextlib.contextmanager
def on_stop(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up`, from another thread, if Ctrl-C or SIGTERM stops the command meanwhile."""
    _clean_ups.append(clean_up)
    try:
        yield
    finally:
        _clean_ups.remove(clean_up)


@contextlib.contextmanager
def said_on_stop(sentence: str) -> Iterator[None]:
    """Add to the last message, if the command is stopped meanwhile."""
    _sentences.append(sentence)
    try:
        yield
    finally:
        _sentences.remove(sentence)


def _say_so() -> object:
    # The main thread may hold the lock of `sys.stderr`.
    return os.write(2, f"{' '.join(_sentences)}\n".encode(errors="backslashreplace"))


def _watch(received: socket.socket, numbers: list[int]) -> None:
    while (number := received.recv(1)[0]) not in numbers:
        pass
    _busy.acquire(timeout=_PATIENCE_SECONDS)
    # After a hang-up there is no terminal to tidy, and nobody has asked to cancel a cluster's jobs.
    clean_ups = _clean_ups[::-1] if number in (signal.SIGINT, signal.SIGTERM) else []
    for clean_up in [*clean_ups, _say_so]:
        with contextlib.suppress(Exception):  # Nothing may keep the process alive.
            clean_up()
    os._exit(128 + number)


@functools.cache
def stop_on_signals() -> socket.socket:
    """From now on these signals end the process. The cache keeps the socket open."""
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    received, sent = socket.socketpair()
    sent.setblocking(False)
    signal.set_wakeup_fd(sent.fileno())
    for number in numbers:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_watch, args=(received, numbers), daemon=True).start()
    return sent
