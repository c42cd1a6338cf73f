"""Locks that do not reach across machines, locked files, missing GPUs, and the time left."""

import contextlib
import errno
import functools
import json
import re
import time
from pathlib import Path

import jax
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxtp
from jaxtp.sweeps import runner
from jaxtp.sweeps.store.folder import Folder
from tests.commands import run
from tests.references import problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = SINE = problem("sine")
sweep = functools.partial(jaxtp.sweep, jax.random.key(0), widths=[64], expansion=False)


@pytest.fixture
def meanwhile(monkeypatch, unsampled, no_report):
    """Has another machine act while this one computes. Neither sees the other's locks."""
    monkeypatch.setattr(Folder, "lock", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(
        Folder, "running", lambda *given: contextlib.nullcontext(Folder.claim(*given))
    )
    compute, acts = runner.compute, []

    def interrupted(*arguments, **keywords):
        while acts:
            acts.pop()()
        return compute(*arguments, **keywords)

    monkeypatch.setattr(runner, "compute", interrupted)
    return acts.append


def test_a_cell_that_two_machines_take_counts_once_and_the_better_stays(tmp_path, meanwhile):
    meanwhile(lambda: sweep(*SINE, out=tmp_path, num_samples=9000))
    assert sweep(*SINE, out=tmp_path).table.num_samples.tolist() == [9000]


def test_a_result_never_passes_for_that_of_a_sweep_which_took_the_folder(tmp_path, meanwhile):
    meanwhile(lambda: sweep(MODEL, X, -Y, X_TEST, widths=[8], out=tmp_path))
    with contextlib.suppress(jaxtp.JaxtpError):
        sweep(*SINE, out=tmp_path)
    assert jaxtp.load(tmp_path).table.width.tolist() == [8]


def test_settings_that_another_machine_wrote_over_are_added_again(tmp_path, meanwhile):
    def crossing_claim():
        settings = json.loads((tmp_path / "settings.json").read_text())
        del settings["models"]["second"]
        (tmp_path / "settings.json").write_text(json.dumps(settings))

    meanwhile(crossing_claim)
    study = sweep({"first": MODEL, "second": MODEL}, X, Y, X_TEST, out=tmp_path)
    assert study.table.setting.tolist() == ["first", "second"] and not study.failures


def test_a_file_in_the_writing_may_be_cleared_away_by_another_machine(
    tmp_path, monkeypatch, meanwhile
):
    replace, others = Path.replace, [lambda: sweep(*SINE, out=tmp_path)]

    def slow_replace(path, target):
        if path.parent.name == "cells" and others:
            others.pop()()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", slow_replace)
    assert len(sweep(*SINE, out=tmp_path).table) == 1 and not others


@pytest.mark.parametrize("code", [errno.EACCES, errno.EBUSY])
def test_files_that_are_open_elsewhere_do_not_stop_a_sweep(
    tmp_path, monkeypatch, capsys, unsampled, code
):
    monkeypatch.setattr("jaxtp.sweeps.report.files._figures", lambda study: [("plot", Figure())])
    sweep(*SINE, out=tmp_path)
    replace, locked = Path.replace, {"results.csv", "settings.json", "plot.pdf"}

    def as_on_windows(path, target):
        if target.name in locked:
            raise OSError(code, "It is being used by another process")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    (tmp_path / "summary.json").unlink()
    assert len(sweep(*SINE, widths=[64, 128], out=tmp_path).table) == 2
    assert re.findall(r"(\w+\.\w+) is out of date", capsys.readouterr().err) == [
        "results.csv",
        "plot.pdf",
    ]
    assert len(pd.read_csv(tmp_path / "results.csv")) == 1 and (tmp_path / "summary.json").exists()


@pytest.mark.slow
def test_workers_without_their_gpu_are_refused_once(tmp_path):
    arguments = "sweep", "--device", "gpu", "--workers", 2, "--widths", "4,8"
    error = run(*arguments, cwd=tmp_path, status=1, JAX_PLATFORMS="cpu").stderr
    assert "gpu" in error.splitlines()[-1] and "cells failed" not in error
    assert error.count("Error") == 1 and not list(tmp_path.iterdir())


def test_the_time_left_is_within_a_factor_of_three_or_not_given(monkeypatch, capsys, unsampled):
    clock, compute, said = [0.0], runner.compute, []
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr("jaxtp._core.progress._LOG_SECONDS", 0)

    def timed(task, report, *arguments, **keywords):
        for step in range(10):  # The first cell compiles all the way through.
            clock[0] += 0.5 if unsampled else 6
            report(step / 10, "drawing")
            if left := re.search(r"about (\d+) (s|min)", capsys.readouterr().err):
                said.append((clock[0], int(left[1]) * (60 if left[2] == "min" else 1)))
        return compute(task, report, *arguments, **keywords)

    monkeypatch.setattr(runner, "compute", timed)
    sweep(*SINE, seeds=range(13))
    ratios = [left / (clock[0] - now) for now, left in said if now < clock[0] - 1]
    assert ratios and min(ratios) > 1 / 3 and max(ratios) < 3
