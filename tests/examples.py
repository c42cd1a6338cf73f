"""Running the examples of a manual: today's, or the frozen ones of a release."""

import contextlib
import io
import re
import shlex
import shutil
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtp.distance.gap import Gap
from jaxtp.expansion.results import Shifts
from jaxtp.finite.posterior import Draws
from jaxtp.limit.process import Process
from jaxtp.sweeps.study import Study
from tests.commands import run
from tests.references import DATA, POSTERIORS

FROZEN = DATA / "examples-444a63f"
QUICK_PAGES = ("README.md", "model.md")
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")


def case(page):
    return pytest.param(page, marks=[] if page in QUICK_PAGES else [pytest.mark.slow])


def blocks(paths, language):
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    return [textwrap.dedent(code) for code in found]


def shown_outputs(page, language):
    """What the page says that each example prints, by the example."""
    pattern = rf"```{language}\n((?:(?!```).)*)```\n\n```text\n(.*?)```"
    return dict(re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL))


def assert_reads_as(printed, shown):
    """The words are the same, and the numbers near. Some are errors, rounded to two digits."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
    found, expected = (list(map(float, NUMBER.findall(text))) for text in (printed, shown))
    np.testing.assert_allclose(found, expected, rtol=0.11, err_msg=printed)


def is_sound(result):
    """Whether a result passed its own checks. Anything that has none passes."""
    if isinstance(result, Process):
        return bool(result.ok)
    if isinstance(result, Draws):
        return result.diagnostics.ok
    if isinstance(result, Gap | Shifts):
        return result.resolved
    if isinstance(result, Study):
        return result.table.resolved.all() and not result.failures
    return True


def run_examples(examples, names):
    """Run examples in turn under JAX's defaults, and check every result that they name.

    Returns what each printed, by the example.
    """
    printed = {}
    with jax.enable_x64(False):
        for code in examples:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(code, names)
            printed[code] = output.getvalue()
            unsound = [name for name, value in names.items() if not is_sound(value)]
            assert not unsound, f"{unsound} failed their checks in:\n{code}"
    return printed


def run_page(sources, page):
    """Run a page. All but the README continue from the first example of the index."""
    names = {} if page == "README.md" else {"np": np, "jnp": jnp}
    start = [] if page in ("README.md", "index.md") else sources["index.md"][:1]
    printed = run_examples(start + sources[page], names)
    expected = POSTERIORS["sine"]["limit"]["log_evidence"]
    np.testing.assert_allclose(names["limit"].log_evidence, expected, rtol=1e-4)
    return printed


def commands_in(pages):
    lines = [line for code in blocks(pages, "sh") for line in code.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxtp ")]


def run_commands(commands, pages, folder):
    """Run these commands on a small table, with the first settings file of these pages."""
    for name in ("table.csv", "new.csv"):
        shutil.copy(DATA / "surface.csv", folder / name)
    (folder / "experiment.toml").write_text(blocks(pages, "toml")[0])
    # Whole sweeps take minutes, so they are checked and planned; other tests run sweeps.
    shorter = {"sweep": ["--dry-run"], "figures": ["--widths", "64"]}
    for command in commands:
        run(*command, *shorter.get(command[0], []), cwd=folder)
