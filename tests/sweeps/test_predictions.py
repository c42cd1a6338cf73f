"""A sweep's sampled distances and its 1/n term check each other."""

import functools
import json

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxtp
from jaxtp._numerics.estimate import Estimate
from jaxtp.expansion.prediction import Prediction
from jaxtp.sweeps import term
from jaxtp.sweeps.cell import Cell, Family, Result
from jaxtp.sweeps.study import Study
from tests.commands import report_of
from tests.references import DATA, problem

sweep = functools.partial(
    jaxtp.sweep, jax.random.key(0), *problem("sine"), num_samples=1000, num_transport_samples=32
)


def made_up(constant, min_width=32, widths=(16, 64, 256)):
    """A study whose `marginal` is 2 / width, and whose 1/n term has this constant."""
    results = []
    for width in widths:
        figures = {"method": "importance", "ess": 1000, "resolved": True, "reasons": []}
        figures |= {"marginal": 2 / width, "marginal_se": 0.02 / width, "unresolved": {}}
        results.append(Result(Cell("default", (width, width), 0), figures, None))
    prediction = Prediction({"marginal": Estimate(constant, 0.01)}, min_width)
    settings = jaxtp.load(DATA / "sweep-v1").settings
    return Study(settings, results, {}, {Family("default", (1, 1)): prediction})


def test_the_term_answers_only_beyond_the_sampled_widths():
    study = made_up(2.2)
    within, beyond = study.width_for(0.02), study.width_for(0.001)
    assert within.width in (100, 101) and not within.predicted
    assert beyond.width == 2200 and beyond.predicted and beyond.extrapolated
    assert "from the 1/n term beyond" in report_of(study, 0.001)
    assert "Sampling agrees" in report_of(study)
    assert made_up(2.2, widths=[64]).width_for(0.001).width == 2200  # There is no slope.
    assert not made_up(2.2, min_width=5000).width_for(0.001).predicted


def test_a_term_that_sampling_contradicts_is_not_used():
    study = made_up(3.0)
    assert "Sampling disagrees" in report_of(study)
    answer = study.width_for(0.001)
    assert answer.width in (2000, 2001) and not answer.predicted
    assert "wide enough to check" in report_of(made_up(3.0, min_width=512))


def test_the_plot_draws_the_term_from_min_width():
    ax = jaxtp.plot.convergence(made_up(2.2), ax=Figure().subplots())
    lines = [line.get_xydata() for line in ax.lines if line.get_label() == "the $1/n$ term"]
    (line,) = lines
    assert line[0, 0] == pytest.approx(32)
    np.testing.assert_allclose(line.prod(axis=1), 2.2)
    assert "the $1/n$ term" in [text.get_text() for text in ax.texts]


@pytest.mark.slow
def test_a_folder_keeps_the_term_of_its_commonest_shape(tmp_path, monkeypatch):
    widths = [[256, 64], [1024, 256], 128]
    assert sweep(widths=widths, out=tmp_path, expansion=False).predicted == {}
    study = sweep(widths=widths, out=tmp_path)
    constants, row = study.predicted["default"].constants, study.table.iloc[-1]
    assert set(constants) == {"marginal", "max_marginal", "joint_lower", "joint_upper"}
    for name, (value, se) in constants.items():
        assert abs(value - 256 * row[name]) < 4 * np.hypot(se, 256 * row[f"{name}_se"]), name
    assert constants["marginal"].value < 0.4  # At equal widths it is 0.51.
    summary = json.loads((tmp_path / "summary.json").read_text())["predicted"]["default"]
    assert summary["constants"]["marginal"] == constants["marginal"]._asdict()

    for path in (tmp_path / "predictions").iterdir():
        path.write_text("[1")
    assert jaxtp.load(tmp_path).predicted == {}
    assert sweep(widths=widths, out=tmp_path).predicted == study.predicted
    monkeypatch.delattr(term, "expansion_of")  # Now it is not computed again.
    assert sweep(widths=widths, out=tmp_path).predicted == study.predicted


@pytest.mark.slow
def test_a_sweep_stands_without_its_term(monkeypatch):
    monkeypatch.setattr(term, "expansion_of", lambda *arguments: 1 / 0)
    study = sweep(widths=[64])
    assert len(study.table) == 1 and "no 1/n term. ZeroDivisionError" in report_of(study)
