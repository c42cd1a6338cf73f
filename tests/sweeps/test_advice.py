"""A command's advice on width is for the whole table, and is the same from both commands."""

import functools
import math
import re
import shutil
from concurrent.futures import Future

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtp
from jaxtp.model.description import describe_model
from tests.commands import run_here
from tests.references import DATA, problem

TABLE = "--data", "t.csv", "--target", "y", "--depth", 1
TOLERANCE = "--tolerance", 1e-4
ADVICE = r"Joint W₁ within .* upper bound|Marginals within"
SWEEP = "sweep", "--widths", 2, "--out", "out"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, unsampled, no_report):
    """Runs a command in a folder with a table of 88 rows."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=88)
    pd.DataFrame({"x": x, "y": np.sin(2 * x)}).round(4).to_csv("t.csv", index=False)
    monkeypatch.setattr("jaxtp.sweeps.report.files.save_figure", lambda *arguments: None)
    return functools.partial(run_here, capsys)


def advice(output):
    return [line for line in output.out.splitlines() if re.match(ADVICE, line)]


def marginal_width(output):
    return int(re.search(r"width ([\d,]+)", advice(output)[-1])[1].replace(",", ""))


@pytest.mark.slow
def test_a_sweep_advises_on_the_whole_table_as_expand_does(command):
    swept, expanded = (command(*each, *TABLE, *TOLERANCE) for each in (SWEEP, ["expand"]))
    assert advice(swept) == advice(expanded) and len(advice(swept)) == 2
    assert "For the whole table, with 80 training rows" in swept.out
    assert "on the 40 sampled rows" in swept.out
    assert advice(command("report", "out", *TOLERANCE)) == advice(swept)
    assert jaxtp.load("out").width_for(1e-4).width == marginal_width(swept)

    fewer = "--rows", 40
    part, expanded = (command(*each, *TABLE, *TOLERANCE, *fewer) for each in (SWEEP, ["expand"]))
    assert advice(part) == advice(expanded) != advice(swept)
    assert "For 40 of the table's 80 training rows, and not" in part.out

    # A row that is neither sampled nor held out leaves the folder as it is, but not the advice.
    unscored = "sweep", "--widths", 2, "--held-out", 0, "--out", "other", *TABLE, *TOLERANCE
    assert advice(command(*unscored)) == advice(swept)
    table = pd.read_csv("t.csv")
    table.loc[np.random.default_rng(0).permutation(88)[-1], "y"] = 3.0
    table.to_csv("t.csv", index=False)
    assert advice(command(*unscored)) == advice(command("expand", *TABLE, *TOLERANCE))
    assert jaxtp.load("other").width_for(1e-4).width != marginal_width(swept)


def test_a_table_past_the_term_gets_no_advice_in_its_name(command, monkeypatch):
    assert not advice(command(*SWEEP, *TABLE, "--no-expansion"))
    monkeypatch.setenv("JAXTP_MEMORY_GB", "0.000984")  # It holds 40 training rows and 8 others.
    swept = command(*SWEEP, *TABLE)
    assert not advice(swept) and "does not fit in memory with 80 training rows" in swept.out
    with pytest.raises(jaxtp.JaxtpError, match="expand --rows 40"):
        jaxtp.load("out").width_for(0.01)
    assert "40 of the table's 80 training rows, and not" in command("expand", *TABLE).out


def test_a_failed_check_withholds_the_advice(command):
    swept = command("sweep", "--widths", 100_000, "--out", "out", *TABLE)  # No true distance.
    assert "Sampling disagrees" in swept.out and not advice(swept)


def test_expand_takes_all_the_rows_where_the_memory_is_unknown(command, monkeypatch):
    monkeypatch.setattr("jaxtp._core.memory._machine_bytes", lambda: math.inf)
    assert "80 training rows" in command("expand", *TABLE).err


class Elsewhere:
    """An executor that knows whether it is at work."""

    at_work = False

    def submit(self, fn, *arguments):
        future, self.at_work = Future(), True
        future.set_result(fn(*arguments))
        self.at_work = False
        return future


def test_the_term_runs_where_the_cells_do(tmp_path, monkeypatch, unsampled, no_report):
    from jaxtp.expansion import driver

    executor, places, draw = Elsewhere(), set(), driver._Run.draw
    monkeypatch.setattr(
        driver._Run, "draw", lambda *given: places.add(executor.at_work) or draw(*given)
    )
    key, sine = jax.random.key(3), problem("sine")
    study = jaxtp.sweep(key, *sine, widths=[2], executor=executor, out=tmp_path)
    assert places == {True}
    constant = study.predicted["default"].constants["marginal"]
    assert constant == jaxtp.expand(key, *sine, keep_kernels=False).marginal


def printed_models(output):
    expressions = re.findall(r"^Model[\w ]*: (.*)", output.out, re.MULTILINE)
    return [describe_model(eval(each, {"jaxtp": jaxtp})) for each in expressions]


@pytest.mark.slow
def test_each_command_prints_its_model_as_python(command, monkeypatch):
    prior = jaxtp.InverseGamma(3.0, 2.0, 0.1)
    model = describe_model(jaxtp.Model(jaxtp.MLP(1, "erf", 5.0, 1 / 3), prior))
    for arguments in (SWEEP, [*SWEEP, "--dry-run"], ["expand"]):
        assert printed_models(command(*arguments, *TABLE, "--bias-var", 1 / 3)) == [model]
    assert printed_models(command("report", "out")) == [model]

    shutil.copytree(DATA / "sweep-v1-grid" / "sweep-d9bccad8", "grid")
    assert len({str(each) for each in printed_models(command("report", "grid"))}) == 4

    monkeypatch.setattr("jaxtp.sweeps.paper.paper_figures", lambda *arguments: [])
    assert printed_models(command("figures")) == [
        describe_model(jaxtp.Model(jaxtp.MLP(2, "erf", 5.0, 5.0), prior)),
        describe_model(jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 2.0), jaxtp.Fixed(2.0, 0.1))),
    ]
