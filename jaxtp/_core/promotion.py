"""JAX's usual rules of promotion, which our formulas rely on whatever the caller has set."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """Broadcast between ranks, and mix dtypes, in this thread. It is also a decorator.

    A custom derivative needs it too, since JAX traces that after its function has returned.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
