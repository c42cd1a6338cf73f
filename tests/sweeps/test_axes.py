"""The rows and the data's seed as axes of the grid."""

import shutil

import numpy as np
import pandas as pd
import pytest

import jaxtp
from jaxtp.cli.launch import launch
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.settings import overridden, read_settings
from tests.commands import report_of
from tests.references import DATA

TABLE = pd.read_csv(DATA / "surface.csv")
STORED = DATA / "sweep-v1-axes"


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """A function from flags to settings, in a working folder that holds the stored sweep."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "surface.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def with_flags(**flags):
        flags[""] = {"expansion": False} | flags.get("", {})
        return overridden(read_settings(tmp_path / "axes.toml"), flags)

    return with_flags


def rows_of(split, y):
    """The table's rows, known by their targets."""
    y = np.asarray(y) * split.unit
    for first in TABLE.y:  # Standardising has lost the mean.
        misses = np.abs((y - y[0] + first)[:, None] - TABLE.y.to_numpy())
        if misses.min(axis=1).max() < 1e-9:
            return misses.argmin(axis=1).tolist()


def test_training_rows_are_nested_and_the_others_are_shared_and_apart(tables):
    data = build_experiment(tables(grid={"data_seed": [0, 1]})).data
    few, many, other = (
        data[f"data_seed={seed} rows={rows} weight_var=2"]
        for seed, rows in [(0, 4), (0, 8), (1, 8)]
    )
    assert rows_of(few, few.y) == rows_of(many, many.y)[:4] != rows_of(other, other.y)[:4]
    held = rows_of(few, few.held_out[1])
    assert held == rows_of(many, many.held_out[1]) and len(held) == 48 - 8 - 2
    assert not set(held) & set(rows_of(many, many.y))
    both = np.r_[many.x_test, many.held_out[0], many.x]
    assert len(np.unique(both, axis=0)) == 48


def test_a_flag_removes_its_axis_and_mistakes_are_named(tables):
    names = build_experiment(tables(data={"rows": 5}, model={"weight_var": 1.0})).models
    assert list(names) == ["default"]
    for grid, message in [({"rows": [1]}, "grid.rows"), ({"rows": [4, 47]}, "the table has 48")]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            build_experiment(tables(grid=grid))
    with pytest.raises(jaxtp.JaxtpError, match="held_out must be 0, or at least 2"):
        build_experiment(tables(data={"held_out": 1}))
    with pytest.raises(jaxtp.JaxtpError, match="rows would have no effect without --data"):
        build_experiment(tables() | {"data": {}})


def test_the_stored_folder_opens_with_typed_axes_and_resumes(tables, computed, no_report):
    study = jaxtp.load("results")
    stored = pd.read_csv("results/results.csv")
    stored = stored.drop(columns=stored.filter(like="sinkhorn_signed").columns)  # It was a cost.
    pd.testing.assert_frame_equal(study.table[stored.columns], stored)
    assert (study.table.rows.dtype, study.table.weight_var.dtype) == (int, float)
    assert report_of(study).count("sufficient, not necessary") == len(study.rates)
    launch(tables(), shard=None, dry_run=False)
    launch(tables(grid={"rows": [4]}), shard=None, dry_run=False)  # It leaves more rows spare.
    assert not computed
    with pytest.raises(jaxtp.JaxtpError, match="at rows=4, 38 rows were held out and now 26 are"):
        launch(tables(grid={"rows": [4, 20]}), shard=None, dry_run=False)

    text = study.formatted(["marginal", "nll_shift"])
    assert text.index.names == ["rows", "weight_var", "width"]
    value, error = map(float, text.nll_shift[8, 2.0, 64].split(" ± "))
    assert error == pytest.approx(study.table.nll_shift_se.iloc[-1], rel=0.05)
    assert value == pytest.approx(study.table.nll_shift.iloc[-1], abs=error / 10)


@pytest.mark.slow
def test_scores_are_in_the_targets_units(tables, no_report):
    (TABLE.assign(y=1000 * TABLE.y + 5)).to_csv("surface.csv", index=False)
    flags = {"": {"out": "scaled", "widths": [64]}, "grid": {"rows": [8]}}
    settings = tables(**flags)
    settings["data"]["held_out"] = 38
    launch(settings, shard=None, dry_run=False)
    scaled, plain = (jaxtp.load(name).table.iloc[-1] for name in ("scaled", "results"))
    assert scaled.limit_rmse == pytest.approx(1000 * plain.limit_rmse)
    assert scaled.limit_nll == pytest.approx(plain.limit_nll + np.log(1000))
    assert scaled.limit_log_evidence == pytest.approx(plain.limit_log_evidence - 8 * np.log(1000))
    for name in ("nll", "log_evidence"):
        error = np.hypot(scaled[f"{name}_se"], plain[f"{name}_se"])
        assert abs(scaled[f"{name}_shift"] - plain[f"{name}_shift"]) < 4 * error


@pytest.mark.slow
def test_a_folder_without_scores_gets_them_only_on_request(tables, computed, no_report):
    flags = {"": {"out": "old", "widths": [64]}, "grid": {"rows": [8]}}
    launch(tables(**flags, data={"held_out": 0}), shard=None, dry_run=False)
    launch(tables(**flags), shard=None, dry_run=False)
    assert len(computed) == 1 and "nll" not in jaxtp.load("old").table
    launch(tables(**flags, data={"held_out": 500}), shard=None, dry_run=False)
    assert len(computed) == 2 and jaxtp.load("old").table.nll_resolved.all()
