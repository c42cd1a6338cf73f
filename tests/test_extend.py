"""A prior, a sampler and an observable from outside the package: those of docs/contributing.md."""

import importlib
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp.extend import Observable, Option, StandardT
from jaxtp.finite import records
from tests.commands import ROOT, run
from tests.examples import blocks
from tests.references import POSTERIORS, problem, worst_score

pytestmark = pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = problem("sine")
WIDTH_8 = POSTERIORS["sine"]["finite"][2]
PAGE = [ROOT / "docs" / "contributing.md"]


@pytest.fixture
def toys(tmp_path, monkeypatch, registries):
    (tmp_path / "toys.py").write_text("\n".join(blocks(PAGE, "python")[:3]), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("toys")
    del sys.modules["toys"]


@pytest.fixture
def own(toys):
    """The reference problem's model: InverseGamma(3, 2) under other parameters."""
    return jaxtp.Model(MODEL.net, toys.InverseChi2(6.0, 2 / 3, 0.1))


def assert_matches_the_reference(row):
    for column, name in [("marginal", "marginal_w1"), ("sigma2", "sigma2_mean")]:
        error = np.hypot(row[f"{column}_se"], WIDTH_8[f"{name}_se"])
        assert abs(row[column] - WIDTH_8[name]) < 4 * error < 0.25 * WIDTH_8[name]


@pytest.mark.slow
def test_a_sweep_with_all_three_gives_the_reference_answers(
    key, toys, own, tmp_path, computed, no_report
):
    options = {"widths": [8], "method": "crank_nicolson", "out": tmp_path / "sweep"}
    study = jaxtp.sweep(key, own, X, Y, X_TEST, observables=[toys.Sigma2()], **options)
    (row,) = study.table.to_dict("records")
    assert row["method"] == "crank_nicolson" and row["resolved"]
    assert_matches_the_reference(row)
    assert study.settings["models"]["default"]["prior"] == "inverse_chi2"

    again = jaxtp.sweep(key, own, X, Y, X_TEST, observables=[toys.Sigma2()], **options)
    assert len(computed) == 1 and again.pooled().sigma2[0] == row["sigma2"]
    with pytest.raises(jaxtp.JaxtpError, match=r"observables was \['sigma2'\] and is now \[\]"):
        jaxtp.sweep(key, own, X, Y, X_TEST, **options)


def test_the_prior_is_conditioned_fitted_and_saved(own, tmp_path):
    jaxtp.save(tmp_path / "model", own)
    loaded = jaxtp.load(tmp_path / "model")
    assert eqx.tree_equal(loaded, own)
    limit, expected = jaxtp.condition(loaded, X, Y), POSTERIORS["sine"]["limit"]
    np.testing.assert_allclose(limit.log_evidence, expected["log_evidence"], atol=1e-7)
    np.testing.assert_allclose(limit.predict(X_TEST).cdf(0.0), expected["cdf_at_zero"], atol=1e-7)
    assert jaxtp.fit(own, X, Y, max_steps=5).log_evidence > expected["log_evidence"] + 0.5


@pytest.mark.slow
def test_the_commands_learn_of_them_from_a_script(toys, tmp_path):
    (tmp_path / "script.py").write_text(blocks(PAGE, "text")[0])
    (tmp_path / "grid.toml").write_text("[grid]\nguess = [1, 2]\nnoise_ratio = [0.5]")
    script = {"command": [sys.executable, "script.py"], "cwd": tmp_path}
    flags = "sweep", "grid.toml", "--nu", 8, "--method", "crank_nicolson", "--widths", 8
    assert "guess=2 noise_ratio=0.5, width 8" in run(*flags, "--dry-run", **script).stdout
    assert "Unknown method" in run("sweep", "--method", "crank_nicolson", status=1).stderr


@pytest.mark.slow
def test_workers_import_them(key, toys, own):
    options = {"widths": [8], "method": "crank_nicolson", "observables": [toys.Sigma2()]}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        study = jaxtp.sweep(key, own, X, Y, X_TEST, executor=pool, **options)
    assert_matches_the_reference(study.table.iloc[0])


@pytest.mark.slow
def test_the_command_runs_them(toys, tmp_path):
    (tmp_path / "script.py").write_text(blocks(PAGE, "text")[0])
    flags = "--nu", 8, "--method", "crank_nicolson", "--widths", 8, "--num-samples", 2000
    run("sweep", *flags, "--out", "out", command=[sys.executable, "script.py"], cwd=tmp_path)
    model = json.loads((tmp_path / "out" / "settings.json").read_text())["models"]["default"]
    assert (model["prior"], model["nu"], model["guess"]) == ("inverse_chi2", 8, 1)
    assert jaxtp.load(tmp_path / "out").table.method.tolist() == ["crank_nicolson"]


@pytest.mark.slow
def test_gibbs_takes_the_prior(key, own):
    draws = jaxtp.sample_posterior(key, own, X, Y, X_TEST, width=8, method="gibbs")
    assert worst_score(draws, WIDTH_8) < 4


@pytest.mark.slow
def test_an_observable_for_each_point_is_joined_over_chunks(key, monkeypatch):
    class Inputs(Observable):
        name = "inputs"
        per_point = True

        def observe(self, key, draw):
            return draw.x_test

    monkeypatch.setattr(records, "CHUNK_POINTS", 3)
    options = {"width": 128, "marginals_only": True, "observables": [Inputs()]}
    gap = jaxtp.distance_to_limit(key, MODEL, X, Y, X_TEST + 1, num_samples=500, **options)
    assert gap.observed["inputs"].value == pytest.approx(1)


def test_mistakes_are_named(key, toys, tmp_path):
    class Drifting(toys.InverseChi2):
        @property
        def standard_law(self):
            return StandardT(self.nu + self.guess)

    class Width(Observable):
        name = "width"

        def observe(self, key, draw):
            return jnp.zeros(())

    drifting = jaxtp.Model(MODEL.net, Drifting(6.0, 1.0, 0.1))
    with pytest.raises(jaxtp.JaxtpError, match="depends on the quadratic form"):
        jaxtp.sample_posterior(key, drifting, X, Y, X_TEST, width=8)
    for observables, message in [([Width()], "figure named 'width'"), ([Width], "instances")]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            jaxtp.sweep(key, MODEL, X, Y, X_TEST, widths=[8], observables=observables)
    with pytest.raises(jaxtp.JaxtpError, match="stored as the prior 'inverse_chi2'"):
        jaxtp.save(tmp_path / "model", drifting)
    with pytest.raises(jaxtp.JaxtpError, match=r"options named \['tolerance'\]"):

        class Clashing(toys.InverseChi2):
            name = "clashing"
            options = (Option("tolerance", float, 1.0, "Taken."),)

    class Scalar(Width):
        per_point = True

    with pytest.raises(jaxtp.JaxtpError, match="'width' is per_point"):
        jaxtp.distance_to_limit(key, MODEL, X, Y, X_TEST, width=64, observables=[Scalar()])
    with pytest.raises(jaxtp.JaxtpError, match="'hmc' belongs to Hmc"):
        type("Mine", (toys.CrankNicolson,), {"name": "hmc"})
