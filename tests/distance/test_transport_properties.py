"""`wasserstein` against exact transport: with weights, far points, and any scale."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.spatial.distance import cdist

import jaxtp

SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@jax.jit
def traced(u, v, a, b, p):
    return jaxtp.wasserstein(u, v, p=p, u_weights=a, v_weights=b)


def by_assignment(u, v, a, b, p):
    """Whole weights with one sum are so many copies of each point."""
    cost = cdist(u.repeat(a, axis=0), v.repeat(b, axis=0)) ** p
    return cost[optimize.linear_sum_assignment(cost)].mean() ** (1 / p)


@st.composite
def problems(draw):
    """Clouds of 13 and 10 points. The last of each may be far away, together or alone."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    u, v = random.normal(size=(13, 2)), random.normal(size=(10, 2))
    a, b = (random.multinomial(60, random.dirichlet(np.ones(count))) for count in (12, 9))
    far, which = 10.0 ** draw(st.integers(0, 6)), draw(st.sampled_from(["u", "v", "both"]))
    if which != "v":
        u[-1] = far, 0
    if which != "u":
        v[-1] = far, 0
    scale, mass = 10.0 ** draw(st.integers(-6, 6)), draw(st.integers(1, 20))
    # Values that float32 holds exactly, so that both precisions have one answer.
    u, v = (np.float32(scale * cloud).astype(float) for cloud in (u, v))
    return u, v, np.append(a, mass), np.append(b, mass), draw(st.sampled_from([1.0, 1.5, 2.0, 3.0]))


@SEEDED
@given(problems())
def test_the_exact_method(problem):
    u, v, a, b, p = problem
    for columns in (slice(1), slice(2)):
        clouds = u[:, columns], v[:, columns]
        # Weights that are normalised apart agree only to rounding.
        result = jaxtp.wasserstein(*clouds, p=p, u_weights=a / 7, v_weights=b * 0.3, method="exact")
        expected = by_assignment(*clouds, a, b, p)
        assert result.value == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.slow
@SEEDED
@given(problems(), st.sampled_from([np.float32, np.float64]))
def test_sinkhorn_is_close_and_its_bound_holds(problem, dtype):
    u, v, a, b, p = problem
    expected, u, v = by_assignment(*problem), u.astype(dtype), v.astype(dtype)
    for result in traced(u, v, a, b, p), jaxtp.wasserstein(u, v, p=p, u_weights=a, v_weights=b):
        error = abs(float(result.value) - expected)
        assert result.converged and error <= min(result.error_bound, 0.06 * expected)


def test_a_little_mass_that_goes_far_is_counted_or_not_called_converged():
    u, v = np.zeros((13, 2)), np.zeros((10, 2))
    u[-1] = v[-1] = 1e6, 0
    a, b = np.append(np.full(12, 0.9 / 12), 0.1), np.append(np.full(9, 0.8999 / 9), 0.1001)
    assert jaxtp.wasserstein(u, v, p=2, u_weights=a, v_weights=b).value == pytest.approx(1e4)
    result = traced(u, v, a, b, 2.0)
    error = abs(result.value - 1e4)
    assert error <= result.error_bound and (error < 500 or not result.converged)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_in_the_weights_moves_no_mass_but_a_tiny_weight_does(dtype):
    random = np.random.default_rng(0)
    near, weights = random.normal(size=(2, 12, 2)), 0.9 * random.dirichlet(np.ones(12), 2)
    u, v = (np.vstack([cloud, [1e6, 0]]) for cloud in near)
    a, b = (np.append(each, 0.1).astype(dtype) for each in weights)
    alone = jaxtp.wasserstein(*near, p=2, u_weights=a[:12], v_weights=b[:12], method="exact")
    assert alone.error_bound == 0
    for method, tolerance in [("exact", 1e-5), ("sinkhorn", 0.03)]:
        value = jaxtp.wasserstein(u, v, p=2, u_weights=a, v_weights=b, method=method).value
        assert value == pytest.approx(alone.value * 0.9**0.5, rel=tolerance)
    tiny = np.array([1, 1e-15], dtype)
    result = jaxtp.wasserstein([0, 1e6], [0], p=4, u_weights=tiny, method="exact")
    assert result.value == pytest.approx(1e6 * 1e-15**0.25, rel=0.05)


def test_the_gradient_in_the_weights():
    def distance(a, b):
        return jaxtp.wasserstein([0, 1, 4], [0], u_weights=a, v_weights=b).value

    by_a, by_b = jax.grad(distance, (0, 1))(np.array([1.0, 1, 2]), np.ones(1))
    np.testing.assert_allclose(by_a, [-0.5625, -0.3125, 0.4375])
    np.testing.assert_allclose(by_b, 0, atol=1e-12)

    random = np.random.default_rng(0)
    u, v = random.normal(size=(13, 2)), random.normal(size=(10, 2)) + 1
    weights = random.uniform(1, 2, 23)
    gradient = jax.grad(lambda w: traced(u, v, w[:13], w[13:], 2.0).value)(weights)

    def exact(w):
        return jaxtp.wasserstein(
            u, v, p=2, u_weights=w[:13], v_weights=w[13:], method="exact"
        ).value

    expected = optimize.approx_fprime(weights, exact, 1e-6)
    assert np.linalg.norm(gradient - expected) < 0.15 * np.linalg.norm(expected)
