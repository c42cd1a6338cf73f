import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxtp._numerics.random import (
    fold_on_host,
    key_schedule,
    log_gamma_draw,
    normal_rows,
    normals,
    split,
    threefry,
)


@pytest.fixture
def schedule(key):
    return key_schedule(jax.random.key_data(jax.random.fold_in(key, 3)))


def test_written_out_threefry_is_jaxs(key, schedule):
    own, counters = jax.random.fold_in(key, 3), np.arange(63, dtype=np.uint32)
    high, low = np.array(threefry(schedule, 0 * counters, counters), np.uint64)
    np.testing.assert_array_equal(high << 32 | low, jax.random.bits(own, (63,), "uint64"))
    theirs = jax.random.key_data(jax.random.split(own, 5))
    np.testing.assert_array_equal(jax.random.key_data(split(own, 5)), theirs)
    np.testing.assert_array_equal(fold_on_host(own, np.arange(5)), theirs)


def test_a_neurons_noise_is_the_same_in_blocks_of_any_size(schedule):
    rows = np.arange(5)
    whole = normal_rows(schedule, rows, 0, 256)
    np.testing.assert_allclose(normal_rows(schedule, rows[2:], 64, 16), whole[2:, 64:80], atol=1e-6)


def test_the_entries_are_independent_normals(schedule):
    z = np.asarray(normal_rows(schedule, np.arange(20_000), 0, 64), np.float64)
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs((z**4).mean() - 3) < 4 * (96 / z.size) ** 0.5
    for values in (z, (z**2 - 1) / 2**0.5):
        between_columns = values.T @ values / len(z) - np.eye(64)
        np.fill_diagonal(between_columns, 0)
        assert np.abs(between_columns).max() < 4.5 / len(z) ** 0.5
        assert abs((values[1:] * values[:-1]).mean()) < 4 / z.size**0.5


def test_float32_changes_their_variance_by_under_a_millionth(schedule):
    rows, pairs = np.arange(20_000, dtype=np.uint32), np.arange(8, dtype=np.uint32)
    for_radius, for_angle = map(np.asarray, threefry(schedule, rows[:, None], pairs))
    radius = np.sqrt(-2 * np.log(((for_radius >> 1) + 0.5) / 2**31))
    angle = np.pi * (((for_angle >> 1) + 0.5) / 2**31 - 0.5)
    z = np.asarray(normal_rows(schedule, rows, 0, 16), np.float64)
    for own, exact in [(z[:, :8], radius * np.cos(angle)), (z[:, 8:], radius * np.sin(angle))]:
        assert np.mean(own**2) == pytest.approx(np.mean(exact**2), rel=2e-7)


def test_rows_of_normals_differ(key):
    first, second = (normals(key, (3, 7), np.dtype(float), row) for row in (0, 1))
    assert first.shape == (3, 7) and len(np.unique([first, second])) == 42


@pytest.mark.parametrize("shape", [1e-3, 0.6, 7.0, 1e8])
def test_gamma_draws_have_their_law(key, shape):
    draws = jax.jit(jax.vmap(log_gamma_draw, (0, None)))(jax.random.split(key, 50_000), shape)
    assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > 1e-3
    assert (
        stats.kstest(draws, stats.loggamma(shape + 0.05 * min(shape, shape**0.5)).cdf).pvalue < 1e-3
    )


def test_gamma_draws_have_the_gradient_of_their_mean(key):
    keys = jax.random.split(key, 20_000)
    slopes = jax.vmap(jax.grad(log_gamma_draw, 1), (0, None))(keys, jnp.array(2.5))
    assert abs(slopes.mean() - special.polygamma(1, 2.5)) < 4 * stats.sem(slopes)
