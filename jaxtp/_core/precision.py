"""Floating-point precision: pure functions follow JAX's, drivers set their own."""

import contextlib
from collections.abc import Iterator
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxtp._core.devices import local_devices, use_platform
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array


def dot(a: Array, b: Array) -> jax.Array:
    """`a @ b` at full precision: accelerators would otherwise round float32 products further."""
    return jnp.matmul(a, b, precision="highest")


def is_traced(*trees: object) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def on_host(*trees: object) -> bool:
    """Whether no leaf is JAX's."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if any leaf is JAX's. Otherwise NumPy, whose float64 JAX might round."""
    return np if on_host(*trees) else jnp


def float_dtype(*arrays: Array | None) -> np.dtype:
    """The dtype to compute in: that of the arrays, as far as JAX's setting allows."""
    given = [array.dtype for array in arrays if array is not None]
    double = not given or any(dtype == np.float64 for dtype in given)
    return jax.dtypes.canonicalize_dtype(np.float64 if double else np.float32)


def fresh(tree: Tree) -> Tree:
    """The tree with copies of its NumPy leaves.

    JAX remembers the precision in which it traced a NumPy array, and fails when the same object
    comes back in the other one. So a user's arrays are never handed to it themselves.
    """
    return jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def cast(tree: Tree, dtype: np.dtype) -> Tree:
    """The tree with its floating-point leaves in `dtype`."""

    def convert(leaf: Array) -> Array:
        floating = jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)
        return jnp.asarray(leaf, dtype) if floating else leaf

    return jax.tree.map(convert, fresh(tree))


def to_host(tree: Tree) -> Tree:
    """The tree with NumPy leaves, which are safe to use outside `driver_precision`."""
    return jax.tree.map(np.asarray, tree)


def to_device(tree: Tree, dtype: np.dtype) -> Tree:
    """The tree with its leaves on the default device, in `dtype`."""

    def placed(leaf: Array) -> Array:
        if isinstance(leaf, jax.Array) and leaf.dtype == dtype:
            return leaf
        return jax.device_put(np.asarray(leaf, dtype))

    return jax.tree.map(placed, tree)


def dtype_name(dtype: DTypeLike | None, platform: str) -> str:
    """A driver's precision by name. `None` means float64, or float32 on a TPU."""
    if dtype is None:
        return "float32" if platform == "tpu" else "float64"
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = str(dtype)
    if name not in ("float32", "float64"):
        raise unknown("dtype", name, ["float32", "float64"])
    return name


@contextlib.contextmanager
def driver_precision(dtype: DTypeLike | None = None) -> Iterator[np.dtype]:
    """Compute in `dtype` in this thread, whatever JAX's setting. Use outside transforms only."""
    if is_traced(jax.device_put(np.zeros((), np.int32))):
        raise JaxtpError(
            "This function runs on the host and cannot be called inside jit or scan. "
            "Call it outside; kernel, condition and wasserstein can be traced."
        )
    name = dtype_name(dtype, local_devices()[0].platform)
    # Drivers spread their own batches over the devices. But a thread that has left a mesh shares
    # no compilation with the others, so it is left only if there is one.
    has_mesh = not jax.sharding.get_abstract_mesh().empty
    with (
        jax.enable_x64(name == "float64"),
        jax.default_matmul_precision("highest"),
        usual_promotion(),
        jax.set_mesh(None) if has_mesh else contextlib.nullcontext(),
    ):
        yield np.dtype(name)


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """For small differences, whatever the driver's precision. A TPU leaves them to the CPU."""
    platform = "cpu" if local_devices()[0].platform == "tpu" else None
    with use_platform(platform), driver_precision("float64"):
        yield


def or_float64(dtype: np.dtype) -> str:
    """The end of a sentence of advice: a driver's way to more precision, if there is one."""
    return "" if dtype == np.float64 else ', or use dtype="float64"'
