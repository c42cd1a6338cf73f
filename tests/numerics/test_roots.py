import jax
import numpy as np
import pytest
from scipy import linalg

from jaxtp._numerics.roots import symmetric_root

RANDOM = np.random.default_rng(0)
BASIS = np.linalg.qr(RANDOM.normal(size=(5, 5)))[0]
CHANGE = RANDOM.normal(size=(5, 5))
CHANGE = CHANGE + CHANGE.T
SPECTRA = {
    "distinct": [0.3, 1, 2, 5, 9],
    "repeated": [2, 2, 2, 0.5, 0.5],
    "nearly singular": [1e-10, 1e-6, 1, 2, 3],
}


def with_spectrum(values):
    matrix = (BASIS * values) @ BASIS.T
    return (matrix + matrix.T) / 2


@pytest.mark.parametrize("name", SPECTRA)
def test_the_derivative_solves_sylvesters_equation_in_both_modes(name):
    matrix, root = with_spectrum(SPECTRA[name]), with_spectrum(np.sqrt(SPECTRA[name]))
    expected = linalg.solve_sylvester(root, root, CHANGE)  # From R dR + dR R = dA.
    value, forward = jax.jvp(symmetric_root, (matrix,), (CHANGE,))
    reverse = jax.grad(lambda a: (symmetric_root(a) * CHANGE).sum())(matrix)
    np.testing.assert_allclose(value, root, atol=1e-9)
    np.testing.assert_allclose(forward, expected, rtol=1e-4)
    np.testing.assert_allclose(reverse, expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["distinct", "repeated"])
def test_the_derivative_against_differences_of_scipys_root(name):
    matrix = with_spectrum(SPECTRA[name])
    ahead, behind = (linalg.sqrtm(matrix + step * CHANGE) for step in (1e-6, -1e-6))
    _, slope = jax.jvp(symmetric_root, (matrix,), (CHANGE,))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, atol=1e-7)


def test_the_derivative_is_finite_at_a_singular_matrix():
    _, slope = jax.jvp(symmetric_root, (np.diag([4.0, 0, 0]),), (np.diag([1.0, 0, 0]),))
    np.testing.assert_allclose(slope, np.diag([0.25, 0, 0]))
