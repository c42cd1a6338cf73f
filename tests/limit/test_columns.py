"""Columns that hold times or text, and tables whose columns come in another order."""

import datetime

import numpy as np
import pandas as pd
import pytest

import jaxtp
from jaxtp.sklearn import StudentTRegressor

MODEL = jaxtp.Model(jaxtp.MLP(1, "erf"), jaxtp.InverseGamma(3.0, 2.0, 0.1))
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
Y = np.sin(TABLE.a) - TABLE.b
NEW = TABLE[:3] + 0.5
SWAPPED = NEW[["b", "a"]]
DAYS = np.datetime64("2020-01-01", "s") + np.arange(20) * np.timedelta64(1, "D")


@pytest.fixture(scope="module")
def estimator():
    return StudentTRegressor("erf", 1).fit(TABLE, Y)


@pytest.mark.parametrize(
    ("column", "holds"),
    [
        (DAYS, "dates or times"),
        (np.where(np.arange(20) == 3, np.datetime64("NaT", "s"), DAYS), "dates or times"),
        (DAYS - DAYS[0], "dates or times"),
        (pd.DatetimeIndex(DAYS, tz="UTC"), "dates or times"),
        (pd.period_range("2020-01", periods=20, freq="M"), "dates or times"),
        (pd.Categorical(DAYS), "dates or times"),
        ([datetime.date(2020, 1, 1)] * 20, "dates or times"),
        (["red"] * 20, "text"),
    ],
)
def test_everything_refuses_times_and_text_by_the_columns_name(estimator, column, holds):
    table = TABLE.assign(b=column)
    for call in (
        lambda: StudentTRegressor("erf", 1).fit(table[["b"]], Y),
        lambda: StudentTRegressor("erf", 1).fit(TABLE, table.b),
        lambda: estimator.predict(table),
        lambda: estimator.regressor_.predict(table),
        lambda: jaxtp.condition(MODEL, table, Y),
    ):
        with pytest.raises(jaxtp.JaxtpError, match=f"column 'b' holds {holds}"):
            call()


def test_times_hidden_in_an_array_of_objects_are_refused():
    x = np.array([[1.0, day] for day in DAYS], object)
    with pytest.raises(jaxtp.JaxtpError, match="column 1 holds dates"):
        jaxtp.condition(MODEL, x, Y)


def test_a_process_matches_columns_by_name():
    limit = jaxtp.condition(MODEL, TABLE, Y)
    expected = jaxtp.condition(MODEL, TABLE.to_numpy(), Y).predict(NEW.to_numpy()).mean
    for table in (SWAPPED, SWAPPED.assign(note="x"), pd.DataFrame(NEW.to_numpy()), NEW.to_numpy()):
        np.testing.assert_allclose(limit.predict(table).mean, expected)
    np.testing.assert_allclose(limit.joint(SWAPPED).loc, expected)
    first = jaxtp.condition(MODEL, None, None).update(TABLE[:10], Y[:10])
    updated = first.update(TABLE[10:][["b", "a"]], Y[10:])
    np.testing.assert_allclose(updated.predict(SWAPPED).mean, expected)
    with pytest.raises(jaxtp.JaxtpError, match=r"lacks the columns \['b'\]"):
        limit.predict(NEW.rename(columns={"b": "c"}))
    with pytest.raises(jaxtp.JaxtpError, match="two are named 'a'"):
        limit.predict(NEW[["a", "b", "a"]])


def test_several_targets_match_by_name():
    targets = pd.DataFrame({"u": Y, "v": -2 * Y})
    limit = jaxtp.condition(MODEL, TABLE[:10], targets[:10])
    found = limit.update(TABLE[10:], targets[10:][["v", "u"]]).log_evidence
    assert found == pytest.approx(jaxtp.condition(MODEL, TABLE, targets).log_evidence)
    for law in (limit.predict(TABLE[:10]), limit.loo(), limit.joint(TABLE[:10], noisy=True)):
        expected = law.log_prob(targets[:10].to_numpy())
        np.testing.assert_array_equal(law.log_prob(targets[:10][["v", "u"]]), expected)


def test_kernels_match_columns_by_name():
    expected = jaxtp.kernel(MODEL.net, TABLE.to_numpy(), NEW.to_numpy())
    np.testing.assert_allclose(jaxtp.kernel(MODEL.net, TABLE, SWAPPED), expected)


@pytest.mark.slow
def test_samplers_match_columns_by_name(key):
    draws = jaxtp.sample_posterior(key, MODEL, TABLE, Y, SWAPPED, width=4096, num_samples=200)
    np.testing.assert_array_equal(draws.x_test, NEW)


def test_an_estimator_and_its_file_match_columns_that_are_numbered(tmp_path, estimator):
    expected = estimator.predict(NEW)
    numbered = StudentTRegressor("erf", 1).fit(TABLE.set_axis([0, 1], axis=1), Y)
    jaxtp.save(tmp_path / "model", numbered)
    for fitted in (numbered, jaxtp.load(tmp_path / "model")):
        np.testing.assert_allclose(fitted.predict(SWAPPED.set_axis([1, 0], axis=1)), expected)
    np.testing.assert_allclose(estimator.predict(SWAPPED), expected)
