"""Convolutional and tangent kernels against Neural Tangents, both jitted, in float64.

Neural Tangents needs an environment of its own (see docs/benchmarks.md); pass its Python as
--peer. The two take turns, and each figure is the best of their repeats. Then come
all of scikit-learn's digits with pooling.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import in_child, peak_gb, timed
from benchmarks.peer import Timed, parse_arguments, race

SHAPES = {
    "Flatten": (600, 8, 8, 1),
    "GlobalAvgPool": (60, 8, 8, 1),
    "Dense, tangent kernel": (4000, 16),
}


def network(case):
    """Three ReLU layers: 3 × 3 convolutions, or dense ones."""
    import jaxtp
    from jaxtp import layers

    if case.startswith("Dense"):
        return jaxtp.Sequential(*[layers.Dense(2.0, 0.1), "relu"] * 3, layers.Dense(1.0, 1.0))
    hidden = [layers.Conv(3, 2.0, 0.1), "relu"] * 3
    return jaxtp.Sequential(*hidden, getattr(layers, case)(), layers.Dense(1.0, 1.0))


def kernel_function(library, case):
    kind = "ntk" if "tangent" in case else "nngp"
    if library == "jaxtp":
        import jaxtp

        return lambda x: jaxtp.kernel(network(case), x, kind=kind)
    from neural_tangents import stax

    if case.startswith("Dense"):
        hidden = [stax.Dense(1, 2**0.5, 0.1**0.5), stax.Relu()] * 3
    else:
        convolution = stax.Conv(1, (3, 3), padding="SAME", W_std=2**0.5, b_std=0.1**0.5)
        hidden = [convolution, stax.Relu()] * 3 + [getattr(stax, case)()]
    kernel = stax.serial(*hidden, stax.Dense(1, 1.0, 1.0))[2]
    return lambda x: kernel(x, None, kind)


def best_seconds(fn):
    times = []
    while len(times) < 3 or sum(times) < 1.5:
        times.append(timed(lambda: jax.block_until_ready(fn()))[1])
    return min(times)


def measure(library):
    results = {}
    for case, shape in SHAPES.items():
        x = jnp.asarray(np.random.default_rng(0).normal(size=shape))
        kernel = jax.jit(kernel_function(library, case))
        corner = np.asarray(kernel(x)[:20, 20:40]).tolist()
        results[case] = Timed(best_seconds(lambda kernel=kernel, x=x: kernel(x)), corner, len(x))
    return results


def digits():
    from sklearn.datasets import load_digits

    x = load_digits().images[..., None] / 8 - 1
    kernel, seconds = timed(lambda: np.asarray(kernel_function("jaxtp", "GlobalAvgPool")(x)))
    return len(kernel), seconds, peak_gb()


def main():
    arguments = parse_arguments(__doc__)
    jax.config.update("jax_enable_x64", True)
    if arguments.child:
        result = digits() if arguments.child == "digits" else measure(arguments.child)
        return print(json.dumps(result))
    race("benchmarks.architectures", arguments)
    rows, seconds, peak = in_child("benchmarks.architectures", "--child", "digits")
    print(f"\n{rows:,} digits with GlobalAvgPool: {seconds:.0f} s, and a peak of {peak:.2f} GB.")


if __name__ == "__main__":
    main()
