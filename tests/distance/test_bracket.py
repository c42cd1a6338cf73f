"""The joint figures agree with each other, and no best of several is flattered by its noise."""

import functools

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._numerics.estimate import Estimate, Halves, best_of
from jaxtp.distance.marginal.cdfs import DrawsSide, LawSide
from jaxtp.distance.marginal.distance import marginal_distance
from jaxtp.io.files import read_archive, write_archive
from jaxtp.model.laws.joint import Joint
from jaxtp.model.laws.law import Law
from jaxtp.model.laws.standard import StandardNormal
from tests.linear import exact_joint, linear_problem
from tests.references import DATA, problem

MODEL, X, Y, X_TEST = SINE = problem("sine")
STORED_GAP = DATA / "results-v1" / "gap.npz"
distance = functools.partial(jaxtp.distance_to_limit, num_samples=2000, num_transport_samples=64)
compare = functools.partial(jaxtp.compare, num_transport_samples=64)


def assert_on_a_line(result, copies):
    """The joint W₁ at copies of one point is that of the point, times the root of their number."""
    assert result.joint_lower == result.joint_upper
    assert copies > 1 or result.joint_lower == result.marginal == result.max_marginal
    np.testing.assert_allclose(
        result.joint_lower, np.sqrt(copies) * np.array(result.marginal), 1e-4
    )
    assert not result.unresolved.keys() & {"joint_lower", "joint_upper"}


@pytest.mark.parametrize("copies", [1, 8])
def test_in_one_dimension_both_bounds_are_the_marginal(copies):
    x_test, key = np.repeat(X_TEST[:1], copies, axis=0), jax.random.key(1)
    gap = distance(key, MODEL, X, Y, x_test, width=16)
    assert_on_a_line(gap, copies)
    assert gap.sinkhorn_signed == gap.joint_lower and not gap.is_resolved("sinkhorn")


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 8])
def test_in_one_dimension_both_terms_are_the_marginals(copies):
    expansion = jaxtp.expand(jax.random.key(0), MODEL, X, Y, np.repeat(X_TEST[:1], copies, axis=0))
    assert_on_a_line(expansion, copies)
    assert_on_a_line(expansion.at([512, 2048]), copies)


@pytest.mark.parametrize(("copies", "count"), [(1, 1000), (1, 10), (3, 1000)])
def test_in_one_dimension_compare_has_both_bounds(key, copies, count):
    joint = Joint(StandardNormal(), np.zeros(copies), np.ones((copies, copies)))
    f = np.repeat(np.random.default_rng(0).normal(size=(count, 1)), copies, axis=1)
    assert_on_a_line(compare(key, f + 3, joint), copies)
    if copies > 1:  # These have the same marginals, but leave the reference's line.
        apart = compare(key, np.random.default_rng(0).permuted(f, axis=0), joint)
        assert apart.joint_upper is None and apart.joint_lower.value > 0.5


@pytest.mark.slow
def test_bounds_that_nearly_meet_do_not_cross():
    x_test = X_TEST[:1] + np.array([[0.0], [0.01]])
    for seed in range(6):
        gap = distance(jax.random.key(seed), MODEL, X, Y, x_test, width=16)
        names = "marginal", "max_marginal", "joint_lower", "joint_upper", "coupling"
        values = [vars(gap)[name].value for name in names]
        assert values == sorted(values) and gap.sinkhorn_signed.value <= gap.joint_lower.value
        assert gap.is_resolved("joint_lower") and gap.is_resolved("joint_upper")


def test_no_estimate_is_shown_above_the_upper_bound(key):
    gap = distance(key, *SINE, width=128)
    assert gap.is_resolved("sinkhorn_signed")
    assert gap.joint_upper.value / 4 < gap.sinkhorn_signed.value <= gap.joint_lower.value
    assert gap.sinkhorn.value > gap.joint_upper.value and not gap.is_resolved("sinkhorn")
    assert not {"sinkhorn", "sinkhorn_floor"} & set(str(gap).split())


def test_sinkhorn_is_not_resolved_where_its_floor_lifts_it(key):
    joint = Joint(StandardNormal(), np.zeros(8), np.eye(8))
    f = np.random.default_rng(0).normal(size=(4000, 8))
    near, far = (compare(key, f + shift, joint) for shift in (2, 100))
    assert near.sinkhorn.value > max(2 * near.sinkhorn_floor.value, 1.05 * 2 * np.sqrt(8))
    assert not near.is_resolved("sinkhorn")
    assert far.sinkhorn.value == pytest.approx(100 * np.sqrt(8), abs=4 * far.sinkhorn.se)


@pytest.mark.slow
def test_the_potential_is_below_the_exact_distance_and_tightens_the_lower_bound(key):
    gaps = {
        dim: jaxtp.distance_to_limit(key, *linear_problem("student", dim), width=256)
        for dim in (8, 2)
    }
    for dim, share in [(8, 0.35), (2, 0.85)]:
        (value, se), exact = gaps[dim].sinkhorn_signed, exact_joint("student", dim, 256)
        assert share * exact < value < exact + 3 * se and value <= gaps[dim].joint_lower.value


def largest_marginals(shifts, seeds=40, count=1000):
    """`max_marginal` and its error for each seed, for normal draws that are shifted by these."""
    normal = LawSide.of(Law.single(StandardNormal(), 0 * shifts, np.ones(len(shifts))))
    found = []
    for seed in range(seeds):
        f = np.random.default_rng(seed).normal(shifts, size=(count, len(shifts)))
        side = DrawsSide(f, np.full(count, 1 / count))
        found.append(marginal_distance(side, normal, 32).largest)
    return np.transpose(found)


@pytest.mark.parametrize("others", [0.5, 0.1])
def test_the_largest_marginal_does_not_lean_high(others):
    values, errors = largest_marginals(np.array([0.5, *[others] * 19]))
    assert abs(values.mean() - 0.5) < errors.mean() / 2
    assert np.abs((values - 0.5) / errors).max() < 3.5


def test_the_best_of_equal_bounds_does_not_lean_high():

    def best(draws):
        return best_of([Halves(*(Estimate(half, 1.0) for half in both)) for both in draws])

    values, errors = np.transpose([*map(best, np.random.default_rng(0).normal(size=(2000, 4, 2)))])
    assert abs(values.mean()) < 3 * values.std() / np.sqrt(len(values))
    assert 0.9 < np.sqrt(np.mean(errors**2)) / values.std() < 1.5


def test_the_cost_that_an_earlier_release_stored_is_not_taken_for_the_bound(tmp_path):
    header, arrays = read_archive(STORED_GAP)
    stored, gap = header["estimates"], jaxtp.load(STORED_GAP)
    assert "sinkhorn_signed" in stored and gap.sinkhorn_signed is None
    assert "another quantity" in gap.unresolved["sinkhorn_signed"][0]
    for name in stored.keys() - {"sinkhorn_signed"}:
        assert list(vars(gap)[name]) == stored[name]

    stored["joint_upper"][0] = 0.99 * stored["joint_lower"][0]
    write_archive(tmp_path / "crossed.npz", header, arrays)
    crossed = jaxtp.load(tmp_path / "crossed.npz")
    assert crossed.joint_upper.value == crossed.joint_lower.value == gap.joint_lower.value
