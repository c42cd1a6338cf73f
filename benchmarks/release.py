"""This checkout against a release, in one run: time, memory, and whether the answers agree.

Pass a checkout of the release as --release; both run in this environment. Each job is a fresh
process with nothing cached, and the two take turns. Name the jobs to run; by default all.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import describe_machine, header, row

HERE = Path(__file__).parent.parent
DISTANCES = (
    "joint_lower",
    "joint_upper",
    "marginal",
    "max_marginal",
    "coupling",
    "sinkhorn",
    "sinkhorn_floor",
)

KERNELS = """
import json, time, jax, numpy as np, jaxtp
jax.config.update("jax_enable_x64", True)
best = {}
for name, rows in [("erf", 4000), ("relu", 4000), ("tanh", 500), ("elu", 100)]:
    kernel = lambda x: jaxtp.kernel(jaxtp.MLP(3, name, 2.0, 0.1), x)
    x = np.random.default_rng(0).normal(size=(rows, 16))
    for mode, fn, inputs in [
        ("float64", kernel, x),
        ("float32", kernel, x.astype(np.float32)),
        ("gradient", jax.grad(lambda x: kernel(x).sum()), x[: rows // 2]),
    ]:
        fn, inputs, times = jax.jit(fn), jax.numpy.asarray(inputs), []
        fn(inputs).block_until_ready()
        while len(times) < 3 or sum(times) < 0.7:
            start = time.perf_counter()
            fn(inputs).block_until_ready()
            times.append(time.perf_counter() - start)
        best[f"{name}, {mode}"] = min(times)
print(json.dumps(best))
"""

DEEP = """
import sys, jax, jaxtp
model = jaxtp.Model(jaxtp.MLP(int(sys.argv[1]), "erf", 5.0, 5.0), jaxtp.InverseGamma(3.0, 2.0, 0.1))
x, y, x_test = jaxtp.datasets.sine()
jaxtp.distance_to_limit(jax.random.key(0), model, x, y, x_test, width=256, num_samples=200)
"""


class Ran(NamedTuple):
    began: float
    seconds: float
    peak_gb: float
    output: str


def run(checkout, folder, *arguments, cache=None, cores=None):
    """Run Python on a checkout's code. Commands keep their programs in `cache`, in the folder."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    if cache is not None:
        environment["JAX_COMPILATION_CACHE_DIR"] = str(folder / cache)
    command = [sys.executable, *map(str, arguments)]
    if cores is not None:
        command = ["taskset", "-c", ",".join(map(str, cores)), *command]
    with tempfile.TemporaryFile("w+") as output:
        began = time.time()
        child = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.time() - began
        if status:
            raise SystemExit(f"This failed in {checkout}: {' '.join(command)}")
        output.seek(0)
        return Ran(began, seconds, usage.ru_maxrss * 1024 / 1e9, output.read())


def process(checkout, *arguments):
    """`run` in the checkout itself, with nothing cached."""
    with tempfile.TemporaryDirectory() as cache:
        return run(checkout, checkout, *arguments, cache=cache)


def compare_sweeps(label, arguments, *flags):
    header(label, "Release s", "Now s", "Ratio", "Release GB", "Now GB", "Worst disagreement")
    for _ in range(arguments.rounds):
        tables, seconds, peaks = [], [], []
        for checkout in (arguments.release, HERE):
            with tempfile.TemporaryDirectory() as out:
                ran = process(checkout, "-m", "jaxtp", "sweep", "--out", out, *flags)
                tables.append(pd.read_csv(Path(out) / "results.csv"))
            seconds.append(ran.seconds)
            peaks.append(ran.peak_gb)
        old, new = tables
        scores = np.array(
            [(old[d] - new[d]) / np.hypot(old[f"{d}_se"], new[f"{d}_se"]) for d in DISTANCES]
        )
        worst_distance, worst_cell = np.unravel_index(np.abs(scores).argmax(), scores.shape)
        agreement = (
            f"{np.abs(scores).max():.1f} se ({DISTANCES[worst_distance]} at width "
            f"{new.width[worst_cell]}) of {scores.size} figures, root mean square "
            f"{np.sqrt(np.mean(scores**2)):.2f}; {new.resolved.sum()} of {len(new)} resolved"
        )
        row("", *seconds, seconds[1] / seconds[0], *peaks, agreement)
    for table in tables:
        print(f"\n{table.drop(columns=['setting', 'layer_widths', 'seed']).to_string(index=False)}")


def yacht_sweep(arguments):
    flags = "--target", "resistance", "--rows", 40, "--widths", "16,64,256,1024,4096"
    compare_sweeps("40 rows of yacht", arguments, "--data", arguments.uci / "yacht.csv", *flags)


def kernels(arguments):
    rounds = [
        [
            json.loads(process(checkout, "-c", KERNELS).output)
            for checkout in (arguments.release, HERE)
        ]
        for _ in range(arguments.rounds)
    ]
    header("Kernel", "Release s", "Now s", "Ratio")
    for case in rounds[0][0]:
        old, new = (min(each[side][case] for each in rounds) for side in (0, 1))
        row(case, old, new, new / old)


def depth(arguments):
    header("200 draws at width 256", "Depth", "Seconds", "Peak GB")
    for name, checkout, depths in [
        ("release", arguments.release, (5, 50)),
        ("now", HERE, (5, 50, 500)),
    ]:
        for layers in depths:
            ran = process(checkout, "-c", DEEP, layers)
            row(name, layers, ran.seconds, ran.peak_gb)


JOBS = {job.__name__: job for job in (yacht_sweep, kernels, depth)}


def parsed(description, jobs, rounds, release=None):
    """The command line of a comparison. Without a default, the release must be named."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("jobs", nargs="*", default=list(jobs), help=", ".join(jobs))
    parser.add_argument(
        "--release",
        type=lambda text: Path(text).absolute(),
        default=release,
        required=release is None,
    )
    parser.add_argument("--uci", type=lambda text: Path(text).absolute(), default="uci")
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser.parse_args()


def main():
    arguments = parsed(__doc__, JOBS, rounds=2)
    describe_machine()
    for job in arguments.jobs:
        JOBS[job](arguments)


if __name__ == "__main__":
    main()
