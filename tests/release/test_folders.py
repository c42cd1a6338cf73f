"""Folders that release 444a63f wrote open and resume, whatever options have been added since."""

import dataclasses
import functools
import json
import shutil

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxtp
from jaxtp._core.options.option import option
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp.cli import launch
from jaxtp.distance.gap import JOINT_DISTANCES
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.plan import make_plan
from jaxtp.sweeps.plan.rows import Split
from jaxtp.sweeps.plan.settings import overridden, read_settings
from jaxtp.sweeps.store import identity
from tests.commands import report_of
from tests.references import DATA, problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
SINE = problem("sine")
GRID = DATA / "sweep-v1-grid"
NAME = "sweep-d9bccad8"  # The release chose it, from a hash of grid.toml's settings.
sweep = functools.partial(
    jaxtp.sweep, jax.random.key(0), num_samples=1000, num_transport_samples=32, expansion=False
)


@pytest.fixture
def grid(tmp_path, monkeypatch):
    """The working folder holds the killed sweep. Returns the tables of its settings file."""
    shutil.copytree(GRID, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return overridden(read_settings(tmp_path / "grid.toml"), {"": {"expansion": False}})


def grid_plan(tables, options=DistanceOptions, change=lambda model: model):
    models = {name: change(model) for name, model in build_experiment(tables).models.items()}
    sampler = options.of(tables["sampler"])
    widths = tables[""]["widths"]
    return make_plan(jax.random.key(0), models, Split(*jaxtp.datasets.sine()), widths, [0], sampler)


def assert_is_the_released_sweep(plan):
    keys = {task.cell.name: jax.random.key_data(task.key()).tolist() for task in plan.tasks}
    assert keys == json.loads((GRID / "keys.json").read_text())
    assert identity.folder_name(plan.settings) == NAME
    assert not list(identity.differences(jaxtp.load(GRID / NAME).settings, plan.settings))


def assert_is_whole(table, stored):
    """The stored columns come first and unchanged, and the joint distances are missing."""
    pd.testing.assert_frame_equal(table.iloc[:, : stored.shape[1]], stored)
    assert table[list(JOINT_DISTANCES)].isna().all(axis=None)
    assert not table.joint_upper_resolved.any() and table.coupling_resolved.equals(stored.resolved)


def test_a_plain_folder_opens_and_resumes(tmp_path, computed):
    path = shutil.copytree(DATA / "sweep-v1", tmp_path / "sweep")
    assert_is_whole(jaxtp.load(path).table, pd.read_csv(path / "results.csv"))
    assert "first release had no bounds" in report_of(jaxtp.load(path))
    table = sweep(*SINE, widths=[4, 64, 128], out=path).table
    assert table.joint_upper_resolved.tolist() == [False, False, True] and len(computed) == 1
    settings = json.loads((path / "settings.json").read_text())
    (path / "settings.json").write_text(json.dumps(settings | {"format_version": 2}))
    with pytest.raises(jaxtp.JaxtpError, match="Upgrade jaxtp"):
        jaxtp.load(path)


@pytest.mark.slow
def test_a_killed_grid_resumes_and_restarts_the_cell_with_the_old_checkpoint(
    grid, computed, capsys, no_report
):
    stored = pd.read_csv(f"{NAME}/results.csv")
    assert_is_whole(jaxtp.load(NAME).table, stored)
    launch.launch(grid, shard=None, dry_run=False)
    messages = capsys.readouterr().err
    assert "7 of 8 cells are done" in messages and "that cell starts again" in messages
    (cell,) = computed

    table = jaxtp.load(NAME).table
    assert_is_whole(table[:7], stored)
    model = build_experiment(grid).models[cell.setting]
    unbroken = sweep(model, *jaxtp.datasets.sine(), widths=[cell.widths]).table
    assert table.marginal[7] == unbroken.marginal[0]


def test_a_part_of_the_grid_resumes_and_every_setting_keeps_its_name(grid, computed, no_report):
    grid[""] |= {"out": NAME, "widths": [32]}
    grid["grid"]["activation"] = ["erf"]
    launch.launch(grid, shard=None, dry_run=False)
    study = jaxtp.load(NAME)
    assert not computed and study.formatted().index.unique("setting").size == 4
    jaxtp.plot.convergence(study, setting=list(study.rates), ax=Figure().subplots())


def test_the_keys_and_the_folders_name_are_the_releases(grid):
    assert_is_the_released_sweep(grid_plan(grid))


def test_a_new_option_changes_nothing_at_its_default(grid, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Later(DistanceOptions):
        polish: bool = option(False, "An option of some later release.")

    monkeypatch.setattr(identity, "DistanceOptions", Later)
    assert_is_the_released_sweep(grid_plan(grid, Later))
    grid["sampler"]["polish"] = True
    found = identity.differences(jaxtp.load(NAME).settings, grid_plan(grid, Later).settings)
    assert list(found) == ["polish was False and is now True"]


def test_a_new_field_of_the_model_changes_nothing_at_its_default(grid, monkeypatch):
    class Later(jaxtp.MLP):
        gain: np.ndarray

        def __init__(self, gain=1.0, **fields):
            super().__init__(**fields)
            self.gain = np.array(gain)

    def plan(gain):
        def change(model):
            return eqx.tree_at(lambda old: old.net.gain, model, np.array(gain))

        return grid_plan(grid, change=change)

    monkeypatch.setattr("jaxtp.model.description.MLP", Later)
    assert_is_the_released_sweep(plan(1.0))
    found = identity.differences(jaxtp.load(NAME).settings, plan(2.0).settings)
    assert next(found) == "gain in 'activation=erf prior=inverse_gamma' was 1.0 and is now 2.0"


def test_an_option_that_a_folder_lacks_has_its_default(tmp_path, computed, no_report):
    path = shutil.copytree(DATA / "sweep-v1", tmp_path / "sweep")
    settings = json.loads((path / "settings.json").read_text())
    del settings["sampler"]["budget"], settings["models"]["default"]["input_scale"]
    (path / "settings.json").write_text(json.dumps(settings))
    assert len(sweep(*SINE, widths=[4, 64], out=path).table) == 2 and not computed
    with pytest.raises(jaxtp.JaxtpError, match=r"budget was 1\.0 and is now 0\.5"):
        sweep(*SINE, widths=[4], out=path, budget=0.5)
