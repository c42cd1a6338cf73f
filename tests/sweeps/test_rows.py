"""Which rows are held out, and which features count."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtp
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of
from jaxtp.sweeps.report.files import write_report
from jaxtp.sweeps.store.folder import Folder
from tests.commands import run_here

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(60, 3)), columns=["a", "b", "y"])
ORDER = np.random.default_rng(0).permutation(60)  # 8 test rows, and then the training rows.
MODEL = jaxtp.Model(jaxtp.MLP(1), jaxtp.InverseGamma(3.0, 2.0, 0.1))


@pytest.fixture
def sweep(tmp_path, monkeypatch, capsys, unsampled, no_report):
    """Runs a sweep of one cell on a table, and gives that cell's task."""
    monkeypatch.chdir(tmp_path)

    def run(table, *flags):
        data = []
        if table is not None:
            table.to_csv("t.csv", index=False)
            data = ["--data", "t.csv", "--target", "y"]
        unsampled.clear()
        run.output = run_here(capsys, "sweep", "--widths", 2, "--no-expansion", *data, *flags)
        return unsampled[-1] if unsampled else None

    return run


def save_fit(table):
    features = tuple(name for name in table if name != "y")
    x, y = table[list(features)].to_numpy(), table.y.to_numpy()
    fitted = Regressor(MODEL, x, y, scaling_of(x), scaling_of(y), True, features, "y")
    jaxtp.save("m.npz", fitted)
    return fitted


def test_rows_of_the_fit_are_never_held_out(sweep):
    fitted, flags = save_fit(TABLE[:45]), ("--model", "m.npz", "--rows", 10)
    assert sweep(None, *flags).held_out is None
    assert "nll" not in sweep.output.out and "There are no scores" in sweep.output.err
    assert sweep(TABLE[:45][::-1][["y", "b", "a"]].round(4), *flags).held_out is None

    new = sorted(set(ORDER[18:]) - set(range(45)))
    held = fitted.y_scaling.undo(sweep(TABLE, *flags).held_out.y[:, 0])
    np.testing.assert_allclose(sorted(held), sorted(TABLE.y[new]))
    assert len(sweep(TABLE, *flags, "--held-out", 5, "--out", "five").held_out.y) == 5


def test_copies_of_training_rows_are_never_held_out(sweep):
    table = TABLE.copy()
    table.iloc[ORDER[-7:]] = table.iloc[ORDER[8:15]].to_numpy()
    task = sweep(table, "--rows", 10)
    assert (
        len(task.held_out.y) == 60 - 18 - 7 and not np.isin(task.held_out.y, task.problem.y).any()
    )
    assert sweep(table, "--rows", 10) is None  # It resumes.


def test_python_leaves_out_copies_of_training_rows(unsampled):
    x, y = TABLE[["a", "b"]].to_numpy(), TABLE.y.to_numpy()
    sweep = functools.partial(
        jaxtp.sweep, jax.random.key(0), MODEL, x[:10], y[:10], x[-2:], expansion=False
    )
    assert sweep(widths=[2], held_out=(x[:25], y[:25])).table.nll[0] == 15
    assert "nll" not in sweep(widths=[2], held_out=(x[:10], y[:10])).table


def test_rows_that_agree_by_chance_are_held_out(sweep):
    levels = pd.DataFrame(np.random.default_rng(1).integers(3, size=(200, 2)), columns=["a", "y"])
    assert len(sweep(levels).held_out.y) == 200 - 48
    save_fit(levels[:12])  # Those that differ from every row of a fit are no fair sample.
    assert sweep(levels, "--model", "m.npz").held_out is None


def test_columns_match_by_name(sweep, unsampled):
    table = TABLE.assign(z=TABLE.y**2)
    x, y = table[["a", "b"]], table[["y", "z"]]
    run = functools.partial(
        jaxtp.sweep, jax.random.key(0), MODEL, x[:10], y[:10], widths=[2], expansion=False
    )
    run(x[10:12][["b", "a"]], held_out=(x[20:][["b", "a"]], y[20:][["z", "y"]]))
    np.testing.assert_equal(tuple(unsampled[-1].held_out), (x[20:].to_numpy(), y[20:].to_numpy()))
    np.testing.assert_equal(unsampled[-1].problem.x_test, x[10:12].to_numpy())
    with pytest.raises(jaxtp.JaxtpError, match=r"In held_out, x lacks the columns \['b'\]"):
        run(x[10:12], held_out=(x[20:].rename(columns={"b": "c"}), y[20:]))

    save_fit(TABLE[:30])
    tables = TABLE, TABLE[["y", "b", "a"]]
    tasks = [sweep(each, "--model", "m.npz", "--out", each.columns[0]) for each in tables]
    np.testing.assert_equal(*map(arrays_of, tasks))


