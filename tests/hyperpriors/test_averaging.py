"""Estimators that average over their hyperparameters."""

import dataclasses

import numpy as np
import pytest
from scipy import special

import jaxtp
from jaxtp._core.progress import silent
from jaxtp.limit.fitting.averaging import draw_settings
from jaxtp.limit.fitting.parameters import objective_of
from jaxtp.limit.fitting.search import evaluate
from jaxtp.sklearn import LimitClassifier, StudentTRegressor
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")
X, X_TEST = X.reshape(-1, 1), X_TEST.reshape(-1, 1)


@pytest.mark.slow
def test_the_draws_have_the_posterior_that_a_grid_gives():
    held = {"a", "b", "bias_var", "weight_var", "readout_weight_var", "readout_bias_var"}
    objective = objective_of(MODEL, held, X, Y[:, None], np.ones(len(X)))
    steps = np.eye(len(objective.names))[objective.evidence.free]
    grid = np.stack(np.meshgrid(*[np.linspace(-9, 7, 41)] * 2), axis=-1).reshape(-1, 2)
    weights = special.softmax([-len(X) * evaluate(objective, each @ steps)[0] for each in grid])
    peak = grid[weights.argmax()] @ steps
    draws = (
        np.array(draw_settings(objective, peak, np.random.default_rng(0), 300, silent)) @ steps.T
    )
    for figure in (np.tanh, lambda theta: np.tanh(theta - peak @ steps.T) ** 2):
        error = figure(draws).std(axis=0) / np.sqrt(len(draws))
        assert np.all(np.abs(figure(draws).mean(axis=0) - weights @ figure(grid)) < 4 * error)


def test_a_regressor_predicts_by_the_mixture_of_its_members(key, tmp_path):
    jaxtp.save(tmp_path / "r.npz", StudentTRegressor("erf", 1).fit(X, Y))
    whole = jaxtp.load(tmp_path / "r.npz")
    parts = [dataclasses.replace(whole, model=each, members=()) for each in whole.members]
    logs = [each.log_predictive_density(X_TEST, 0 * X_TEST) for each in parts]
    expected = special.logsumexp(logs, axis=0) - np.log(32)
    np.testing.assert_allclose(whole.log_predictive_density(X_TEST, 0 * X_TEST), expected)
    (lower, upper), draws = whole.predict_interval(X_TEST), whole.sample(key, X_TEST, 8000)
    inside = np.mean((lower < draws) & (draws < upper), axis=0)
    assert np.all(np.abs(inside - 0.9) < 4 * np.sqrt(0.09 / 8000))
    assert not StudentTRegressor("erf", 1, average=False).fit(X, Y).regressor_.members
    with pytest.raises(ValueError, match="average must be"):
        StudentTRegressor(average="no").fit(X, Y)


@pytest.mark.slow
def test_a_classifier_keeps_its_members(tmp_path):
    estimator = LimitClassifier("erf", 1, average=True).fit(X, Y > 0)
    jaxtp.save(tmp_path / "c.npz", estimator)
    whole = jaxtp.load(tmp_path / "c.npz")
    parts = [dataclasses.replace(whole, members=(), **each._asdict()) for each in whole.members]
    each = np.array([part.predict_proba(X_TEST) for part in parts])
    np.testing.assert_allclose(estimator.predict_proba(X_TEST), each.mean(axis=0))
    assert each.std(axis=0).min() > 0.01
