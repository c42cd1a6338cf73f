"""Kernels against Neural Tangents: depth 3, 16 features, both jitted, in one run.

Neural Tangents needs an environment of its own (see docs/benchmarks.md); pass its Python as
--peer. The two take turns, and each figure is the best of their repeats.
"""

import argparse
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import describe_machine, header, in_child, peak_gb, row, timed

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
            results[f"{name} {mode}"] = min(times), corner, len(x)
    return results


def memory():
    kernel, x = kernel_function("jaxtp", "erf"), np.random.default_rng(0).normal(size=(20_000, 16))
    kernel(x[:600]).block_until_ready()
    before = peak_gb()
    result, seconds = timed(lambda: kernel(x).block_until_ready())
    return before, peak_gb(), result.nbytes / 1e9, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the Python that has Neural Tangents")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    if arguments.child:
        return print(
            json.dumps(memory() if arguments.child == "memory" else measure(arguments.child))
        )
    if not arguments.peer:
        parser.error("--peer is required")
    describe_machine()
    rounds = [
        [
            in_child("benchmarks.kernels", "--child", library, python=python)
            for library, python in (("jaxtp", sys.executable), ("peer", arguments.peer))
        ]
        for _ in range(arguments.rounds)
    ]
    header("Case", "Rows", "jaxtp s", "Neural Tangents s", "Ratio", "Largest difference")
    for case in rounds[0][0]:
        ours, peer = (min(each[side][case] for each in rounds) for side in (0, 1))
        row(
            case,
            ours[2],
            ours[0],
            peer[0],
            peer[0] / ours[0],
            np.abs(np.subtract(ours[1], peer[1])).max(),
        )
    before, peak, size, seconds = in_child("benchmarks.kernels", "--child", "memory")
    print(
        f"\n20,000 rows: {seconds:.1f} s, peak {peak:.2f} GB, of which {before:.2f} GB before; "
        f"the rest is {(peak - before) / size:.2f} times the result."
    )


if __name__ == "__main__":
    main()
