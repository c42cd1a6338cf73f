"""Either side of `compare` may be an array, jaxtp's own draws or the limit."""

import functools
import itertools
import math

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxtp
from jaxtp.likelihoods import Bernoulli, Categorical, Poisson
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")
compare = functools.partial(jaxtp.compare, jax.random.key(0), num_transport_samples=16)


def normal(seed, count, shift=0.0, points=2):
    return shift + np.random.default_rng(seed).normal(size=(count, points))


@pytest.fixture(scope="module")
def sides():
    """A narrow network and the limit, each in the forms that it can take."""
    narrow = jaxtp.sample_posterior(jax.random.key(1), MODEL, X, Y, X_TEST, width=2)
    joint = jaxtp.condition(MODEL, X, Y).joint(X_TEST)
    return [narrow, narrow.f], [joint, joint.sample(jax.random.key(2), 4000)]


def test_every_pair_of_forms_gives_one_distance_in_either_order(sides):
    precise = compare(sides[0][0], sides[1][0]).marginal
    for narrow, limit in itertools.product(*sides):
        there, back = compare(narrow, limit), compare(limit, narrow)
        assert there.resolved and there.is_resolved("joint_lower")
        assert abs(there.marginal.value - precise.value) <= 3 * there.marginal.se
        np.testing.assert_allclose(back.marginal, there.marginal, rtol=1e-9)
        np.testing.assert_allclose(back.mean_shift, -there.mean_shift, atol=1e-12)


def test_draws_need_only_the_process(sides):
    (narrow, f), (joint, _) = sides
    limit = jaxtp.condition(MODEL, X, Y)
    assert compare(narrow, limit).marginal == compare(narrow, joint).marginal
    with pytest.raises(jaxtp.JaxtpError, match=r"joint\(x_test\)"):
        compare(f, limit)


@pytest.mark.parametrize("counts", [(2000, 200), (200, 2000)])
def test_the_error_counts_the_noise_of_both(counts):
    found = [
        compare(normal(seed, counts[0], 1.0, 1), normal(1000 + seed, counts[1], points=1)).marginal
        for seed in range(40)
    ]
    values, errors = np.transpose(found)
    expected = math.sqrt(1 / 2000 + 1 / 200)  # The larger side alone would give 0.3 of it.
    assert 0.9 < errors.mean() / expected < 1.25
    assert abs(values.mean() - 1) < 3 * expected / math.sqrt(40)


def test_two_samples_of_one_law_are_not_told_apart():
    for seed, count in enumerate([5, 20, 400]):
        gap = compare(normal(seed, 1000), normal(10 + seed, count))
        assert not gap.resolved and not gap.is_resolved("joint_lower")


def test_the_reference_takes_weights_and_chains():
    moved = normal(0, 4000, 0.3)
    assert compare(normal(1, 4000), moved).resolved
    assert not compare(normal(1, 4000), moved, reference_log_weights=-0.3 * moved.sum(1)).resolved
    with pytest.warns(jaxtp.SamplerWarning, match="In the reference: R-hat"):
        apart = np.vstack([normal(2, 500), normal(3, 500, 2.0)])
        assert not compare(normal(1, 4000), apart, reference_num_chains=2).resolved


def test_two_limits(sides, tmp_path):
    student = sides[1][0]
    gaussian = jaxtp.condition(jaxtp.Model(MODEL.net, jaxtp.Fixed(2.0, 0.1)), X, Y).joint(X_TEST)
    gap, (first, second) = compare(student, gaussian), (student.marginals, gaussian.marginals)
    z = np.linspace(-30, 30, 60_001)[:, None]
    differences = stats.t.cdf(z, float(student.df), first.loc, first.scale)
    differences -= stats.norm.cdf(z, second.loc, second.scale)
    expected = integrate.trapezoid(np.abs(differences), z, axis=0).mean()
    assert gap.resolved and abs(gap.marginal.value - expected) < gap.marginal.se < 0.002 * expected
    assert not compare(student, student).resolved
    jaxtp.save(tmp_path / "gap.npz", gap)
    assert repr(jaxtp.load(tmp_path / "gap.npz")) == repr(gap)


def test_arrays_of_labels_and_of_counts():
    first, second = normal(0, 20_000, 0.5, 1), normal(1, 20_000, points=1)
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    weights, counts = weights / weights.sum(), np.arange(400)[:, None]
    of_labels = (special.expit(z + 0.5) - special.expit(z)) @ weights
    changes = stats.poisson.pmf(counts, np.exp(z + 0.5)) - stats.poisson.pmf(counts, np.exp(z))
    for likelihood, expected in [
        (Bernoulli(), of_labels),
        (Poisson(), np.abs(changes @ weights).sum() / 2),
    ]:
        found = compare(first, second, likelihood=likelihood).total_variation
        assert abs(found.value - expected) < 3 * found.se < 0.15 * expected
    assert compare(first, second).total_variation is None


def test_a_point_estimate():
    gap = compare(np.zeros((1000, 2)), normal(0, 4000))
    assert gap.resolved and abs(gap.marginal.value - math.sqrt(2 / math.pi)) < 3 * gap.marginal.se


def test_one_output_may_have_an_axis_of_its_own(sides):
    (_, f), (joint, _) = sides
    assert compare(f[..., None], joint).marginal == compare(f, joint).marginal


def test_what_cannot_be_compared_is_refused(sides):
    (narrow, f), (joint, _) = sides
    elsewhere = jaxtp.sample_posterior(jax.random.key(1), MODEL, X, Y, X_TEST + 1, width=2)
    for arguments, options, reason in [
        ((narrow, elsewhere), {}, "different test points"),
        ((joint, f[:, :3]), {}, "shape"),
        ((joint, f[:2]), {}, "at least 3 draws"),
        ((joint, np.full_like(f, np.nan)), {}, "The reference"),
        ((narrow, joint), {"num_chains": 4}, "describe an array"),
        ((narrow, joint), {"likelihood": Bernoulli()}, "have another"),
        ((f, f), {"likelihood": Categorical(3)}, "does not suit"),
    ]:
        with pytest.raises(jaxtp.JaxtpError, match=reason):
            compare(*arguments, **options)
