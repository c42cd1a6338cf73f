"""A checkpoint is continued exactly, or its cell starts again."""

import functools
import shutil

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp.finite.run.driver import Run
from jaxtp.io.files import read_archive, write_archive
from jaxtp.sweeps.store import checkpoints
from tests.references import problem

pytestmark = pytest.mark.usefixtures("no_report")
sweep = functools.partial(
    jaxtp.sweep,
    jax.random.key(0),
    *problem("sine"),
    widths=[64],
    num_samples=1000,
    num_transport_samples=32,
    expansion=False,
)


@pytest.fixture(scope="module")
def unbroken():
    return sweep().table.marginal[0]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder, save = tmp_path_factory.mktemp("killed"), checkpoints.FileCheckpoint.save

    def save_and_stop(self, snapshot):
        save(self, snapshot)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoints.FileCheckpoint, "save", save_and_stop)
        sweep(out=folder)
    return folder


def renamed(arrays, old, new):
    return {new if name == old else name: array for name, array in arrays.items()}


CHANGES = {
    "none": lambda label, arrays: (label, arrays),
    "order": lambda label, arrays: (label, dict(reversed(arrays.items()))),
    "version": lambda label, arrays: (label | {"checkpoint_version": 1}, arrays),
    "sampler": lambda label, arrays: (label | {"sampler": "Resampled"}, arrays),
    "task": lambda label, arrays: (label | {"task": "of another sweep"}, arrays),
    "entry's name": lambda label, arrays: (label, renamed(arrays, "tally.work", "tally.other")),
    "entry's shape": lambda label, arrays: (label, arrays | {"tally.work": np.zeros(2)}),
    "observable": lambda label, arrays: (
        label,
        renamed(arrays, "batch.records.observed.coupling", "batch.records.observed.other"),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_a_checkpoint_that_fits_is_continued(
    change, killed, unbroken, tmp_path, monkeypatch, capsys
):
    folder = shutil.copytree(killed, tmp_path / "sweep")
    (path,) = folder.glob("checkpoints/*")
    label, arrays = read_archive(path)
    assert 0 < arrays["tally.drawn"] == len(arrays["batch.records.loc"]) < 1000
    write_archive(path, *CHANGES[change](label, arrays))

    starts, draw = [], Run.draw
    monkeypatch.setattr(
        Run, "draw", lambda run, *a: starts.append(run.tally.drawn) or draw(run, *a)
    )
    assert sweep(out=folder).table.marginal[0] == unbroken
    fits = change in ("none", "order")
    assert starts[0] == (arrays["tally.drawn"] if fits else 0)
    assert ("starts again" in capsys.readouterr().err) != fits


def test_other_versions_of_the_packages_start_again(killed, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(killed, tmp_path / "sweep")
    monkeypatch.setattr("jaxtp.sweeps.cell.versions", lambda: {"jax": "99"})
    sweep(out=folder)
    assert "starts again" in capsys.readouterr().err
