"""Fits to few rows, to rows entered twice, and to features that never vary."""

import re

import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge

import jaxtp
from jaxtp.limit.fitting.copies import originals
from jaxtp.regression import validation
from jaxtp.regression.summary import describe_fit
from jaxtp.sklearn import StudentTRegressor

START = jaxtp.Model(jaxtp.MLP(1, "erf"), jaxtp.InverseGamma(3.0, 2.0, 0.1))


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


def coverage(fitted, x, y):
    lower, upper = fitted.predict_interval(x, 0.9)
    return np.mean((lower <= y) & (y <= upper))


def waves(seed, rows, noise=0.3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    return x, np.sin(x[:, 0]) + x[:, 1] / 2 + noise * random.normal(size=rows)


def fitted_noise(x, y):
    model = jaxtp.fit(START, x, y).model
    return np.sqrt(model.prior.noise_ratio * jaxtp.condition(model, x, y).sigma2.mean)


@pytest.mark.slow
def test_25_rows_of_10_features_get_calibrated_intervals_and_an_honest_report():
    scores = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = random.normal(size=(1025, 10))
        y = x[:, 0] + x[:, 1] / 2 + 0.5 * random.normal(size=1025)
        fitted = StudentTRegressor().fit(x[:25], y[:25])
        report = describe_fit(fitted.regressor_, fitted.regressor_.summarise())
        ridge = BayesianRidge().fit(x[:25], y[:25])
        scores.append(
            [
                coverage(fitted, x[25:], y[25:]),
                rmse(fitted.predict(x[25:]), y[25:]),
                rmse(ridge.predict(x[25:]), y[25:]),
                float(re.search(r"90% coverage +([\d.]+)%", report)[1]) / 100,
                float(re.search(r"RMSE +([\d.]+)", report)[1]),
            ]
        )
    covered, error, ridge_error, claimed_coverage, claimed_error = np.mean(scores, axis=0)
    assert 0.84 < covered < 0.96 and error < 1.1 * ridge_error
    assert claimed_coverage == pytest.approx(covered, rel=0.15)
    assert claimed_error == pytest.approx(error, rel=0.15)


@pytest.mark.slow
def test_fitting_few_rows_of_many_features_does_not_make_predictions_worse():
    def nll(model, x, y):
        law = jaxtp.condition(model, x[:30], y[:30]).predict(x[30:], noisy=True)
        return -law.log_prob(y[30:]).mean()

    scores = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        x = random.normal(size=(330, 8))
        y = np.tanh(x @ np.linspace(0.1, 0.5, 8)) + 0.4 * random.normal(size=330)
        own = jaxtp.fit(START, x[:30], y[:30]).model
        shared = jaxtp.fit(START, x[:30], y[:30], fixed=("a", "input_scale")).model
        scores.append([nll(model, x, y) for model in (own, START, shared)])
    own, unfitted, shared = np.mean(scores, axis=0)
    assert own < unfitted + 0.05 and own < shared + 0.05


def test_the_scales_part_as_far_as_the_data_support():
    random = np.random.default_rng(0)
    x = random.normal(size=(64, 8))
    noise = 0.05 * random.normal(size=64)
    one = jaxtp.fit(START, x, np.sin(2 * x[:, 0]) + noise).model.net.input_scale
    alike = jaxtp.fit(START, x, x.sum(axis=1) / 3 + 10 * noise).model.net.input_scale
    assert one[0] > 10 * one[1:].max() and alike.max() < 1.5 * alike.min()


@pytest.mark.slow
def test_features_in_unlike_units_are_not_held_to_one_scale():
    x, y = waves(0, 40, noise=0.1)
    x_new, y_new = waves(1, 200, noise=0.1)
    units = np.array([1e3, 1e-3])
    model = jaxtp.fit(START, x * units, y).model
    assert rmse(jaxtp.condition(model, x * units, y).predict(x_new * units).mean, y_new) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("digits", [np.float64, np.float32])
def test_rows_entered_twice_count_once(digits):
    x, y = waves(0, 40)
    x_twice, y_twice = np.vstack([x, digits(x[:10])]), np.append(y, digits(y[:10]))
    assert fitted_noise(x_twice, y_twice) == pytest.approx(0.3, rel=0.3)
    clean, twice = (StudentTRegressor("erf", 1).fit(*rows) for rows in [(x, y), (x_twice, y_twice)])
    np.testing.assert_allclose(twice.predict(x, True), clean.predict(x, True))
    assert twice.log_evidence_ == pytest.approx(clean.log_evidence_)
    left_out = twice.regressor_.summarise()
    np.testing.assert_array_equal(left_out["mean"][40:], left_out["mean"][:10])
    assert "Left out 10 more" in describe_fit(twice.regressor_, left_out)


@pytest.mark.parametrize("decimals", [2, 3, 4])
def test_rows_entered_again_with_fewer_digits_count_once(decimals):
    x, y = waves(0, 40)
    twice = np.vstack([x, x.round(decimals)]), np.append(y, y.round(decimals))
    clean, twice = (StudentTRegressor("erf", 1).fit(*rows) for rows in [(x, y), twice])
    np.testing.assert_allclose(twice.predict(x, True), clean.predict(x, True))


def test_a_running_number_does_not_hide_copies():
    x, y = waves(0, 40)
    x, y = np.column_stack([np.vstack([x, x[:10]]), np.arange(50)]), np.append(y, y[:10])
    _, std = StudentTRegressor("erf", 1).fit(x, y).predict(x, return_std=True)
    assert 0.25 < np.median(std) < 0.45


def test_close_rows_that_are_no_copies_all_count():
    random = np.random.default_rng(0)
    dense, days = random.uniform(size=(3000, 1)), np.arange(120.0)
    repeated = np.repeat(random.normal(size=(20, 2)), 3, axis=0)
    for x, y in [
        (dense, np.sin(6 * dense[:, 0]) + 1e-3 * random.normal(size=3000)),
        (repeated, repeated.sum(axis=1) + 3e-3 * random.normal(size=60)),
        (np.column_stack([days, days % 12]), np.sin(days % 12)),
        (np.column_stack([days, days % 2]), np.maximum(random.normal(size=120), 0)),
    ]:
        assert np.mean(originals(x, y) == np.arange(len(x))) > 0.99


def test_a_constant_that_passed_through_float32_is_constant():
    x, y = waves(0, 40)
    wider = np.column_stack([x, np.resize([1013.27, float(np.float32(1013.27))], 40)])
    assert StudentTRegressor("erf", 1).fit(wider, y).relevance_[2] == 0


def test_repeated_measurements_that_round_to_the_same_value_all_count():
    x = np.repeat(waves(0, 6)[0], 10, axis=0)
    signal = np.repeat(np.arange(6.0) * 4, 10)
    y = np.round(signal + 0.4 * np.random.default_rng(0).normal(size=60))
    _, std = StudentTRegressor("erf", 1).fit(x, y).predict(x, return_std=True)
    assert std.mean() == pytest.approx(np.std(y - signal), rel=0.35)


@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_a_constant_feature_is_as_if_absent(unit):
    (x, y), (x_new, _) = waves(0, 40), waves(1, 5)
    wider = np.column_stack([x, np.full(40, 101325 * unit)])
    wider_new = np.column_stack([x_new, np.full(5, 101300 * unit)])
    plain = StudentTRegressor("erf", 1).fit(x, y).predict(x_new, True)
    found = StudentTRegressor("erf", 1).fit(wider, y).predict(wider_new, True)
    np.testing.assert_allclose(found, plain, atol=1e-4)
    plain = jaxtp.condition(jaxtp.fit(START, x, y).model, x, y).predict(x_new)
    found = jaxtp.condition(jaxtp.fit(START, wider, y).model, wider, y).predict(wider_new)
    np.testing.assert_allclose([found.mean, found.std], [plain.mean, plain.std], atol=1e-4)


@pytest.mark.slow
def test_refits_that_start_at_the_fit_score_as_those_from_the_start_do(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 1] + 0.2 * random.normal(size=200)
    fitted = StudentTRegressor(activation="erf", depth=1).fit(x, y).regressor_
    climbs, highest_peak = [], validation.highest_peak
    monkeypatch.setattr(validation, "highest_peak", lambda *a: climbs.append(1) or highest_peak(*a))

    def loss():
        law = validation.left_out(fitted.model, (), *fitted._data).law
        return -float(law.log_prob(fitted._data[1]).mean())

    from_the_fit = loss()
    assert not climbs
    monkeypatch.setattr(validation, "_ROWS_A_SETTING_TO_CHOOSE", 1000)
    from_the_start = loss()
    assert len(climbs) == 5
    monkeypatch.setattr(validation, "_ROWS_A_SETTING", 0)
    flattery = from_the_start - loss()
    assert abs(from_the_fit - from_the_start) < flattery / 4
