"""Sweeps with priors, and with hyperparameters that are fitted first."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxtp
from jaxtp.sweeps.plan import fitted
from tests.commands import run_here

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(60, 2)), columns=["dose", "noise"])
TABLE["y"] = np.sin(2 * TABLE.dose) + 0.1 * RANDOM.normal(size=60)


@pytest.fixture
def fits(monkeypatch):
    """The rows that each fit is given."""
    seen = []

    def fit(model, x, y):
        seen.append((x, y))
        return jaxtp.fit(model, x, y)

    monkeypatch.setattr(fitted, "fit", fit)
    return seen


def test_a_fit_sees_the_training_rows_and_is_kept(tmp_path, capsys, unsampled, no_report, fits):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    data = ["--data", tmp_path / "t.csv", "--target", "y", "--rows", 30, "--depth", 1]
    command = ["sweep", *data, "--no-expansion", "--out", tmp_path / "out"]
    run_here(capsys, *command, "--fit", "--widths", 8)
    run_here(capsys, *command, "--fit", "--widths", 16)
    ((x, y),), (first, second) = fits, unsampled
    np.testing.assert_array_equal(x, first.problem.x)
    np.testing.assert_array_equal(y, first.problem.y[:, 0])
    assert len(x) == 30 and len(first.held_out.x) == 22
    assert first.description == second.description
    assert first.description["input_scale"][0] > 3 * first.description["input_scale"][1]
    settings = json.loads((tmp_path / "out" / "settings.json").read_text())
    assert settings["fitted_from"]["default"]["weight_var"] == [5]
    for other, message in ([], "has --fit"), (["--fit", "--bias-var", 1], "bias_var"):
        with pytest.raises(ValueError, match=message):
            run_here(capsys, *command, *other, "--widths", 8)


@pytest.mark.slow
def test_a_grid_mixes_numbers_and_priors(tmp_path, capsys):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "s.toml").write_text(
        'out = "out"\nwidths = [32]\nexpansion = false\nlog_evidence = true\n'
        '[data]\npath = "t.csv"\ntarget = "y"\nrows = 8\n[model]\ndepth = 1\nvariance = 1.0\n'
        '[grid]\nweight_var = [2.0, "log_normal(0.693147, 0.001)"]\n'
    )
    assert "weight_var='log_normal(" in run_here(capsys, "sweep", tmp_path / "s.toml").out
    table = jaxtp.load(tmp_path / "out").table
    for name in ("marginal", "nll", "log_evidence"):  # A prior so tight is all but a number.
        assert np.ptp(table[name]) < 4 * np.hypot(*table[f"{name}_se"])
