import numpy as np
import pytest

import jaxtp
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.settings import overridden, read_settings
from tests.references import DATA, problem


def experiment(tmp_path, text, **flags):
    (tmp_path / "experiment.toml").write_text(text, encoding="utf-8-sig")
    return build_experiment(overridden(read_settings(tmp_path / "experiment.toml"), flags))


def test_the_defaults_are_the_reference_problem(tmp_path):
    model, *data = problem("sine")
    np.testing.assert_allclose(jaxtp.datasets.sine(), data)
    built = experiment(tmp_path, "").models["default"]
    assert (
        jaxtp.condition(built, *data[:2]).log_evidence
        == jaxtp.condition(model, *data[:2]).log_evidence
    )


def test_a_grid_is_crossed_and_flags_override_it(tmp_path):
    text = "[model]\nweight_var = [1, 2, 3]\n"
    text += '[grid]\nnoise_ratio = [0.1, 1.0]\nactivation = ["erf", "relu"]'
    models = experiment(tmp_path, text).models
    assert len(models) == 4 and models["activation=relu noise_ratio=1"].net.depth == 3
    assert list(experiment(tmp_path, text, model={"noise_ratio": 0.5}).models) == [
        "activation=erf",
        "activation=relu",
    ]


def test_rows_are_standardised_and_chosen_by_the_data_seed(tmp_path):
    (tmp_path / "table.csv").write_bytes((DATA / "surface.csv").read_bytes())
    text = '[data]\npath = "table.csv"\ntarget = "y"\nrows = 20'
    x, y, x_test, *_ = experiment(tmp_path, text).data["default"]
    assert x.shape == (20, 3) and len(np.unique(np.vstack([x, x_test]), axis=0)) == 28
    np.testing.assert_allclose([y.mean(), y.std(), *x.std(0)], [0, 1, 1, 1, 1], atol=1e-12)
    assert not np.allclose(experiment(tmp_path, text, data={"seed": 1}).data["default"].y, y)
    with pytest.raises(jaxtp.JaxtpError, match="the table has 48"):
        experiment(tmp_path, text, data={"rows": 45})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nwieght_var = 2", r"'wieght_var' in \[model\]. Did you mean 'weight_var'"),
        ("[model]\nwidths = [2]", "Did you mean 'widths' at the top"),
        ("[smapler]\nmethod = 'hmc'", r"Did you mean \[sampler\]"),
        ("[model]\ndepth = '2'", "model.depth must be a whole number, got '2'"),
        ("[grid]\ndepth = 2", "grid.depth must be a list"),
        ("[model]\na = 2\nvariance = 1", "variance would have no effect"),
        ("[data]\nrows = 4", "no effect without --data"),
        ("widths = []", r"widths must be a list \(each entry a whole number or a list"),
        ("[model]\nweight_var = true", "model.weight_var must be a number or a prior"),
        ("[sampler]\nnum_warmup = 1.5", "sampler.num_warmup must be a whole number, got 1.5"),
        ("[sampler]\nlayer = 2", r"unknown key 'layer' in \[sampler\]"),
        ("model = 3", r"model must be a table, written \[model\]"),
        ("[model]\nprior = 'fxed'", "Did you mean 'fixed'"),
        ("widths = [1,", "not valid TOML"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        experiment(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_settings_file_in_any_usual_encoding(tmp_path, encoding):
    (tmp_path / "experiment.toml").write_bytes('[data]\r\ntarget = "°C"'.encode(encoding))
    assert read_settings(tmp_path / "experiment.toml")["data"] == {"target": "°C"}
