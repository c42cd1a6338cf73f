"""Kernels against Neural Tangents: depth 3, 16 features, both jitted, in one run.

Neural Tangents needs an environment of its own (see docs/benchmarks.md); pass its Python as
--peer. The two take turns, and each figure is the best of their repeats.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import in_child, peak_gb, timed
from benchmarks.peer import Timed, parse_arguments, race

SIZES = {"erf": 4000, "relu": 4000, "tanh": 500}
MODES = ("float64", "float32", "gradient")


def kernel_function(library, name):
    if library == "jaxtp":
        import jaxtp

        return lambda x: jaxtp.kernel(jaxtp.MLP(3, name, 2.0, 0.1), x)
    from neural_tangents import stax

    activation = {
        "erf": stax.Erf(),
        "relu": stax.Relu(),
        "tanh": stax.ElementwiseNumerical(jnp.tanh, 25),
    }
    layers = [stax.Dense(1, 2**0.5, 0.1**0.5), activation[name]] * 3
    kernel = stax.serial(*layers, stax.Dense(1, 1.0, 1.0))[2]
    return lambda x: kernel(x, None, "nngp")


def measure(library):
    results = {}
    for name, size in SIZES.items():
        for mode in MODES:
            # The peer computes in float64 whenever JAX allows it, whatever the inputs.
            jax.config.update("jax_enable_x64", mode != "float32")
            kernel = kernel_function(library, name)
            # The peer's gradient holds every intermediate, so it is taken at half the size.
            x = np.random.default_rng(0).normal(
                size=(size // 2 if mode == "gradient" else size, 16)
            )
            x = jnp.asarray(x)
            fn = jax.jit(jax.grad(lambda x, k=kernel: k(x).sum()) if mode == "gradient" else kernel)
            corner, times = np.asarray(fn(x)[:40, :40]).tolist(), []
            while len(times) < 2 or sum(times) < 1.5:
                times.append(timed(lambda fn=fn, x=x: fn(x).block_until_ready())[1])
            results[f"{name} {mode}"] = Timed(min(times), corner, len(x))
    return results


def memory():
    kernel, x = kernel_function("jaxtp", "erf"), np.random.default_rng(0).normal(size=(20_000, 16))
    kernel(x[:600]).block_until_ready()
    before = peak_gb()
    result, seconds = timed(lambda: kernel(x).block_until_ready())
    return before, peak_gb(), result.nbytes / 1e9, seconds


def main():
    arguments = parse_arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    if arguments.child:
        return print(
            json.dumps(memory() if arguments.child == "memory" else measure(arguments.child))
        )
    race("benchmarks.kernels", arguments)
    before, peak, size, seconds = in_child("benchmarks.kernels", "--child", "memory")
    print(
        f"\n20,000 rows: {seconds:.1f} s, peak {peak:.2f} GB, of which {before:.2f} GB before; "
        f"the rest is {(peak - before) / size:.2f} times the result."
    )


if __name__ == "__main__":
    main()
