"""The Sinkhorn of the distances, against POT's at the same ε."""

import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

from jaxtp.distance.transport.coarse import coarse_transport, typical_distance


@pytest.mark.parametrize(
    ("dim", "shift", "df"), [(8, 0.0, 30), (2, 1.0, 30), (1, 0.2, 3), (3, 50, 5)]
)
def test_it_is_the_entropic_cost_and_its_potentials_are_feasible(dim, shift, df):
    u, v = np.random.default_rng(dim).standard_t(df, (2, 100, dim))
    spread, u = typical_distance(u, v), u + shift
    found, distance, even = coarse_transport(u, v, spread), cdist(u, v), np.full(100, 0.01)
    plan = ot.sinkhorn(even, even, distance, 0.02 * spread, "sinkhorn_log", 20_000, 1e-5)
    assert found.converged and found.value == pytest.approx((plan * distance).sum(), rel=0.02)
    assert (found.sending[:, None] + found.receiving <= distance + 1e-12).all()
    dual = found.sending.mean() + found.receiving.mean()
    assert 0.85 < dual / ot.emd2(even, even, distance) <= 1 + 1e-9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("far", [1e3, 1e12])
def test_far_points_and_copies_overflow_nothing(far):
    u, v = np.random.default_rng(0).normal(size=(2, 64, 2))
    spread = typical_distance(u, v)
    u[:3], v[:1], v[40:] = far, -far, 0
    found = coarse_transport(u, v, spread)
    assert np.isfinite([found.value, *found.sending, *found.receiving]).all()
    exact = ot.emd2(*np.full((2, 64), 1 / 64), cdist(u, v))
    assert found.converged
    assert found.value == pytest.approx(exact, rel=0.05)
