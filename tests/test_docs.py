"""Every example in the README, the manual and the docstrings runs, and its results are sound.

A page whose examples are still the release's is run once, in tests/release.
"""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.settings import read_settings
from tests.commands import ROOT, run
from tests.examples import (
    FROZEN,
    assert_reads_as,
    blocks,
    case,
    commands_in,
    run_commands,
    run_examples,
    run_page,
    shown_outputs,
)
from tests.references import DATA

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BY_NAME = {page.name: page for page in PAGES}
# These list names or figures. What their commands give is in their tables.
REFERENCE_PAGES = {"api.md", "benchmarks.md", "contributing.md", "paper.md", "rates.md"}
STUDY = ROOT / "docs" / "paper.md"
SOURCES = {page.name: blocks([page], "python") for page in PAGES}
SOURCES["docstrings.md"] = blocks(sorted(ROOT.glob("jaxtp/**/*.py")), "python")
CHANGED = [
    page for page, examples in SOURCES.items() if examples != blocks(FROZEN.glob(page), "python")
]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", [case(page) for page in CHANGED if SOURCES[page]])
def test_python_examples(page, tmp_path, monkeypatch, registries):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DATA / "sweep-v1-axes" / "results", "concrete")  # Stands in for the study.
    printed = run_page(SOURCES, page)
    if page in BY_NAME:
        for code, shown in shown_outputs(BY_NAME[page], "python").items():
            assert_reads_as(printed[code], shown)


@pytest.mark.parametrize("printed", ["W₁: 0.5 ± 0.01", "W₂: 0.4 ± 0.01", "W₁: 0.4"])
def test_an_outdated_output_fails(printed):
    assert_reads_as("W₁: 0.41 ± 0.01", "W₁: 0.4 ± 0.01")
    with pytest.raises(AssertionError):
        assert_reads_as(printed, "W₁: 0.4 ± 0.01")


@pytest.mark.parametrize("page", sorted(BY_NAME.keys() - REFERENCE_PAGES))
def test_a_page_starts_with_its_purpose_and_an_example_with_its_output(page):
    opening = BY_NAME[page].read_text(encoding="utf-8").split("\n## ")[0]
    assert re.match(r"# .+\n\n[^`#|]|# .+\n\n`\w", opening)
    assert re.search(r"```(python|sh|console)\n.*```text\n", opening, re.DOTALL)


def test_the_example_of_a_table(tmp_path):
    page = BY_NAME["tables.md"]
    (tmp_path / "mixes.csv").write_text(blocks([page], "csv")[0])
    ((command, shown),) = shown_outputs(page, "console").items()
    assert run(*command.split()[1:], cwd=tmp_path, status=1).stderr == shown


@pytest.fixture(scope="module")
def sound_names():
    names = {}
    run_examples(SOURCES["index.md"][:1], names)
    return names


@pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
@pytest.mark.parametrize(
    "mistake",
    [
        "bad = jax.jit(jaxtp.condition)(jaxtp.Model(net, jaxtp.Fixed(1, 0)), 0 * x, y)",
        "bad = jaxtp.sample_posterior(key, model, x, y, x_test, width=128, budget=1e-5)",
        "bad = jaxtp.distance_to_limit(key, model, x, y, x_test, width=128, num_samples=16)",
    ],
)
def test_an_example_with_an_unsound_result_fails(mistake, sound_names):
    with pytest.raises(AssertionError, match=r"\['bad'\] failed their checks"):
        run_examples([mistake], dict(sound_names))


@pytest.mark.slow
def test_command_examples(tmp_path):
    pages = [page for page in PAGES if page != STUDY]
    released = commands_in(sorted(FROZEN.glob("*.md")))
    commands = commands_in(pages)
    assert len(commands) > 5
    # tests/release runs the others, but not with today's settings file.
    new = [each for each in commands if each not in released or "experiment.toml" in each]
    assert new
    run_commands(dict.fromkeys(map(tuple, new)), [BY_NAME["sweeps.md"]], tmp_path)


def test_the_study_of_concrete_is_planned(tmp_path):
    (settings,), (command,) = blocks([STUDY], "toml"), commands_in([STUDY])
    (tmp_path / command[-1]).write_text(settings)
    table = np.random.default_rng(0).normal(size=(1030, 2))
    pd.DataFrame(table, columns=["age", "strength"]).to_csv(tmp_path / "concrete.csv", index=False)
    data = build_experiment(read_settings(tmp_path / command[-1])).data
    assert [(len(split.x), len(split.held_out[0])) for split in data.values()] == 2 * [
        (50, 500),
        (100, 500),
        (200, 500),
    ]
