"""The compiled programs that commands keep on disk. JAX is not imported here."""

import contextlib
import glob
import os
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

MOST_BYTES = 500 * 10**6
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_SUFFIX = "-cache"  # JAX names an entry PROGRAM-HASH-cache.
_UNREADABLE = r"Error reading persistent compilation cache entry for '(?P<program>[^']*)'"


def use_cache() -> None:
    """Through the environment, so that workers and Slurm jobs share the cache too."""
    if _FOLDER not in os.environ:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxtp")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return
        os.environ[_FOLDER] = str(folder)
        _trim(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # Processes that share XLA's folder of GPU autotuning lose each other's temporary files, and
    # fail. A cached program is tuned already.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
    replace_damaged_entries()


def _trim(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to the bound.

    JAX's own bound reads the whole folder, under a lock, for each program that it adds. With
    5,000 entries that takes a third of a second each time.
    """
    entries = {}
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):  # Another command may be trimming too.
            entries[path] = path.stat()
    total = 0
    for path in sorted(entries, key=lambda path: entries[path].st_atime, reverse=True):
        total += entries[path].st_size
        if total > MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def _delete_damaged(program: str) -> None:
    """JAX names the program, and not the entry. If it writes no zlib, all of that name go."""
    for path in Path(os.environ[_FOLDER]).glob(f"{glob.escape(program)}-*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            try:
                zlib.decompress(path.read_bytes())
            except zlib.error:
                path.unlink()


def replace_damaged_entries() -> None:
    """JAX warns of an entry that it cannot read and compiles anew, but writes over no file."""
    if not os.environ.get(_FOLDER):
        return
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *where: Any, **named: Any) -> None:
        if unreadable := re.match(_UNREADABLE, str(message)):
            _delete_damaged(unreadable["program"])
        else:
            show(message, *where, **named)

    warnings.showwarning = delete_or_show
    warnings.filterwarnings("always", _UNREADABLE)
    # An entry that cannot be written only costs a compilation.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache entry")
