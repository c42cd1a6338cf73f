"""Jobs past the limits, and places that cannot take every byte."""

import errno
import shutil

import numpy as np
import pytest

import jaxtp
from jaxtp.cli.report import report
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of
from tests.commands import python, run
from tests.references import DATA

GRID = "[grid]\n" + "".join(f"{name} = {list(range(1, 101))}\n" for name in ("a", "b", "depth"))


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ("sweep --depth 100000", "", "depth is 100,000, past the limit of 10,000"),
        ("expand", "[grid]\ndepth = [2, 100000]", "depth is 100,000"),
        ("sweep --num-samples 1000000000000 --out X", "", "past the limit of 100,000,000"),
        ("sweep --num-chains 1000000", "", "num_chains is 1,000,000"),
        ("sweep", GRID, "1,000,000 settings"),
        ("sweep", f"seeds = {list(range(20_000))}", "seeds is 20,000"),
        ("sweep", f"seeds = {list(range(10**6))}", "may have 10,000 seeds"),
    ],
    ids=["depth", "grid of depths", "draws", "chains", "cells", "seeds", "a million seeds"],
)
def test_a_job_past_a_limit_is_refused_before_jax_loads(tmp_path, arguments, settings, message):
    (tmp_path / "s.toml").write_text(settings)
    script = f"""
import sys, jaxtp.cli
sys.argv = ["jaxtp", *{arguments.split()}, "s.toml"]
sys.modules["jax"] = None
try:
    jaxtp.cli.main()
except SystemExit as refusal:
    print(refusal)
"""
    assert message in python(script, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


def test_predictions_are_utf8_whatever_the_locale(tmp_path):
    x, y = np.linspace(0, 1, 5)[:, None], np.arange(5.0)
    model = jaxtp.Model(jaxtp.MLP(), jaxtp.InverseGamma(3.0, 2.0, 0.1))
    fitted = Regressor(model, x, y, scaling_of(x), scaling_of(y), True, ("σ",), "y")
    jaxtp.save(tmp_path / "model", fitted)
    (tmp_path / "new.csv").write_text("σ\n0.5\n", encoding="utf-8")
    output = run("predict", "model", "new.csv", cwd=tmp_path, PYTHONIOENCODING="cp1252").stdout
    assert output.startswith("σ,mean,std")


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_read_only_folder_is_reported(tmp_path, monkeypatch, capsys, code):
    def refuse(*arguments, **keywords):  # Permissions would not stop root.
        raise OSError(code, "Read-only")

    folder = shutil.copytree(DATA / "sweep-v1", tmp_path / "sweep")
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    report(folder)
    output, notes = capsys.readouterr()
    assert "marginal: no slope" in output and "64" in output and "not rebuilt" in notes
