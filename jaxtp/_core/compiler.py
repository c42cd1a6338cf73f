"""Options for XLA's compiler on a CPU. They change a program's speed, and nothing else."""

from collections.abc import Callable
from typing import TypeVar

import jax

Result = TypeVar("Result")

# Handing a small product to a pool of threads takes longer than the product.
_ON_ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def jit_on_one_thread(fn: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit` for products that are tiny, or small and in float32. It slows any others down."""
    tuned, plain = jax.jit(fn, compiler_options=_ON_ONE_THREAD), jax.jit(fn)

    def call(*arguments: object) -> Result:
        try:
            return tuned(*arguments)
        except jax.errors.JaxRuntimeError:
            # XLA's options come and go between releases. Any other error is raised again.
            return plain(*arguments)

    return call
