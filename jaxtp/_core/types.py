"""The types that recur. Shapes are for the reader: nothing checks them at run time."""

from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int

# Hyperparameters and checked inputs are NumPy arrays until a transform makes them JAX's.
Array: TypeAlias = jax.Array | np.ndarray
Key: TypeAlias = jax.Array

Scalar: TypeAlias = Float[Array, ""]
Count: TypeAlias = Int[Array, ""] | int
Inputs: TypeAlias = Float[Array, "points *positions features"]
Targets: TypeAlias = Float[Array, "points outputs"]
PerPoint: TypeAlias = Float[Array, " points"]
Square: TypeAlias = Float[Array, "points points"]
PerDraw: TypeAlias = Float[np.ndarray, " draws"]
Shape: TypeAlias = tuple[int, ...]
