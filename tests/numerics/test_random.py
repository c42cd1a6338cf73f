import jax
import numpy as np
from scipy import stats

from jaxtp._numerics.random import block_bits, normal_block

FLOAT64 = np.dtype("float64")


def test_written_out_threefry_is_jaxs(key):
    own = jax.random.fold_in(key, 3)
    high, low = np.array(block_bits(own, 0, 7, 9), np.uint64)
    np.testing.assert_array_equal(high << 32 | low, jax.random.bits(own, (7, 9), "uint64"))


def test_numbered_blocks_are_uncorrelated(key):
    z = np.asarray(jax.vmap(lambda block: normal_block(key, block, 8, 64, FLOAT64))(np.arange(400)))
    assert len(np.unique(z)) == z.size
    for product in (z[1:] * z[:-1], (z[1:] ** 2 - 1) * (z[:-1] ** 2 - 1) / 2):
        assert abs(product.mean()) < 4 / product.size**0.5


def test_box_muller_blocks_are_independent_normals(key):
    z = np.asarray(normal_block(key, 0, 20_000, 64, FLOAT64))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs((z**4).mean() - 3) < 4 * (96 / z.size) ** 0.5
    assert abs((z[:, :32] ** 2 * z[:, 32:] ** 2).mean() - 1) < 4 * (16 / z.size) ** 0.5
