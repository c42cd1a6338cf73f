"""The commands' cache of compiled programs."""

import os
import sys

import pytest

from tests.commands import run

# Two programs of one name, and so two entries. It prints how many came from the cache.
COMMAND = """
import jaxtp.cli.commands
def command():
    import jax, numpy
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    for size in (1, 2):
        jax.jit(lambda x: x + 1)(numpy.zeros(size))
    print(events.count("/jax/compilation_cache/cache_hits"))
jaxtp.cli.commands.app = command
jaxtp.cli.commands.run()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    (tmp_path / "jaxtp").mkdir()
    return tmp_path / "jaxtp"


def count_hits():
    result = run(COMMAND, command=[sys.executable, "-c"])
    assert "compilation cache" not in result.stderr
    return int(result.stdout)


def test_an_entry_that_is_cut_short_is_replaced(cache):
    assert count_hits() == 0
    entry = min(cache.glob("*-cache"))
    entry.write_bytes(entry.read_bytes()[:100])
    count_hits()
    assert count_hits() == 2


def test_the_entries_used_longest_ago_go_when_the_cache_is_past_its_bound(cache):
    names = ["oldest-cache", "old-cache", "new-cache", "newest-cache"]
    for moment, name in enumerate(["notes.txt", *names]):
        (cache / name).touch()
        os.truncate(cache / name, 200 * 10**6)  # A sparse file, which takes no room.
        os.utime(cache / name, (moment, 0))
    run("--version")
    assert {path.name for path in cache.iterdir()} == {"notes.txt", "new-cache", "newest-cache"}
