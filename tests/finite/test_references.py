import functools

import jax
import numpy as np
import pytest

import jaxtp
from tests.references import POSTERIORS, entries, moments, problem, worst_disagreement, worst_score

pytestmark = pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
SLOW = pytest.mark.slow


def cases(method, least_width, quick):
    return [
        pytest.param(
            method,
            name,
            entry,
            id=f"{method}-{name}-{entry['width']}",
            marks=[] if quick(name, entry) else SLOW,
        )
        for name, entry in entries("finite", least_width)
    ]


def sine_8(name, entry):
    return name == "sine" and entry["width"] == [8, 8]


@pytest.mark.parametrize(
    ("method", "name", "entry"),
    [
        *cases("auto", 1, lambda name, entry: name.startswith("sine")),
        *cases("hmc", 5, sine_8),
        *cases("gibbs", 5, sine_8),
    ],
)
def test_finite_references(key, method, name, entry):
    draws = jaxtp.sample_posterior(
        key, *problem(name), width=entry["width"], method=method, num_samples=2000
    )
    assert worst_score(draws, entry) < 4
    errors = np.hypot(moments(draws)["mean"][1], entry["mean_se"])
    assert (np.abs(draws.predictive.mean - entry["mean"]) < 4 * errors).all()
    if method == "auto":
        value, se = draws.log_evidence
        assert abs(value - entry["log_evidence"]) < 4 * np.hypot(se, entry["log_evidence_se"])


def test_the_references_tell_widths_apart(key):
    draws = jaxtp.sample_posterior(key, *problem("sine"), width=16, num_samples=2000)
    assert worst_score(draws, POSTERIORS["sine"]["finite"][1]) > 8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["importance", "hmc", "gibbs"])
def test_float32(key, method):
    draws = jaxtp.sample_posterior(
        key, *problem("sine"), width=8, method=method, dtype="float32", num_samples=2000
    )
    assert draws.f.dtype == np.float32
    assert worst_score(draws, POSTERIORS["sine"]["finite"][2]) < 4


@pytest.mark.slow
def test_reported_errors_match_the_spread_over_seeds():
    runs = [
        jaxtp.sample_posterior(jax.random.key(s), *problem("sine"), width=8, num_samples=400)
        for s in range(40)
    ]
    values, errors = np.array([run.log_evidence for run in runs]).T
    assert 1 / 1.5 < errors.mean() / values.std(ddof=1) < 1.5
    means, errors = np.array([moments(run)["mean"] for run in runs]).swapaxes(0, 1)
    assert 1 / 1.5 < np.mean(errors.mean(0) / means.std(0, ddof=1)) < 1.5


@SLOW
def test_gram_space_agrees_with_weight_space_on_a_singular_kernel(key):
    x = np.linspace(-2, 2, 30)
    model = jaxtp.Model(jaxtp.MLP(2, "relu", 2.0, 0.5), jaxtp.InverseGamma(3.0, 2.0, 0.3))
    sample = functools.partial(
        jaxtp.sample_posterior,
        key,
        model,
        x,
        np.sin(2 * x),
        [-3.0, 0.1, 2.5],
        width=64,
        num_samples=1500,
    )
    by_weights = sample(method="importance", keep_weights=True)
    assert worst_disagreement(sample(method="hmc"), by_weights) < 4
    assert worst_disagreement(sample(method="importance"), by_weights) < 4
