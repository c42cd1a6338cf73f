"""The joint W₁, against laws whose distance is known."""

import functools

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._numerics.estimate import Estimate, mean_of
from jaxtp.distance.gap import JOINT_DISTANCES, Finding, all_absent
from jaxtp.distance.joint.axes import frame_of
from jaxtp.distance.joint.bounds import joint_distances
from jaxtp.distance.joint.bracket import in_order
from jaxtp.distance.joint.circulation import straightened_length
from jaxtp.distance.joint.ellipses import Change, Ellipses
from jaxtp.distance.joint.flux import flux_length, measure_flux
from jaxtp.distance.joint.paths import COARSE, paths_of
from jaxtp.distance.joint.projections import Limit, Mixed
from jaxtp.distance.joint.radial import radial_bound
from jaxtp.distance.marginal.distance import marginal_distance
from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.standard import StandardNormal
from jaxtp.model.laws.student import StandardT
from tests.linear import exact_joint, linear_problem
from tests.references import problem

MODEL, X, Y, X_TEST = SINE = problem("sine")
SCALES = np.array([2.0, 0.1])  # So unlike that the two axes move in separate stages.
DRAWS = 4000
distance = functools.partial(jaxtp.distance_to_limit, num_samples=2000, num_transport_samples=64)


def excess(high, low):
    """How far the first is above the second, in standard errors. A float is exact."""
    high, low = (each if isinstance(each, Estimate) else Estimate(each, 0) for each in (high, low))
    return (high.value - low.value) / np.hypot(high.se, low.se)


def brackets(gap, exact):
    return excess(gap["joint_lower"], exact) < 4 and excess(exact, gap["joint_upper"]) < 4


def measured(law, scales, shift, root, control=None, coupling=10.0, **options):
    """The findings for a mixture of the laws of `shift + root @ t`, in whitened coordinates."""
    frame = frame_of(law, np.zeros(shift.shape[1:]), np.diag(scales**2))
    limit, axes = Limit(frame, CdfTable(law)), np.eye(len(scales))
    draws = Ellipses(np.full(DRAWS, 1 / DRAWS), shift, root, control)
    marginal = marginal_distance(Mixed(limit, draws).along(axes), limit.along(axes), 32)
    options = DistanceOptions(num_transport_samples=64, **options)
    random, coupling = np.random.default_rng(1), Finding(Estimate(coupling, 0.01))
    found = joint_distances(random, limit, draws, marginal, coupling, options, 32)
    ordered = in_order(all_absent("It is not measured.") | found)
    return {name: ordered[name] for name in found}


def estimates(findings):
    return {name: finding.estimate for name, finding in findings.items()}


def linear_network(prior, width, **options):
    """Two orthogonal inputs, whose limit has the scale 1 under `Fixed` and √(2/3) otherwise."""
    q = np.random.default_rng(0).chisquare(width, (DRAWS, 1, 1)) / width
    law, square = (StandardT(np.array(6.0)), 2 / 3) if prior == "student" else (StandardNormal(), 1)
    shift = np.zeros((DRAWS, 2, 1))
    control = Change(shift, (q - 1) * np.eye(2))
    scales = np.full(2, square**0.5)
    return measured(law, scales, shift, np.sqrt(q) * np.eye(2), control, **options)


@pytest.mark.parametrize("prior", ["student", "gaussian"])
@pytest.mark.parametrize("width", [4, 4096])
def test_a_spherical_mixture_is_bracketed(prior, width):
    findings, exact = linear_network(prior, width), exact_joint(prior, 2, width)
    found = estimates(findings)
    assert brackets(found, exact) and not any(each.doubts for each in findings.values())
    # The flux is radial here, and so it is the optimal one.
    assert abs(excess(found["joint_upper"], exact)) < 4
    assert found["joint_lower"].value > 0.7 * exact
    assert found["sinkhorn_signed"].value > 0.7 * exact
    assert excess(found["sinkhorn_signed"], exact) < 3
    assert not brackets(found, 1.25 * exact) and not brackets(found, 0.6 * exact)


def test_a_translation_of_two_outputs_costs_its_length():
    moved = np.array([[0.03, 0.0], [0.0, 0.004]])
    shift = np.tile(moved / SCALES[:, None], (DRAWS, 1, 1))
    found = estimates(measured(StandardNormal(), SCALES, shift, np.tile(np.eye(2), (DRAWS, 1, 1))))
    assert found["joint_lower"].value == pytest.approx(np.linalg.norm(moved), rel=1e-6)
    assert excess(np.linalg.norm(moved), found["joint_upper"]) < 4
    assert found["joint_upper"].value < 1.1 * np.linalg.norm(moved)


