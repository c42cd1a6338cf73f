"""Time and memory of whole jobs, each in a fresh process with nothing cached.

Name the jobs to run; by default all. Those on real data need --uci.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import RESULTS, describe_machine, timed, uci_split


def process(label, *arguments):
    """Run Python with an empty compilation cache, and report its time and peak memory."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        child = subprocess.Popen([sys.executable, "-u", *map(str, arguments)], env=environment)
        (_, status, usage), seconds = timed(os.wait4, child.pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    print(f"== {label}: {seconds:.2f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB\n", flush=True)


def sweep(label, *flags):
    RESULTS.mkdir(exist_ok=True)
    process(
        label,
        "-m",
        "jaxtp",
        "sweep",
        "--out",
        tempfile.mkdtemp(prefix="sweep-", dir=RESULTS),
        *flags,
    )


def yacht_sweep(uci):
    flags = "--target", "resistance", "--rows", 40, "--widths", "16,64,256,1024,4096"
    sweep("40 rows of yacht", "--data", uci / "yacht.csv", *flags)


def startup(uci):
    programs = {
        "import jax": ["-c", "import jax"],
        "import jax and all of jaxtp": ["-c", "import jax; from jaxtp import *"],
        "import jaxtp": ["-c", "import jaxtp"],
        "jaxtp --help": ["-m", "jaxtp", "--help"],
    }
    for label, arguments in programs.items():
        command = [sys.executable, *arguments]
        best = min(
            timed(subprocess.run, command, capture_output=True, check=True)[1] for _ in range(5)
        )
        print(f"== {label}: {best:.2f} s")


def sine_sampler():
    import jax

    import jaxtp
    from tests.references import problem

    return jaxtp, jax.random.key(0), *problem("sine")


def widths(uci):
    jaxtp, *arguments = sine_sampler()
    jaxtp.sample_posterior(*arguments, width=64, num_samples=16)
    for width in (1024, 8192, 65_536):
        seconds = timed(jaxtp.sample_posterior, *arguments, width=width, num_samples=512)[1]
        print(f"width {width}: {seconds / 512 * 1e3:.1f} ms a draw")


def wide_distance(uci):
    jaxtp, *arguments = sine_sampler()
    marginal = jaxtp.distance_to_limit(*arguments, width=16_384).marginal
    print(f"width 16,384: marginal {marginal}, an error of {marginal.se / marginal.value:.1%}")


def many_points(uci):
    jaxtp, *arguments, _ = sine_sampler()
    draws = jaxtp.sample_posterior(
        *arguments, np.linspace(-2, 2, 20_000), width=64, marginals_only=True
    )
    print(f"4,000 draws at 20,000 points: largest std {draws.predictive.std.max():.3f}")


def yacht_posterior(uci):
    jaxtp, key, *_ = sine_sampler()
    x, y, x_test, _ = uci_split(uci, "yacht", 0)
    data = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std(), (x_test - x.mean(0)) / x.std(0)
    model = jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 2.0), jaxtp.InverseGamma(3.0, 2.0, 0.1))
    print(jaxtp.sample_posterior(key, model, *data, width=256, num_samples=1000))


def power(uci):
    from jaxtp.sklearn import StudentTRegressor

    x, y, x_test, y_test = uci_split(uci, "power", 0)
    fitted = StudentTRegressor().fit(x, y)
    nll = -fitted.log_predictive_density(x_test, y_test).mean()
    rmse = np.sqrt(np.mean((fitted.predict(x_test) - y_test) ** 2))
    print(f"{len(x)} rows: NLL {nll:.2f}, RMSE {rmse:.2f}")


COMMANDS = {job.__name__: job for job in (yacht_sweep, startup)}
CALLS = {job.__name__: job for job in (widths, wide_distance, many_points, yacht_posterior, power)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=[*COMMANDS, *CALLS], help=", ".join(COMMANDS | CALLS)
    )
    parser.add_argument(
        "--uci", type=Path, default=Path("uci"), help="the folder of the UCI tables"
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.child:
        describe_machine()
    for job in arguments.jobs:
        if arguments.child or job in COMMANDS:
            (COMMANDS | CALLS)[job](arguments.uci)
        else:
            process(job, "-m", "benchmarks.scale", "--child", "--uci", arguments.uci, job)


if __name__ == "__main__":
    main()
