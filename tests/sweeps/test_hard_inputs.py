"""Mixed shapes, files from elsewhere, and sweeps that are too large."""

import functools
import itertools
import json
import shutil

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxtp
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp.cli.launch import launch
from jaxtp.io.files import read_archive, write_archive
from jaxtp.sweeps.cell import Cell, Result
from jaxtp.sweeps.plan.plan import make_plan
from jaxtp.sweeps.plan.rows import Split
from jaxtp.sweeps.plan.settings import overridden, read_settings
from jaxtp.sweeps.plan.timing import peak_bytes
from jaxtp.sweeps.store.folder import Folder
from jaxtp.sweeps.study import Study
from jaxtp.sweeps.term import is_affordable
from tests.commands import report_of
from tests.references import DATA, problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL, *SINE = problem("sine")
OLD = DATA / "sweep-v1"
sweep = functools.partial(jaxtp.sweep, jax.random.key(0), expansion=False)


def study_of(widths):
    """Cells whose marginal is 0.35 / n₁ + 0.15 / n₂, to 1%."""
    stored = jaxtp.load(OLD)
    results = []
    for first, second in widths:
        value = 0.35 / first + 0.15 / second
        figures = stored.results[0].figures | {"marginal": value, "marginal_se": value / 100}
        results.append(Result(Cell("default", (first, second), 0), figures, None))
    return Study(stored.settings, results, {})


def test_a_curve_is_fitted_to_networks_of_one_shape_and_says_which():
    study = study_of([(16, 16), (32, 32), (64, 64), (1024, 128)])
    assert study.width_for(0.003).width == 167
    assert study.rates["default"]["marginal"].proportions == (1, 1)
    assert "proportions 1:1, and leave out 1024x128" in report_of(study)

    study = study_of([(128, 16), (256, 32), (512, 64), (128, 128)])
    assert study.width_for(0.001).width == 194
    assert "proportions 8:1" in str(study.rates["default"]["marginal"])
    assert "proportions 8:1" in report_of(study, 0.001)


def test_shapes_are_in_the_order_of_their_widths_and_only_one_is_joined():
    study = study_of([(16, 16), (64, 256), (64, 64), (256, 256)])
    assert study.pooled().layer_widths.tolist() == ["16x16", "64x64", "64x256", "256x256"]
    ax = jaxtp.plot.convergence(study, ax=Figure().subplots())
    (curve,) = (line for line in ax.lines if line.get_label().startswith("marginal"))
    np.testing.assert_allclose(curve.get_xydata().prod(axis=1), 0.5)


def test_one_cells_reason_is_not_given_for_another():
    study = study_of([(16, 16)])
    study.failures = {Cell("default", (n, n), 0): why for n, why in [(64, "A."), (128, "B.")]}
    assert "Failed at widths 64, 128. At width 64: A." in report_of(study)


def test_a_line_is_not_followed_for_ever():
    study = study_of([(16, 16), (32, 32), (64, 64)])
    assert study.width_for(1e-5).extrapolated
    for tolerance in (1e-9, 1e-30):
        with pytest.raises(jaxtp.JaxtpError, match="too far to extrapolate"):
            study.width_for(tolerance)


def folder_with(path, change):
    """A folder with changed settings and one cell, of a seed that the stored sweep lacks."""
    settings = json.loads((OLD / "settings.json").read_text())
    change(settings)
    (setting,) = settings["models"]
    folder = Folder(path)
    folder.claim(settings)
    result = jaxtp.load(OLD).results[-1]
    folder.write_result(result._replace(cell=Cell(setting, result.cell.widths, 5)))
    (file,) = path.glob("cells/*")
    return file


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda settings: settings["models"]["default"].update(a=4.0), "its a is 4.0, not 3.0"),
        (lambda settings: settings["data"]["y"].reverse(), "its y is other data"),
        (lambda s: s.update(models={"x": s["models"]["default"]}), "has no setting 'x'"),
    ],
    ids=["model", "data", "setting"],
)
def test_a_cell_from_another_sweep_is_named_and_left_out(tmp_path, capsys, change, message):
    own = shutil.copytree(OLD, tmp_path / "own")
    file = folder_with(tmp_path / "other", change)
    shutil.copy(file, own / "cells")
    assert len(jaxtp.load(own).table) == 2
    notes = capsys.readouterr().err
    assert file.name in notes and message in notes