def test_a_change_of_correlation_is_seen_though_no_marginal_moves():
    root = np.tile(np.linalg.cholesky([[1, 0.1], [0.1, 1]]), (DRAWS, 1, 1))
    found = estimates(measured(StandardNormal(), np.ones(2), np.zeros((DRAWS, 2, 1)), root))
    stretches = np.sqrt([1.1, 0.9]) - 1
    along_diagonals = np.linalg.norm(stretches) * np.sqrt(2 / np.pi)
    assert found["joint_lower"].value == pytest.approx(along_diagonals, rel=0.01)
    linear_map = np.linalg.norm(
        np.random.default_rng(0).normal(size=(10**5, 2)) * stretches, axis=1
    )
    assert along_diagonals < found["joint_upper"].value
    assert excess(found["joint_upper"], linear_map.mean()) < 4


def test_the_coupling_stands_in_where_it_is_smaller():
    found = estimates(linear_network("gaussian", 4, coupling=0.14))
    assert found["joint_upper"].value == max(0.14, found["joint_lower"].value)
    assert found["joint_upper"].se >= 0.01  # The coupling's, which is four times the flux's.
    impossible = linear_network("gaussian", 4, coupling=0.01)["joint_upper"]
    assert "below joint_lower" in impossible.doubts[0] and impossible.estimate.value > 0.1


def test_a_difference_along_a_short_axis_is_not_missed():
    shift = np.tile([[1e-4], [0.1]], (DRAWS, 1, 1))
    found = estimates(measured(StandardNormal(), SCALES, shift, np.tile(np.eye(2), (DRAWS, 1, 1))))
    assert found["sinkhorn_signed"].value > 0.9 * 0.1 * SCALES[1]


def test_tails_without_a_variance_leave_only_the_coupling():
    root = np.tile(1.1 * np.eye(2), (DRAWS, 1, 1))
    findings = measured(StandardT(np.array(1.2)), SCALES, np.zeros((DRAWS, 2, 1)), root)
    assert findings["joint_upper"].estimate.value == 10
    assert "too heavy" in findings["sinkhorn_signed"].doubts[0]


@pytest.mark.slow
def test_rounding_at_points_without_variance_is_not_resolved(key):
    net = jaxtp.MLP(2, "relu", 2.0, 0.0, readout_bias_var=0.0)
    gap = distance(key, jaxtp.Model(net, jaxtp.Fixed(1, 0.1)), X, Y, 0 * X_TEST, width=64)
    assert not any(map(gap.is_resolved, ["marginal", "coupling", *JOINT_DISTANCES]))


def test_noise_alone_resolves_nothing():
    shift = 0.01 * np.random.default_rng(0).normal(size=(DRAWS, 2, 1))
    findings = measured(StandardNormal(), SCALES, shift, np.tile(np.eye(2), (DRAWS, 1, 1)))
    assert all("not clear of its noise" in findings[name].doubts[0] for name in JOINT_DISTANCES)


@pytest.mark.slow
def test_the_critic_tightens_the_lower_bound(key, monkeypatch):
    measure = functools.partial(distance, key, *SINE, width=256, num_samples=4000)
    plain, refined = measure(), measure(refine=True)
    monkeypatch.setattr("jaxtp.distance.joint.bounds._FEW_DIMENSIONS", 0)
    without = measure()
    assert without.joint_lower.value < plain.joint_lower.value < refined.joint_lower.value
    assert excess(refined.joint_lower, without.joint_lower) > 3
    assert refined.joint_lower.value < refined.joint_upper.value < 1.25 * refined.joint_lower.value


@pytest.mark.parametrize("width", [16, 4096])
def test_the_radius_gives_nearly_all_of_the_distance_in_32_dimensions(width):
    q = np.random.default_rng(0).chisquare(width, (DRAWS, 1, 1)) / width
    frame, shift = frame_of(StandardNormal(), np.zeros(32), np.eye(32)), np.zeros((DRAWS, 32, 1))
    control = Change(shift, (q - 1) * np.eye(32))
    draws = Ellipses(np.full(DRAWS, 1 / DRAWS), shift, np.sqrt(q) * np.eye(32), control)
    found = mean_of(radial_bound(np.random.default_rng(1), frame, draws, 32))
    exact = exact_joint("gaussian", 32, width)
    assert excess(found, exact) < 4 < excess(found, 0.7 * exact)


