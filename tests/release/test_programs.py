"""Programs written against release 444a63f keep working. Its examples are frozen in tests/data."""

import pytest

from tests.examples import FROZEN, blocks, commands_in, run_commands, run_page

PAGES = sorted(FROZEN.glob("*.md"))
SOURCES = {page.name: blocks([page], "python") for page in PAGES}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", [page for page, examples in SOURCES.items() if examples])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(SOURCES, page)


@pytest.mark.slow
def test_command_examples(tmp_path):
    commands = commands_in(PAGES)
    assert len(commands) > 5
    run_commands(commands, PAGES, tmp_path)
    assert (tmp_path / "predictions.csv").exists()
    made = {path.name for path in tmp_path.glob("figures/*") if path.stat().st_size > 10_000}
    assert made == {f"figure{number}.{suffix}" for number in (2, 3, 4) for suffix in ("png", "pdf")}
