"""First and second derivatives of every activation's kernel, against differences."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtp
from jaxtp.nn.activations import _NAMED

KINKED = ("relu", "leaky_relu", "abs", "elu")
QUICK = ("erf", "relu")
MIX = np.random.default_rng(1).normal(size=(5, 5))


@functools.cache
def along_a_line(name):
    """The value, slope and curvature of a mix of the kernel's entries, at `start + t direction`."""

    def value(t, start, direction):
        x, weight_var, bias_var = (at + t * way for at, way in zip(start, direction, strict=True))
        return (jaxtp.kernel(jaxtp.MLP(2, name, weight_var, bias_var), x) * MIX).sum()

    @jax.jit
    def derivatives(t, start, direction):
        both = jax.value_and_grad(functools.partial(value, start=start, direction=direction))
        (total, slope), (_, curvature) = jax.jvp(both, (t,), (1.0,))
        return total, slope, curvature

    return derivatives


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in _NAMED],
)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6), has_bias=st.booleans(), scale=st.sampled_from([0.1, 1.0, 3.0]))
def test_two_derivatives_at_repeated_opposite_and_parallel_rows(name, seed, has_bias, scale):
    random = np.random.default_rng(seed)
    row, other = scale * random.normal(size=(2, 2))
    x = np.array([row, row, -row, 2 * row, other])
    start = x, random.uniform(0.5, 2), has_bias * random.uniform(0.1, 1)
    direction = scale * random.normal(size=x.shape), random.normal(), start[2] * random.normal()
    step, derivatives = 1e-5, along_a_line(name)
    _, slope, curvature = derivatives(0.0, start, direction)
    ahead, behind = (np.array(derivatives(t, start, direction)) for t in (step, -step))
    expected_slope, expected_curvature, _ = (ahead - behind) / (2 * step)
    assert slope == pytest.approx(expected_slope, rel=1e-5, abs=1e-6)
    # A kink leaves a term in |t|³, so the difference is right only to the order of its step.
    slack = 300 * step * (1 + scale**2) if name in KINKED else 1e-5
    assert curvature == pytest.approx(expected_curvature, rel=1e-4, abs=slack)


def test_the_curvature_of_the_evidence_under_relu():
    x, y, _ = jaxtp.datasets.sine()

    def log_evidence(weight_var):
        model = jaxtp.Model(jaxtp.MLP(2, "relu", weight_var, 0.5), jaxtp.InverseGamma(3, 2, 0.1))
        return jaxtp.condition(model, x, y).log_evidence

    assert jax.jit(jax.grad(jax.grad(log_evidence)))(1.5) == pytest.approx(-0.4562, abs=1e-4)


def test_a_row_stays_like_itself_in_a_deep_chaotic_network():
    x = np.random.default_rng(0).normal(size=(5, 3))[[0, 1, 2, 3, 4, 0]]

    def both(weight_var):
        net = jaxtp.MLP(200, "erf", weight_var, 0.1)
        return jaxtp.kernel(net, x), jaxtp.kernel_diag(net, x)

    (matrix, diagonal), (by_matrix, by_diagonal) = jax.jvp(both, (5.0,), (1.0,))
    np.testing.assert_allclose([*np.diag(matrix), matrix[0, 5]], [*diagonal, diagonal[0]])
    np.testing.assert_allclose(np.diag(by_matrix), by_diagonal)
    assert matrix[0, 1] < diagonal[0] - 0.5
