import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxtp._runtime.random import log_gamma, random_bits, stream
from jaxtp.finite.noise import normal_block


def test_streams_are_distinct_and_uncorrelated(key):
    numbers = np.arange(200)
    keys = jax.jit(jax.vmap(lambda i: jax.vmap(lambda j: stream(key, i, j))(numbers)))(numbers)
    assert len(np.unique(np.reshape(jax.random.key_data(keys), (-1, 2)), axis=0)) == 200**2
    z = np.asarray(jax.vmap(jax.vmap(jax.random.normal))(keys))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    for product in (z[1:] * z[:-1], z[:, 1:] * z[:, :-1], (z * z.T)[np.triu_indices(200, 1)]):
        assert abs(product.mean()) < 4 / product.size**0.5


@pytest.mark.parametrize("a", [0.05, 1.0, 7.0, 3000.0])
def test_gamma_draws_follow_their_law(key, a):
    draws = jax.jit(log_gamma, static_argnums=2)(key, a, (50_000,))
    assert stats.kstest(draws, stats.loggamma(a).cdf).pvalue > 1e-3
    assert stats.kstest(draws, stats.loggamma(a + 0.1 * min(a, a**0.5)).cdf).pvalue < 1e-3


def test_gamma_draws_have_the_implicit_gradient(key):
    slope = jax.jit(jax.grad(lambda a: log_gamma(key, a, (20_000,)).mean()))(3.0)
    assert slope == pytest.approx(special.polygamma(1, 3.0), rel=0.01)


def test_written_out_threefry_is_jaxs(key):
    own = stream(key, 3)
    np.testing.assert_array_equal(random_bits(own, (7, 9)), jax.random.bits(own, (7, 9), "uint64"))


def test_box_muller_blocks_are_independent_normals(key):
    z = np.asarray(normal_block(key, 20_000, 64, np.dtype("float64")))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs((z**4).mean() - 3) < 4 * (96 / z.size) ** 0.5
    assert abs((z[:, :32] ** 2 * z[:, 32:] ** 2).mean() - 1) < 4 * (16 / z.size) ** 0.5
