"""Jobs past the limits, and places that cannot take every byte."""

import errno
import shutil

import numpy as np
import pytest

import jaxtp
from jaxtp.cli.report import report
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of
from tests.commands import python, run, run_here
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


HUGE, VAST = "9" * 23, "9" * 5000


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (f"expand --widths {HUGE}", "", "past the limit of 1,000,000,000,000,000"),
        ("expand", f"widths = [[4, {HUGE}]]", "past the limit"),
        (f"sweep --widths {HUGE * 20}", "", "past the limit"),
        (f"sweep --seed {HUGE * 20}", "", "seeds is 9.* past the limit"),
        (f"sweep --num-chains {VAST}", "", "--num-chains must be"),
        (f"sweep --shard 0/{VAST}", "", "--shard must be"),
        ("expand --b 1e308", "", r"b is 1e\+308, but its size"),
        ("sweep", "[grid]\nnoise_ratio = [0.1, 1e-300]", "noise_ratio is 1e-300"),
        ("expand --rtol 1e-200", "", "rtol is 1e-200"),
        ("expand --activation leaky_relu(1e308)", "", "slope of leaky_relu is"),
        ("expand --dtype (2,-1)f4", "", "Unknown dtype"),
        ("expand", f"[model]\na = {VAST}", "not valid TOML"),
        ("sweep --executor slurm", f"[slurm]\ntime = {HUGE * 20}", "time is 9.* past the limit"),
    ],
    ids=range(13),
)
def test_an_absurd_value_gets_one_message(
    tmp_path, monkeypatch, capsys, arguments, settings, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.toml").write_text(settings)
    with pytest.raises(jaxtp.JaxtpError, match=message):
        run_here(capsys, *arguments.split(), "s.toml")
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
    assert "No slope" in output and "64" in output and "not rebuilt" in notes
