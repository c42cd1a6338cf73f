"""Options for XLA's compiler on a CPU. They change a program's speed, and nothing else."""

import functools

import jax
import numpy as np

Options = dict[str, str | int | bool]

# Handing a small product to a pool of threads takes longer than the product.
_ON_ONE_THREAD: Options = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


@functools.cache
def on_one_thread() -> Options:
    """For products that are tiny, or small and in float32. Any others are slower with these.

    XLA's options come and go between releases, and one that lacks any of these gets none.
    """
    try:
        jax.jit(jax.lax.neg).lower(np.float32(0)).compile(_ON_ONE_THREAD)
    except jax.errors.JaxRuntimeError:
        return {}
    return _ON_ONE_THREAD
