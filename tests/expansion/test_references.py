"""The 1/n term against reference coefficients, and against the samplers."""

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp.expansion import preparation
from tests.references import EXPANSIONS, POSTERIORS, problem
from tests.sampled import CASES, agreement, predicted_shifts, sampled_shifts


def misses(expansion, name):
    found, entry = predicted_shifts(expansion), EXPANSIONS[name]
    return [
        agreement(found[figure], (entry[figure], entry[f"{figure}_se"])).miss
        for figure in ("marginal", "mean_shift")
    ]


@pytest.mark.parametrize(
    "name",
    [
        "sine",
        "sine_unit_noise",
        "sine_gaussian",
        pytest.param("mixed_two_outputs", marks=pytest.mark.slow),
    ],
)
def test_it_matches_the_references_and_wide_networks(key, name):
    expansion = jaxtp.expand(key, *problem(name), rtol=0.01)
    assert expansion.resolved and expansion.marginal.se <= 0.01 * expansion.marginal.value
    assert max(misses(expansion, name)) < 4
    for entry in POSTERIORS[name].get("wide", [])[-2:]:
        sampled = entry["marginal_w1"], entry["marginal_w1_se"]
        assert agreement(expansion.at(entry["width"]).marginal, sampled).miss < 4


def test_dropping_the_later_layers_curvature_shows(key, monkeypatch):
    carry_up = preparation.carry_up

    def linear_only(step, below):
        return carry_up(step, below)._replace(mean=step.linear.of(below.mean))

    monkeypatch.setattr(preparation, "carry_up", linear_only)
    assert max(misses(jaxtp.expand(key, *problem("sine"), rtol=0.01), "sine")) > 4


@pytest.mark.slow
def test_the_errors_match_the_spread_over_seeds():
    runs = [jaxtp.expand(jax.random.key(seed), *problem("sine")) for seed in range(40)]
    figures = [predicted_shifts(run) for run in runs]
    for name in figures[0]:
        values, errors = np.moveaxis(np.array([each[name] for each in figures]), 1, 0)
        ratio = np.sqrt(np.mean(errors**2) / np.mean(values.var(axis=0, ddof=1)))
        assert 1 / 1.5 < ratio < 1.5, name


@pytest.mark.slow
def test_float32_agrees(key):
    expansion = jaxtp.expand(key, *problem("sine"), rtol=0.02, dtype="float32")
    assert max(misses(expansion, "sine")) < 4

    model, x, y, x_test = problem("sine")  # These points have correlations within 1e-4 of one.
    single, double = (
        jaxtp.expand(key, model, x / 50, y, x_test / 50, dtype=dtype)
        for dtype in ("float32", "float64")
    )
    for name in ("marginal", "log_evidence_shift"):
        assert agreement(getattr(single, name), getattr(double, name)).miss < 4
    assert "rounding hides" in single.unresolved["joint_upper"][-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["relu, depth 3, special rows", "elu, depth 4"])
def test_it_matches_importance_sampling(key, name):
    case = CASES[name]
    found = predicted_shifts(jaxtp.expand(key, *case.problem, rtol=0.02).at(case.widths))
    for figure, sampled in sampled_shifts(jax.random.key(1), case, draws=20_000).items():
        miss, signal = agreement(found[figure], sampled)
        assert miss < 4 < signal, figure
