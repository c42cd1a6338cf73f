"""Keys of every kind, and the settings that drivers run under."""

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._core.checks import as_key
from jaxtp._core.cores import in_background
from jaxtp._core.precision import driver_precision
from jaxtp._numerics.random import normals
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")


@pytest.mark.slow
def test_a_legacy_rbg_key_is_its_typed_key():
    def draws(key):
        options = {"width": 64, "method": "importance", "num_samples": 400}
        return jaxtp.sample_posterior(key, MODEL, X, Y, X_TEST, **options).f

    with jax.default_prng_impl("rbg"):
        legacy, typed, other = jax.random.PRNGKey(1), jax.random.key(1), jax.random.PRNGKey(2)
        first = draws(legacy)
        assert legacy.shape == (4,)
        np.testing.assert_array_equal(first, draws(typed))
        assert not np.allclose(first, draws(other))


def test_an_rbg_keys_draws_do_not_depend_on_its_batch():
    keys = jax.random.split(jax.random.key(0, impl="rbg"), 3)

    def draw(key):
        return jax.random.normal(as_key(key))

    np.testing.assert_allclose(jax.vmap(draw)(keys), [draw(key) for key in keys], rtol=1e-12)


def test_every_word_of_a_key_counts():
    words = np.vstack([np.zeros(4), np.eye(4)]).astype(np.uint32)
    assert len({float(jax.random.uniform(as_key(each))) for each in words}) == 5


@pytest.mark.parametrize("key", [0, np.zeros(3, np.uint32), np.zeros((2, 2), np.uint32)])
def test_what_is_no_key_is_refused(key):
    with pytest.raises(jaxtp.JaxtpError, match="one JAX random key"):
        as_key(key)


def has_wide_bitcast(draw, key):
    noise = jax.jit(lambda key: draw(key, (2, 2), np.dtype(np.float64)))
    text = jax.export.export(noise, platforms=["tpu"])(key).mlir_module()
    bitcasts = [line.partition(" : ")[2] for line in text.splitlines() if "bitcast_convert" in line]
    return any("f64" in types or "i64" in types for types in bitcasts)


def test_the_noise_needs_no_bitcast_of_64_bits(key):
    """A TPU emulates float64, and cannot compile such a bitcast. JAX's own normals make one."""
    assert has_wide_bitcast(jax.random.normal, key)
    assert not has_wide_bitcast(normals, key)


def test_a_drivers_threads_share_their_compilations(compilations):
    """Leaving a mesh must not make this thread's settings differ from the others'."""
    double = jax.jit(lambda values: 2 * values)
    with driver_precision():
        double(X)
        before = compilations()
        in_background(lambda: double(X)).result()
    assert compilations() == before
