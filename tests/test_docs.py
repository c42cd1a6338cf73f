"""Every example in the README, the manual and the docstrings runs, under JAX's defaults."""

import re
import shlex
import shutil
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.commands import ROOT, run
from tests.references import DATA

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(paths, language):
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    return [
        textwrap.dedent(code) for code in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


SOURCES = {page.name: blocks([page], "python") for page in PAGES}
SOURCES["docstrings"] = blocks(sorted(ROOT.glob("jaxtp/**/*.py")), "python")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", [name for name, examples in SOURCES.items() if examples])
def test_python_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = name in ("README.md", "index.md")
    names = {} if name == "README.md" else {"np": np, "jnp": jnp}
    with jax.enable_x64(False):
        for code in SOURCES["index.md"][: not first] + SOURCES[name]:
            exec(code, names)
    assert names["limit"].ok


@pytest.mark.slow
def test_command_examples(tmp_path):
    for name in ("table.csv", "new.csv"):
        shutil.copy(DATA / "surface.csv", tmp_path / name)
    (tmp_path / "experiment.toml").write_text(blocks(PAGES, "toml")[0])
    lines = [line for code in blocks(PAGES, "sh") for line in code.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxtp ")]
    assert len(commands) > 5
    for command in commands:
        # Whole sweeps take minutes, so they are checked and planned; other tests run sweeps.
        shorter = {"sweep": ["--dry-run"], "figures": ["--widths", "64"]}
        run(*command, *shorter.get(command[0], []), cwd=tmp_path)
    assert (tmp_path / "predictions.csv").exists()
    made = {path.name for path in (tmp_path / "figures").iterdir() if path.stat().st_size > 10_000}
    assert made == {f"figure{number}.{suffix}" for number in (2, 3, 4) for suffix in ("png", "pdf")}
