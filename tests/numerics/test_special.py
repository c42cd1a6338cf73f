import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxtp._numerics.closed_forms import TANH_SCALES, TANH_WEIGHTS
from jaxtp._numerics.special import arcsin, erf
from jaxtp.model.laws.student import StandardT


def test_polynomials_match_the_library():
    x = np.concatenate([np.linspace(-1, 1, 200_000), np.geomspace(1e-100, 1, 100)])
    np.testing.assert_allclose(jax.jit(arcsin)(x), np.arcsin(x), rtol=2e-15)
    np.testing.assert_allclose(jax.jit(erf)(9 * x), special.erf(9 * x), rtol=2e-14)
    single = x.astype(np.float32)
    np.testing.assert_allclose(jax.jit(arcsin)(single), np.arcsin(single), atol=5e-7)


def test_tanh_is_a_mixture_of_erfs():
    z = np.linspace(0, 40, 100_000)
    assert np.abs(special.erf(np.outer(z, TANH_SCALES)) @ TANH_WEIGHTS - np.tanh(z)).max() < 4.4e-9


@jax.jit
def t_functions(df, z, q):
    law = StandardT(df)
    return law.cdf(z), law.log_prob(z * z), law.quantile(q)


@pytest.mark.parametrize("df", [0.7, 2.0, 14.0, 100.0, 9000.0, 1e6])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 3e-4)])
def test_student_t_matches_scipy(df, dtype, tolerance):
    z, q = np.array([-6, -1.01, -1e-5, 0, 0.99, 3.0]), np.array([0, 1e-6, 0.05, 0.5, 0.6, 1])
    results = t_functions(dtype(df), z.astype(dtype), q.astype(dtype))
    law = stats.t(df)
    for result, expected in zip(results, (law.cdf(z), law.logpdf(z), law.ppf(q)), strict=True):
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [("cdf", stats.t.cdf, [0.0, -2.0]), ("quantile", stats.t.ppf, [0.5, 0.9])],
)
def test_student_t_gradients_at_and_off_the_centre(name, exact, points):
    gradient = jax.jit(jax.grad(lambda df, v: getattr(StandardT(df), name)(v), (0, 1)))
    for v in points:
        expected = exact(v, 5 + 1e-5) - exact(v, 5 - 1e-5), exact(v + 1e-5, 5) - exact(v - 1e-5, 5)
        np.testing.assert_allclose(
            gradient(5.0, v), np.array(expected) / 2e-5, rtol=1e-5, atol=1e-9
        )
