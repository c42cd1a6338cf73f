"""Floating-point precision: pure functions follow JAX's, drivers set their own."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.devices import local_devices
from jaxtp._runtime.errors import JaxtpError, unknown

Tree = TypeVar("Tree")
# Hyperparameters and checked inputs are NumPy arrays until a transform makes them JAX's.
Array = Any


def dot(a: Array, b: Array) -> jax.Array:
    """`a @ b` at full precision: accelerators would otherwise round float32 products further."""
    return jnp.matmul(a, b, precision="highest")


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def float_dtype(*arrays: Array) -> np.dtype:
    """The dtype to compute in: that of the arrays, as far as JAX's setting allows."""
    dtypes = [array.dtype for array in arrays if array is not None] or [np.float64]
    return jax.dtypes.canonicalize_dtype(
        np.result_type(*[t if t == np.float64 else np.float32 for t in dtypes])
    )


def fresh(tree: Tree) -> Tree:
    """The tree with copies of its NumPy leaves.

    JAX remembers the precision in which it traced a NumPy array, and fails when the same object
    comes back in the other one. So a user's arrays are never handed to it themselves.
    """
    return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def cast(tree: Tree, dtype: Any) -> Tree:
    """The tree with its floating-point leaves in `dtype`."""

    def convert(leaf: Any) -> Any:
        floating = jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)
        return jnp.asarray(leaf, dtype) if floating else leaf

    return jax.tree.map(convert, fresh(tree))


def to_host(tree: Tree) -> Tree:
    """The tree with NumPy leaves, which are safe to use outside `driver_precision`."""
    return jax.tree.map(np.asarray, tree)


def dtype_name(dtype: Any, platform: str) -> str:
    """A driver's precision by name. `None` means float64, or float32 on a TPU."""
    if dtype is None:
        return "float32" if platform == "tpu" else "float64"
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if name not in ("float32", "float64"):
        raise unknown("dtype", name, ["float32", "float64"])
    return name


@contextlib.contextmanager
def driver_precision(dtype: Any = None) -> Iterator[np.dtype]:
    """Compute in `dtype` in this thread, whatever JAX's setting. Use outside transforms only."""
    if is_traced(jnp.zeros(())):
        raise JaxtpError(
            "This function runs on the host and cannot be called inside jit or scan. "
            "Call it outside; kernel, condition and wasserstein can be traced."
        )
    name = dtype_name(dtype, local_devices()[0].platform)
    with jax.enable_x64(name == "float64"), jax.default_matmul_precision("highest"):
        yield np.dtype(name)


def select(condition: Array, a: Array, b: Array) -> Array:
    """`where` that leaves NumPy's float64 alone, which JAX would round."""
    return (jnp if isinstance(condition, jax.Array) else np).where(condition, a, b)
