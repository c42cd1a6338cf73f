"""Paired gaps and their 1/n term, against the references and against the closed form."""

import math

import jax
import numpy as np
import pytest

import jaxtp
from tests import references
from tests.likelihoods.problems import ANSWERS, answer, linear_problem, problem, sampled

pytestmark = pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
SINE, X, Y, X_TEST = references.problem("sine")
TIMES_WIDTH = ANSWERS["binary"]["times_width"]


def score(estimate, expected, factor=1):
    return abs(factor * estimate[0] - expected[0]) / np.hypot(factor * estimate[1], expected[1])


def test_the_relative_error_does_not_grow_with_the_width(key):
    for width in (8, 64, 16_384):
        gap = jaxtp.distance_to_limit(key, *problem("binary"), width=width, method="importance")
        expected = TIMES_WIDTH[str(min(width, 1024))]
        for name in ("total_variation", "marginal", "mean_error"):
            assert score(getattr(gap, name), expected[name], width) < 4
            assert getattr(gap, name).se < 0.08 * getattr(gap, name).value
        shift = gap.probability_shift, gap.probability_shift_se
        assert (
            score(
                shift, (expected["probability_shift"], expected["probability_shift_se"]), width
            ).max()
            < 4
        )
        assert gap.is_resolved("total_variation") and "Total variation" in repr(gap)
        assert gap.max_marginal.value <= gap.joint_lower.value < gap.joint_upper.value
    assert score(gap.total_variation, expected["total_variation"], 1.5 * width) > 4


@pytest.mark.slow
def test_the_term_and_the_sampled_gap_match_the_reference(key, tmp_path):
    term = jaxtp.expand(key, *problem("binary"))
    gap = jaxtp.distance_to_limit(key, *problem("binary"), width=64, method="hmc")
    for name in ("total_variation", "marginal"):
        assert score(getattr(term, name), TIMES_WIDTH["1024"][name]) < 4
        assert score(getattr(gap, name), TIMES_WIDTH["64"][name], 64) < 4
    assert score(term.log_evidence_shift, TIMES_WIDTH["1024"]["log_evidence_shift"]) < 4
    assert term.at(64).total_variation.value == pytest.approx(term.total_variation.value / 64)
    assert term.width_for(1e-3, distance="total_variation").width > term.min_width
    jaxtp.save(tmp_path / "term.npz", term)
    assert jaxtp.load(tmp_path / "term.npz").at([32, 64]).marginal == term.at([32, 64]).marginal


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"), [("three_classes", "auto"), ("outlier", "auto"), ("three_classes", "hmc")]
)
def test_a_narrow_networks_shift_is_the_difference_of_the_references(key, name, method):
    """Under `hmc` it is in feature space, where the limit is sampled apart."""
    gap = jaxtp.distance_to_limit(key, *problem(name), width=2, method=method, num_samples=8000)
    finite, limit = answer(name, 2), answer(name, math.inf)
    for figure in {"mean", "std", "probability"} & finite.keys():
        errors = np.hypot(finite[f"{figure}_se"], limit[f"{figure}_se"])
        expected = np.subtract(finite[figure], limit[figure]), errors
        found = getattr(gap, f"{figure}_shift"), getattr(gap, f"{figure}_shift_se")
        assert score(found, expected).max() < 4.5
    assert gap.resolved and (gap.joint_upper is None) == (method == "hmc")


@pytest.mark.slow
def test_sampling_gaussian_noise_gives_the_closed_forms_gap_and_term(key):
    options = {"width": 256, "num_samples": 16_000}
    exact = jaxtp.distance_to_limit(key, SINE, X, Y, X_TEST, **options)
    found = jaxtp.distance_to_limit(key, sampled(SINE), X, Y, X_TEST, **options)
    assert score(found.marginal, exact.marginal) < 4 < score(found.marginal, exact.marginal, 1.3)
    assert found.joint_lower.value < exact.joint_upper.value < found.joint_upper.value
    exact, found = (jaxtp.expand(key, m, X, Y, X_TEST, rtol=0.03) for m in (SINE, sampled(SINE)))
    for name in ("marginal", "log_evidence_shift"):
        assert score(getattr(found, name), getattr(exact, name)) < 4
    assert (
        score((found.std_shift, found.std_shift_se), (exact.std_shift, exact.std_shift_se)).max()
        < 4
    )


@pytest.mark.slow
def test_the_term_of_a_linear_network(key):
    (arguments, wide), (_, limit) = (linear_problem(n, inputs=20) for n in (4000, math.inf))
    term = jaxtp.expand(key, *arguments, rtol=0.25)
    exact = 4000 * (wide["probability"] - limit["probability"])
    assert score((term.probability_shift, term.probability_shift_se), (exact, 0)).max() < 4
    exact = 4000 * (wide["log_evidence"] - limit["log_evidence"])
    assert score(term.log_evidence_shift, (exact, 0)) < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["binary", "counts"])
def test_compare_gives_the_total_variation(key, name):
    narrow, limit, again = (
        jaxtp.sample_posterior(
            jax.random.key(seed), *problem(name), width=width, num_samples=16_000
        )
        for seed, width in enumerate([2, math.inf, math.inf])
    )
    paired = jaxtp.distance_to_limit(key, *problem(name), width=2)
    found = jaxtp.compare(key, np.random.default_rng(0).permutation(narrow.f), limit)
    assert found.is_resolved("total_variation")
    assert score(found.total_variation, paired.total_variation) < 4
    for pair in [(narrow, limit), (limit, np.random.default_rng(0).permutation(narrow.f))]:
        assert score(jaxtp.compare(key, *pair).total_variation, paired.total_variation) < 4
    with pytest.raises(jaxtp.JaxtpError, match="have another"):
        jaxtp.compare(key, narrow.f, limit, likelihood=jaxtp.likelihoods.Bernoulli("probit"))
    exact = jaxtp.compare(key, np.random.default_rng(0).permutation(again.f), limit)
    assert not exact.is_resolved("total_variation")


@pytest.mark.slow
def test_marginals_come_in_chunks(key):
    model, x, y, x_test = problem("binary")
    many = np.tile(x_test, (260, 1))
    gap = jaxtp.distance_to_limit(
        key, model, x, y, many, width=64, marginals_only=True, num_samples=1000
    )
    expected = TIMES_WIDTH["64"]["probability_shift"], TIMES_WIDTH["64"]["probability_shift_se"]
    assert (
        score((gap.probability_shift[-4:], gap.probability_shift_se[-4:]), expected, 64).max() < 4
    )
