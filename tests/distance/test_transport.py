import jax
import numpy as np
import pytest
from scipy import stats

import jaxtp


def clouds(size, dim, shift, other=None):
    random = np.random.default_rng(dim)
    return random.normal(size=(size, dim)), random.normal(
        size=(other or size, dim)
    ) + shift / dim**0.5


@pytest.mark.parametrize("method", ["exact", "sinkhorn"])
def test_the_root_is_taken(method):
    assert jaxtp.wasserstein([0, 1], [5, 6], p=2, method=method).value == pytest.approx(5, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "tolerance"), [(2, 0.03), (8, 0.02), (32, 0.02)])
@pytest.mark.parametrize("shift", [0, 3])
def test_default_sinkhorn_is_close_to_exact_and_bounds_its_error(dim, tolerance, shift):
    u, v = clouds(1000, dim, shift)
    exact, result = jaxtp.wasserstein(u, v, method="exact").value, jaxtp.wasserstein(u, v)
    assert result.converged
    assert abs(result.value - exact) <= min(result.error_bound, tolerance * exact)


@pytest.mark.parametrize("p", [1, 2.5])
def test_weights_unequal_sizes_and_units(p):
    u, v = clouds(40, 3, 1, 25)
    counts = np.arange(40) % 3
    exact = jaxtp.wasserstein(u, v, p=p, u_weights=counts, method="exact").value
    assert exact == pytest.approx(
        jaxtp.wasserstein(u.repeat(counts, 0), v, p=p, method="exact").value
    )
    for unit in (1e-6, 1e6):
        result = jaxtp.wasserstein(unit * u, unit * v, p=p, u_weights=counts)
        assert abs(result.value / unit - exact) <= result.error_bound / unit < 0.05 * exact


def test_one_dimension_by_sorting():
    (u, v), weights = (cloud[:, 0] for cloud in clouds(300, 1, 0.5, 170)), np.arange(170.0)
    value = jaxtp.wasserstein(u, v, v_weights=weights, method="exact").value
    assert value == pytest.approx(stats.wasserstein_distance(u, v, None, weights))


def test_non_convergence_is_reported_and_still_bounded():
    u, v = clouds(100, 2, 0)
    result = jaxtp.wasserstein(u, v, epsilon=1e-6, max_iterations=50)
    assert not result.converged
    assert abs(result.value - jaxtp.wasserstein(u, v, method="exact").value) <= result.error_bound


def test_traced_gradient_and_identical_clouds():
    u = clouds(30, 2, 0)[0]
    both = jax.jit(jax.value_and_grad(lambda s: jaxtp.wasserstein(u, u + s).value))
    np.testing.assert_allclose(both(np.array([30.0, 40.0]))[1], [0.6, 0.8], rtol=0.01)
    value, gradient = both(np.zeros(2))
    assert value < 1e-4 and np.isfinite(gradient).all()


def test_bad_arguments():
    for options, message in [({"p": 0.5}, "at least 1"), ({"u_weights": [1, -1]}, "u_weights")]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            jaxtp.wasserstein([0, 1], [2, 3], **options)
    with pytest.raises(jaxtp.JaxtpError, match="differ in size"):
        jaxtp.wasserstein(np.ones((3, 2)), np.ones((3, 4)))


@pytest.mark.parametrize("sizes", [(3000, 7000), (100_000, 30_000)])
def test_sorting_needs_no_long_double(monkeypatch, sizes):
    monkeypatch.setattr(np, "longdouble", np.float64)  # As on Windows and on Apple's chips.
    # Half of each cloud is far away, and all the mass moves by one.
    u, v = (np.repeat([0.0, 1e6], size // 2) for size in sizes)
    result = jaxtp.wasserstein(u, v + 1, p=4, method="exact")
    assert result.value == pytest.approx(1, rel=1e-12) and result.error_bound == 0


@pytest.mark.parametrize("far", [-1e10, 1e10])
def test_sorting_keeps_a_weight_far_below_the_rounding_of_the_total(far):
    result = jaxtp.wasserstein([0, far], [0], u_weights=[1, 1e-24], p=4, method="exact")
    assert result.value == pytest.approx(1e4, rel=1e-12)
