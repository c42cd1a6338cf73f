"""Time and memory of a sweep as one of its sizes grows tenfold. Name the sizes; by default all.

Each sweep is a fresh process with nothing cached, on `sine` at width 256 with 1,000 draws.
"""

import argparse
import json
import os
import tempfile
import time
import warnings

import numpy as np

from benchmarks.common import describe_machine, header, in_child, peak_gb, row

USUAL = {"depth": 2, "test_points": 8, "outputs": 1, "cells": 1}
SIZES = {"depth": (5, 50, 500), "test_points": (8, 80, 800), "outputs": (1, 10), "cells": (13, 130)}


def measure(depth, test_points, outputs, cells):
    began = time.perf_counter()
    import jax

    import jaxtp
    from jaxtp._core.options.sampling import DistanceOptions
    from jaxtp.sweeps.plan.plan import make_plan
    from jaxtp.sweeps.plan.rows import Split
    from jaxtp.sweeps.plan.timing import peak_bytes

    warnings.simplefilter("ignore", jaxtp.SamplerWarning)
    x, y, _ = jaxtp.datasets.sine()
    y = np.column_stack([np.roll(y, shift) for shift in range(outputs)])
    data = x, y, np.linspace(-1.5, 1.5, test_points)
    model = jaxtp.Model(jaxtp.MLP(depth, "erf", 5.0, 5.0), jaxtp.InverseGamma(3.0, 2.0, 0.1))
    key, options = jax.random.key(0), {"num_samples": 1000}
    with tempfile.TemporaryDirectory() as out:
        study = jaxtp.sweep(
            key, model, *data, widths=[256], seeds=range(cells), out=out, progress=False, **options
        )
    (task,) = make_plan(key, model, Split(*data), [256], [0], DistanceOptions(**options)).tasks
    return {
        "seconds": time.perf_counter() - began,
        "in_cells": study.table.seconds.sum(),
        "gb": peak_gb(),
        "estimate": peak_bytes(task) / 1e9,
        "method": study.table.method[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return print(json.dumps(measure(**arguments.child)))
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    describe_machine()
    header("Size", "Value", "Seconds", "Of them in cells", "GB", "Estimated GB", "Method")
    for name in arguments.names:
        for value in SIZES[name]:
            result = in_child("benchmarks.sizes", "--child", json.dumps(USUAL | {name: value}))
            row(name, value, *result.values())


if __name__ == "__main__":
    main()