def test_a_cell_of_the_same_sweep_may_be_copied_in_and_another_is_not_lost(tmp_path, capsys):
    own = shutil.copytree(OLD, tmp_path / "own")
    shutil.copy(folder_with(tmp_path / "same", lambda settings: None), own / "cells")
    assert len(jaxtp.load(own).table) == 3 and not capsys.readouterr().err
    file = folder_with(tmp_path / "other", lambda settings: settings["data"]["y"].reverse())
    shutil.copy(file, own / "cells")
    Folder(own).set_aside_if_unusable(Cell("default", (64, 64), 5))
    assert (own / "cells" / file.name).with_suffix(".foreign").read_bytes() == file.read_bytes()


def test_the_first_releases_cells_are_told_apart_by_their_limits(tmp_path, capsys):
    own = shutil.copytree(OLD, tmp_path / "own")
    header, arrays = read_archive(next(own.glob("cells/*w64*")))
    cell = Cell("default", (64, 64), 5)
    arrays["upper"] = arrays["upper"] + 0.1
    write_archive(own / "cells" / f"{cell.name}.npz", header | {"cell": cell}, arrays)
    jaxtp.load(own)
    assert cell.name in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"num_samples": 10**12},
        {"num_samples": 10**8},  # Within the limit, but not within the memory.
        {"num_chains": 10**6},
        {"seeds": range(10**6)},
        {"seeds": itertools.count()},
        {"seeds": range(10_000), "widths": range(1, 100)},
    ],
)
def test_too_large_a_sweep_claims_no_folder(tmp_path, monkeypatch, options):
    monkeypatch.setenv("JAXTP_MEMORY_GB", "24")
    with pytest.raises(jaxtp.TooLargeError):
        sweep(MODEL, *SINE, out=tmp_path / "new", **{"widths": [4]} | options)
    assert not list(tmp_path.iterdir())


def test_a_deep_network_has_a_true_estimate_of_its_memory_and_skips_a_dear_term():
    def task(depth):
        model = jaxtp.Model(jaxtp.MLP(depth), MODEL.prior)
        plan = make_plan(jax.random.key(0), model, Split(*SINE), [256], [0], DistanceOptions())
        return plan.tasks[0]

    assert 0.7e9 < peak_bytes(task(5)) < peak_bytes(task(50)) < 1.1e9  # It takes 0.7 and 0.8 GB.
    assert is_affordable(task(50).problem, 0.1) and not is_affordable(task(500).problem, 0.1)
    with pytest.raises(jaxtp.TooLargeError, match="past the limit of 1,000"):
        jaxtp.expand(jax.random.key(0), jaxtp.Model(jaxtp.MLP(1001), MODEL.prior), *SINE)


def test_a_folder_with_nothing_to_keep_takes_a_corrected_sweep(tmp_path):
    settings = json.loads((OLD / "settings.json").read_text())
    corrected = settings | {"sampler": settings["sampler"] | {"num_samples": 16}}
    folder, cell = Folder(tmp_path), Cell("default", (4, 4), 0)
    folder.claim(settings)
    folder.write_failure(cell, "Too many draws.")
    for busy in (folder.lock(cell.name), folder.running(settings)):
        with busy, pytest.raises(jaxtp.JaxtpError, match="a different sweep"):
            Folder(tmp_path).claim(corrected)
    folder.claim(corrected)
    assert folder.settings() == corrected and not folder.study().failures


def test_a_stored_sweep_keeps_a_row_counter_among_its_features(tmp_path, monkeypatch):
    table = np.column_stack([np.arange(30), np.random.default_rng(0).normal(size=(30, 2))])
    np.savetxt(tmp_path / "t.csv", table, "%g", ",", header="index,a,y", comments="")
    monkeypatch.chdir(tmp_path)
    features = []

    def claim(plan, executor, folder, **options):
        folder.claim(plan.settings)
        features.append(plan.tasks[0].problem.x.shape[1])
        return folder.study()

    def start(**data):
        flags = {"": {"widths": [4]}, "data": {"path": "t.csv", "target": "y", **data}}
        launch(overridden(read_settings(None), flags), shard=None, dry_run=False)

    monkeypatch.setattr("jaxtp.cli.launch.run_plan", claim)
    start()
    start(features=["index", "a"])  # The folder that the first release would have made.
    start()
    assert features == [1, 2, 2] and len(list(tmp_path.glob("sweep-*"))) == 2
