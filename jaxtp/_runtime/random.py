"""Randomness on the host."""

import jax
import numpy as np


def random_source(key: jax.Array, *numbers: int) -> np.random.Generator:
    """A NumPy generator, for work on the host, that depends on a JAX key and these numbers."""
    return np.random.default_rng([*jax.random.key_data(key).tolist(), *numbers])
