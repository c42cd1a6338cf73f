"""A command replaces its own earlier output, and no other file unless it is asked to."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import jaxtp
from jaxtp.cli.commands import app
from jaxtp.plot.canvas import save_figure
from tests.references import DATA

PREDICT = "predict model.npz data.csv --out"
FIT = "fit data.csv --target y --out"
SUMMARY = pd.DataFrame({"x1": [1, 2], "mean": [1 / 3, 2 / 7], "std": [1 / 7, 1 / 9]})
FOREIGN = {
    "a table": b"a,b\n1,2\n",
    "the same names": b"x1,mean,std,lower,upper\n1,2.0,0.6,1.0,3.0\n",
    "other intervals": SUMMARY.eval("lower = mean - 1.96 * std\nupper = mean + 1.96 * std")
    .to_csv(index=False)
    .encode(),
    "a model": (DATA / "model-v1.npz").read_bytes(),
    "bytes": bytes(range(256)),
}


class WorkBeganError(Exception):
    pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    def begin(*arguments, **keywords):
        raise WorkBeganError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxtp.io.tables.read_dataset", begin)
    monkeypatch.setattr("jaxtp.sweeps.paper.paper_figures", begin)
    Path("model.npz").write_bytes((DATA / "model-v1.npz").read_bytes())
    Path("data.csv").write_text("x1,x2,x3,y\n0,0.5,1,2\n0.25,0,-1,3\n")


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def assert_kept(line, name, message="--overwrite"):
    before = Path(name).read_bytes()
    with pytest.raises(jaxtp.JaxtpError, match=message):
        run(line)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("kind", FOREIGN)
def test_predict_keeps_a_file_that_is_not_its_own(kind):
    Path("old.csv").write_bytes(FOREIGN[kind])
    assert_kept(f"{PREDICT} old.csv", "old.csv")
    run(f"{PREDICT} old.csv --overwrite")
    assert len(pd.read_csv("old.csv").upper) == 2


def test_predict_replaces_its_own_output_until_that_is_added_to():
    Path("out.csv").touch()
    for level in (0.5, 0.95, 0.9):
        result = run(f"{PREDICT} out.csv --level {level}")
    assert "Model: jaxtp.Model(" in result.stderr
    assert Path("out.csv").read_text() == run("predict model.npz data.csv").stdout
    pd.read_csv("out.csv").assign(note="checked").to_csv("out.csv", index=False)
    assert_kept(f"{PREDICT} out.csv", "out.csv")
    noted = pd.read_csv("out.csv")
    noted[["note", *noted.columns[:-1]]].to_csv("out.csv", index=False)
    assert_kept(f"{PREDICT} out.csv", "out.csv")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_by_any_name(link):
    link("data.csv", "alias.csv")  # A hard link is what Data.csv is, where names ignore case.
    for asked in ("", "--overwrite"):
        assert_kept(f"{PREDICT} alias.csv {asked}", "alias.csv", "another file of this command")


def test_two_outputs_do_not_share_a_file():
    with pytest.raises(jaxtp.JaxtpError, match="another file of this command"):
        run(f"{FIT} Fit.png --plot fit.png")


def test_fit_keeps_files_that_are_not_its_own():
    np.savez("arrays.npz", x=np.ones(3))
    Figure().savefig("mine.png")
    for line, name in [(FIT, "arrays.npz"), (f"{FIT} new.npz --plot", "mine.png")]:
        assert_kept(f"{line} {name}", name)
        with pytest.raises(WorkBeganError):
            run(f"{line} {name} --overwrite")


@pytest.mark.parametrize("plot", ["fit.png", "fit.pdf", "fit.svg"])
def test_fit_replaces_its_own_output(plot):
    save_figure(Figure(), Path(plot))
    with pytest.raises(WorkBeganError):
        run(f"{FIT} model.npz --plot {plot}")