def test_a_folder_that_scored_seen_rows_resumes_without_those_scores(sweep, monkeypatch):
    save_fit(TABLE)
    flags = "--model", "m.npz", "--rows", 10, "--out", "out"
    with monkeypatch.context() as earlier:
        earlier.setattr(
            "jaxtp.sweeps.plan.splits.fitted_on", lambda _, rows: np.zeros(len(rows[0]), bool)
        )
        sweep(None, *flags)
    assert "nll" in jaxtp.load("out").table
    assert sweep(None, *flags) is None
    assert len(jaxtp.load("out").table) == 1 and "nll" not in jaxtp.load("out").table
    Path("out/scores.png").touch()
    monkeypatch.setattr("jaxtp.sweeps.report.files._figures", lambda study: [])
    write_report(Folder(Path("out")))
    assert not Path("out/scores.png").exists()

    table, flags = pd.concat([TABLE, TABLE]), ("--rows", 10, "--out", "copies")
    with monkeypatch.context() as earlier:
        earlier.setattr(
            "jaxtp.sweeps.plan.rows.copies_of", lambda _, rows: np.zeros(len(rows[0]), bool)
        )
        assert len(sweep(table, *flags).held_out.y) == 102
    count = len(sweep(table, *flags).held_out.y)  # The cell is scored again.
    assert count < 102 and jaxtp.load("copies").table.nll.tolist() == [count]
    assert sweep(table, *flags) is None


def with_pressure(unit):
    pressure = np.full(60, 101_300.0)
    pressure[ORDER[8:18]] = 101_325.0
    return TABLE.assign(pressure=pressure / unit)


def arrays_of(task):
    problem = task.problem
    return problem.x, problem.x_test, task.held_out.x, problem.model.net.input_scale


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_feature_that_is_constant_in_training_has_no_effect(sweep, unit):
    for index, (two, three) in enumerate([("1", "1"), ("2,3", "2,3,4")]):
        plain = sweep(TABLE, "--rows", 10, "--input-scale", two, "--out", f"plain{index}")
        task = sweep(with_pressure(unit), "--rows", 10, "--input-scale", three)
        np.testing.assert_equal(arrays_of(task), arrays_of(plain))
    assert "left out: pressure" in sweep.output.err


@pytest.mark.slow
def test_expand_leaves_out_a_constant_feature(tmp_path, capsys):
    outputs = []
    for table in (TABLE, with_pressure(1)):
        table.to_csv(tmp_path / "t.csv", index=False)
        flags = "--data", tmp_path / "t.csv", "--target", "y", "--rows", 10, "--depth", 1
        outputs.append(run_here(capsys, "expand", *flags).out)
    assert outputs[0] == outputs[1]


def test_a_feature_that_was_constant_in_the_fit_has_no_effect(sweep):
    save_fit(TABLE[:30].assign(pressure=101_325.0))
    flags = "--model", "m.npz", "--rows", 10, "--out"
    same = sweep(TABLE.assign(pressure=101_325.0), *flags, "same")
    np.testing.assert_equal(arrays_of(sweep(with_pressure(1), *flags, "other")), arrays_of(same))


def test_a_folder_that_was_begun_with_a_constant_feature_resumes(sweep, monkeypatch):
    table = TABLE.assign(pressure=7.0)
    with monkeypatch.context() as earlier:
        earlier.setattr("jaxtp.sweeps.plan.splits.varies", lambda x: np.ones(x.shape[-1], bool))
        sweep(table)
    assert sweep(table) is None and "was begun with pressure" in sweep.output.err
    (settings,) = Path().glob("sweep-*/settings.json")
    assert len(json.loads(settings.read_text())["data"]["x"][0]) == 3


def test_features_that_are_all_constant_are_refused(sweep):
    with pytest.raises(jaxtp.JaxtpError, match="Every feature is constant in the 40 training rows"):
        sweep(TABLE.assign(a=1.0, b=2.0))
