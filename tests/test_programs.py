"""How many programs a first answer compiles. Each takes from 0.02 to 2 seconds."""

import re
import sys
from pathlib import Path

import pytest

from tests.commands import run
from tests.examples import blocks

EXAMPLE = blocks([Path(__file__).parents[1] / "README.md"], "python")[0]
COUNTING = """
import jax
programs = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: programs.append(event) if "jaxpr_to_mlir" in event else None
)
def count():
    print("programs:", len(programs))
"""
OTHER_WIDTHS = """
count()
for width in (2, 16, 100, 1024):
    jaxtp.distance_to_limit(key, model, x, y, x_test, width=width)
count()
"""
SWEEP = """
import atexit, jaxtp.cli
atexit.register(count)
jaxtp.cli.main()
"""


def counts(code, *arguments):
    """In a process of its own, where nothing is compiled yet."""
    output = run(*arguments, command=[sys.executable, "-c", COUNTING + code]).stdout
    return [int(count) for count in re.findall(r"programs: (\d+)", output)]


def test_the_readmes_example_and_then_other_widths():
    example, with_other_widths = counts(EXAMPLE + OTHER_WIDTHS)
    assert 0 < example <= 16
    assert with_other_widths == example


@pytest.mark.slow
def test_the_default_sweep(tmp_path):
    (count,) = counts(SWEEP, "sweep", "--out", tmp_path)
    assert 0 < count <= 23
