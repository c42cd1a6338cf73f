import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

import jaxtp
from jaxtp.sklearn import LimitClassifier, StudentTRegressor


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [StudentTRegressor, LimitClassifier])
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator("erf", 1), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.slow
def test_answers_in_the_users_units(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"year": 2000 + np.arange(460) / 12, "noise": random.normal(size=460), "one": 1}
    )
    y = 35_000 + 12_000 * np.tanh((table.year - 2020) / 5) + 500 * random.normal(size=460)
    train = random.permutation(460) < 60
    fitted = StudentTRegressor(depth=1).fit(table[train], y[train])
    x_test, y_test = table[~train], y[~train]

    mean, std = fitted.predict(x_test, return_std=True)
    lower, upper = fitted.predict_interval(x_test, 0.9)
    assert np.sqrt(np.mean((mean - y_test) ** 2)) < 600 and 400 < std.mean() < 650
    assert 0.8 < np.mean((lower < y_test) & (y_test < upper)) < 0.97
    assert fitted.log_predictive_density(x_test, y_test).mean() == pytest.approx(-7.63, abs=0.2)
    np.testing.assert_allclose(fitted.sample_y(x_test[:3], 4000).std(axis=1), std[:3], rtol=0.06)
    assert fitted.model_.net.activation[0].name == "erf" and fitted.relevance_[0] > 0.9
    assert list(fitted.feature_names_in_) == ["year", "noise", "one"]

    jaxtp.save(tmp_path / "model", fitted)
    np.testing.assert_allclose(jaxtp.load(tmp_path / "model").predict(x_test.iloc[:, ::-1]), mean)


def test_too_many_rows_are_refused():
    with pytest.raises(jaxtp.TooLargeError, match="past the limit of 20,000"):
        StudentTRegressor().fit(np.zeros((150_000, 1)), np.zeros(150_000))
