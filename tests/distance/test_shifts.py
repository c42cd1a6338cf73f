"""The parts of a difference that are in the mean and in the spread."""

import jax
import numpy as np
import pytest

import jaxtp
from tests import linear
from tests.references import problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = problem("sine")


@pytest.mark.parametrize(("moved", "stretched"), [(0, 0), (0.3, 0), (0, -0.3)])
def test_compare_tells_a_wrong_mean_from_a_wrong_spread(key, moved, stretched):
    joint = jaxtp.condition(MODEL, X, Y).joint(X_TEST)
    std = np.asarray(joint.marginals.std)
    offsets = joint.sample(jax.random.key(1), 4000) - joint.loc
    f = joint.loc + moved * std + (1 + stretched) * offsets
    gap = jaxtp.compare(key, f, joint, num_transport_samples=32)
    for size, share in [(gap.mean_error, moved), (gap.spread_error, stretched)]:
        assert abs(size.value - abs(share) * std.mean()) < 4 * size.se < 0.1 * std.mean()
    assert (np.abs(gap.mean_shift - moved * std) < 4 * gap.mean_shift_se).all()
    assert (np.abs(gap.std_shift - stretched * std) < 4 * gap.std_shift_se).all()


@pytest.mark.slow
@pytest.mark.parametrize("width", [8, 256], ids=["plain", "controlled"])
def test_a_linear_networks_shifts_are_the_exact_ones(key, width):
    model, *data = linear.table_problem(6, 10, 1)
    gap = jaxtp.distance_to_limit(key, model, *data, width=width, marginals_only=True)
    finite, limit = (linear.exact_posterior(model.prior, w, *data) for w in ((width,), None))
    for found, error, exact in [
        (gap.mean_shift, gap.mean_shift_se, finite.mean - limit.mean),
        (gap.std_shift, gap.std_shift_se, finite.std - limit.std),
    ]:
        assert (np.abs(found - exact) < 4 * error).all()
    assert (np.abs(gap.std_shift) > 4 * gap.std_shift_se).any()


def test_a_reference_without_a_variance_has_no_spread(key):
    model = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(0.9, 1.0))
    gap = jaxtp.distance_to_limit(key, model, None, None, X_TEST, width=4, marginals_only=True)
    assert gap.spread_error is None and gap.std_shift is None and gap.mean_error.value == 0
