"""From a table of labels or counts to a sweep, a fitted classifier and its predictions."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxtp
from jaxtp.io.tables import read_dataset
from jaxtp.likelihoods import Bernoulli, Categorical, Poisson, StudentT
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.settings import overridden, read_settings
from tests.commands import run_here
from tests.likelihoods.problems import answer, problem, worst
from tests.references import DATA

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(120, 2)).round(4), columns=["dose", "noise"])
CHANCES = special.expit(3 * TABLE.dose.to_numpy())
TABLE["cured"] = np.where(RANDOM.random(120) < CHANCES, "yes", "no")
TABLE["stage"] = np.array(["none", "mild", "severe"])[np.digitize(TABLE.dose, [-0.5, 0.5])]
TABLE["visits"] = RANDOM.poisson(np.exp(TABLE.dose))
TABLE["sign"] = np.where(TABLE.cured == "yes", 1, -1)


def written(tmp_path, table=TABLE):
    table.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def experiment(path, target, grid=None, **model):
    data = {"path": str(path), "target": target, "features": ["dose", "noise"]}
    tables = overridden(read_settings(None), {"data": data, "model": model, "grid": grid or {}})
    return build_experiment(tables)


@pytest.mark.parametrize(
    ("target", "given", "likelihood", "values"),
    [
        ("cured", {}, Bernoulli(), {0, 1}),
        ("stage", {"temperature": 0.5}, Categorical(3, temperature=0.5), {0, 1, 2}),
        ("sign", {"likelihood": "bernoulli", "link": "probit"}, Bernoulli("probit"), {0, 1}),
        ("visits", {"likelihood": "poisson"}, Poisson(), set(TABLE.visits)),
    ],
)
def test_labels_and_counts_are_not_standardised(tmp_path, target, given, likelihood, values):
    found = experiment(written(tmp_path), target, **given)
    assert found.models["default"].likelihood == likelihood
    assert set(found.data["default"].y) <= values and found.data["default"].unit == 1


def test_numbers_are_regression_and_the_temperature_is_an_axis(tmp_path):
    found = experiment(
        written(tmp_path), "sign", {"temperature": [1.0, 2.0]}, likelihood="student_t"
    )
    likelihoods = [model.likelihood for model in found.models.values()]
    assert likelihoods == [StudentT(4), StudentT(4, temperature=2)]
    assert found.data["temperature=2"].y.mean() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("target", "given", "message"),
    [
        ("cured", {"likelihood": "poisson"}, "holds labels, such as 'no'"),
        ("stage", {"likelihood": "bernoulli"}, r"Row \d+, column 'stage' has 'severe'"),
        ("visits", {"likelihood": "bernoulli"}, r"Row \d+, column 'visits' has \d"),
        ("sign", {"likelihood": "poisson"}, r"Row \d+, column 'sign' has -1, but Poisson"),
        ("cured", {"noise_ratio": 0.2}, "has no noise"),
        ("sign", {"df": 3.0}, "df would have no effect"),
    ],
)
def test_settings_that_do_not_suit_the_target(tmp_path, target, given, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        experiment(written(tmp_path), target, **given)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("Yes", "has 'yes' and row 12 has 'Yes'"),
        ("", "row 12, column 'cured': the cell is empty"),
        ("n/a", "row 12, column 'cured': 'n/a' is not a label"),
    ],
)
def test_a_doubtful_label_is_named(tmp_path, cell, message):
    table = TABLE.copy()
    table.loc[10, "cured"] = cell
    with pytest.raises(jaxtp.JaxtpError, match=message):
        read_dataset(written(tmp_path, table), "cured", ["dose"])
    if cell != "Yes":
        kept = read_dataset(written(tmp_path, table), "cured", ["dose"], drop_incomplete=True)
        assert kept.classes == ("no", "yes") and len(kept.y) == 119


def test_numbers_with_a_unit_are_not_labels(tmp_path):
    table = TABLE.assign(weight=[f"{value:.1f} kg" for value in TABLE.noise])
    with pytest.raises(jaxtp.JaxtpError, match="kg' is not a number"):
        read_dataset(written(tmp_path, table), "weight", ["dose"])


@pytest.mark.slow
def test_fit_predict_and_the_exact_limit(key, tmp_path, capsys):
    path, model, out = written(tmp_path), tmp_path / "model.npz", tmp_path / "out.csv"
    flags = ["--target", "cured", "--features", "dose,noise", "--activation", "erf", "--depth", 1]
    report = run_here(
        capsys, "fit", path, *flags, "--out", model, "--plot", tmp_path / "fit.png"
    ).out
    assert "from label 0 on: no" in report and "Bernoulli" in report
    for _ in range(2):  # The second replaces the first.
        run_here(capsys, "predict", model, path, "--out", out)
    predicted, fitted = pd.read_csv(out), jaxtp.load(model)
    assert np.abs(predicted.probability_yes - CHANCES).mean() < 0.08
    assert ((predicted.label == "yes") == (predicted.probability_yes > 0.5)).all()
    assert fitted.relevance[0] > fitted.relevance[1]

    x = fitted.standardised(TABLE)
    exact = jaxtp.sample_posterior(key, fitted.model, x, fitted.y, x, width=math.inf)
    assert np.abs(exact.probabilities - predicted.probability_yes).max() < 0.01
    assert 0 < exact.log_evidence.value - fitted.evidence_bound < 0.5
    tables = overridden(read_settings(None), {"model": {"path": str(model)}})
    assert build_experiment(tables).models["default"].likelihood == Bernoulli()


@pytest.mark.slow
def test_a_sweep_of_labels(tmp_path, capsys):
    flags = ["--target", "stage", "--features", "dose", "--rows", 6, "--test-rows", 3, "--depth", 1]
    flags += [
        "--prior",
        "fixed",
        "--widths",
        "8,32,128",
        "--log-evidence",
        "--out",
        tmp_path / "out",
    ]
    printed = run_here(capsys, "sweep", "--data", written(tmp_path), *flags)
    assert "Slope of the total variation" in printed.out and "another sweep" not in printed.err
    study = jaxtp.load(tmp_path / "out")
    assert study.rates["default"]["total_variation"].slope == pytest.approx(-1, abs=0.15)
    widest = study.table.iloc[-1]
    constant = study.predicted["default"].constants["total_variation"]
    error = math.hypot(constant.se, 128 * widest.total_variation_se)
    assert abs(constant.value - 128 * widest.total_variation) < 4 * error
    for name in ("nll", "error_rate", "calibration_error", "log_evidence"):
        assert abs(widest[f"{name}_shift"]) < 0.02 + 4 * widest[f"{name}_shift_se"]
    assert widest.nll < math.log(3)


def test_stored_samples_open():
    folder = DATA / "likelihoods-v2"
    draws, gap, term, fitted = (
        jaxtp.load(folder / f"{name}.npz") for name in ("draws", "gap", "expansion", "classifier")
    )
    assert worst(draws, answer("three_classes", 8)) < 4.5
    scores = draws.noisy_predictive.log_prob([2, 2, 0, 1])
    np.testing.assert_allclose(np.exp(scores), draws.probabilities[range(4), [2, 2, 0, 1]])
    error = math.hypot(term.total_variation.se, 64 * gap.total_variation.se)
    assert abs(term.total_variation.value - 64 * gap.total_variation.value) < 4 * error
    assert fitted.predict([[-2.0, 0.0], [2.0, 0.0]]).tolist() == ["no", "yes"]
    study = jaxtp.load(folder / "sweep")
    assert study.table.total_variation_resolved.all() and "error_rate" in study.table
    assert problem("binary")[0].likelihood == fitted.model.likelihood