@pytest.mark.parametrize("law", [StandardNormal(), StandardT(np.array(6.0))])
def test_a_flow_that_goes_round_is_taken_off_and_no_other(law):
    scales, moved = np.array([2.0, 1.0, 0.5]), np.array([0.01, 0.02, 0.04])
    frame, random = frame_of(law, np.zeros(3), np.diag(scales**2)), np.random.default_rng(0)
    shift, root = np.tile(moved[:, None], (64, 1, 1)), np.tile(np.eye(3), (64, 1, 1))
    paths = paths_of(random, frame, Ellipses(np.full(64, 1 / 64), shift, root, None), COARSE)
    flux, exact = measure_flux(random, frame, paths, 4096, 8), np.linalg.norm(scales * moved)
    turning = np.cross(flux.cloud / scales, [0.03, -0.04, 0.05]) * scales * flux.density[:, None]
    flux = flux._replace(vectors=jax.tree.map(lambda vectors: vectors + turning, flux.vectors))
    assert flux_length(flux).estimate.value > 2 * exact
    found = straightened_length(frame, flux)
    assert excess(exact, found) < 4 and found.value < 1.2 * exact


def test_sine_has_a_narrow_band_and_each_distance_its_own_verdict(key):
    gap = distance(key, *SINE, width=512)
    assert gap.max_marginal.value < gap.joint_lower.value < gap.joint_upper.value
    assert gap.joint_upper.value < 1.5 * gap.joint_lower.value < gap.coupling.value / 5
    assert all(map(gap.is_resolved, JOINT_DISTANCES)) and list(gap.unresolved) == ["sinkhorn"]
    assert gap.marginal_by_point.shape == gap.marginal_by_point_se.shape == X_TEST.shape[:1]
    assert gap.marginal_by_point.mean() == pytest.approx(gap.marginal.value)
    assert 0 <= gap.marginal_by_point.max() - gap.max_marginal.value < gap.max_marginal.se

    narrow = distance(key, *SINE, width=1)
    assert narrow.resolved and narrow.sinkhorn_signed is None
    assert "narrow network" in narrow.unresolved["sinkhorn_signed"][0]
    with pytest.raises(jaxtp.JaxtpError, match="joint_upper"):
        gap.is_resolved("joint_uper")


@pytest.mark.slow
def test_a_chain_agrees_and_its_noise_spares_the_coupling(key, monkeypatch):
    weighted, chain = (distance(key, *SINE, width=16, method=way) for way in ("auto", "hmc"))
    for name in ("joint_lower", "joint_upper"):
        assert chain.is_resolved(name)
        assert abs(excess(getattr(chain, name), getattr(weighted, name))) < 4
    monkeypatch.setattr("jaxtp.finite.target.Target.control_pays", False)
    wide = distance(key, *SINE, width=1024, method="hmc", num_samples=1000)
    assert not wide.resolved and not wide.is_resolved("joint_upper")
    assert wide.is_resolved("coupling")


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "dtype"), [("student", "float64"), ("gaussian", "float32")])
def test_a_linear_network_is_bracketed(key, prior, dtype):
    for width in (4, 256):
        gap = distance(key, *linear_problem(prior, 8), width=width, dtype=dtype)
        exact = exact_joint(prior, 8, width)
        assert brackets(vars(gap), exact) and gap.joint_lower.value > 0.7 * exact


@pytest.mark.slow
def test_one_point_repeated_or_nearly_is_the_marginal_in_each_copy(key):
    for spacing in (0.0, 1e-9, 1e-5):
        gap = distance(key, MODEL, X, Y, 0.3 + spacing * np.arange(len(X_TEST)), width=64)
        copies = Estimate(*np.sqrt(len(X_TEST)) * np.array(gap.marginal))
        assert abs(excess(gap.joint_lower, copies)) < 3 and abs(excess(gap.joint_upper, copies)) < 3
        assert gap.is_resolved("joint_upper")


def test_compare_bounds_the_joint_distance_from_below(key):
    joint = jaxtp.condition(MODEL, X, Y).joint(X_TEST)
    f = np.asarray(joint.sample(jax.random.key(1), 8000))
    compare = functools.partial(jaxtp.compare, key, reference=joint, num_transport_samples=64)
    assert not any(map(compare(f).is_resolved, ["joint_lower", "sinkhorn"]))
    shifted = compare(f + 0.1)
    assert abs(excess(shifted.joint_lower, 0.1 * np.sqrt(len(X_TEST)))) < 4
    assert shifted.joint_upper is None and shifted.unresolved["joint_upper"]

    first_half = np.where(np.arange(len(f)) < len(f) / 2, 0, -np.inf)
    independent = compare(np.random.default_rng(0).permuted(f, axis=0), log_weights=first_half)
    assert not independent.resolved and independent.is_resolved("joint_lower")
