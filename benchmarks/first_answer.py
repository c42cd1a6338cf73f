"""How long a new user waits: this checkout against a release, in one run.

Pass a checkout of the release as --release; both run in this environment, and take turns. Each
time is the median over the rounds, from the start of a fresh process.
"""

import compileall
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import describe_machine, header, row
from benchmarks.release import DISTANCES, HERE, parsed, run

EXAMPLE = re.search(r"```python\n(.*?)```", (HERE / "README.md").read_text(), re.S)[1]
OTHER_WIDTHS = """
import time
start = time.perf_counter()
for width in (64, 256):
    jaxtp.distance_to_limit(key, model, x, y, x_test, width=width)
print((time.perf_counter() - start) / 2)
"""
GRID = """
widths = [16, 64, 256, 1024]
[grid]
weight_var = [1.0, 2.0, 3.0, 5.0]
bias_var = [1.0, 5.0]
"""
TARGETS = {
    "jaxtp sweep, with an empty cache": 2.5,
    "The same with a warm cache": 3,
    "Its first cell, with an empty cache": 2.5,
    "The README's example": 2.5,
    "jaxtp expand": 1.5,
    "jaxtp fit of two erf layers on yacht": 2.5,
    "distance_to_limit at another width": 2,
}


class Round(NamedTuple):
    seconds: list[float]  # In the order of TARGETS.
    peak_gb: float
    table: pd.DataFrame


def one_round(checkout, uci, seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sweep = "-m", "jaxtp", "sweep", "--seeds", seed, "--out"
        cold = run(checkout, folder, *sweep, "cold", cache="sweep")
        first = min(path.stat().st_mtime for path in folder.glob("cold/cells/*.npz")) - cold.began
        warm = run(checkout, folder, *sweep, "warm", cache="sweep")
        example = run(checkout, folder, "-c", EXAMPLE)
        expand = run(checkout, folder, "-m", "jaxtp", "expand", cache="expand")
        named = "--target", "resistance", "--activation", "erf", "--depth", 2, "--out", "model.npz"
        fit = run(checkout, folder, "-m", "jaxtp", "fit", uci / "yacht.csv", *named, cache="fit")
        second = float(run(checkout, folder, "-c", EXAMPLE + OTHER_WIDTHS).output.split()[-1])
        times = [cold.seconds, warm.seconds, first, example.seconds, expand.seconds, fit.seconds]
        return Round([*times, second], cold.peak_gb, pd.read_csv(folder / "cold/results.csv"))


def waits(arguments):
    rounds = [
        [one_round(checkout, arguments.uci, seed) for checkout in (arguments.release, HERE)]
        for seed in range(arguments.rounds)
    ]
    sides = list(zip(*rounds, strict=True))
    old, new = (np.median([each.seconds for each in side], axis=0) for side in sides)
    header("Work", "Release s", "Now s", "Times as fast", "Target")
    for (work, target), before, now in zip(TARGETS.items(), old, new, strict=True):
        row(work, before, now, before / now, target)
    header("The cold sweep", "Release GB", "Now GB")
    row("Peak memory", *(max(each.peak_gb for each in side) for side in sides))

    old, new = (pd.concat([each.table for each in side], ignore_index=True) for side in sides)
    header("Distance", "Relative error over the release's", "Disagreement in errors", "Worst")
    for name in DISTANCES:
        ratios = (new[f"{name}_se"] / new[name]) / (old[f"{name}_se"] / old[name])
        scores = (old[name] - new[name]) / np.hypot(old[f"{name}_se"], new[f"{name}_se"])
        row(name, np.exp(np.log(ratios).mean()), np.sqrt(np.mean(scores**2)), scores.abs().max())


def workers(arguments):
    cores = sorted(os.sched_getaffinity(0))
    seconds = []
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as name:
            (Path(name) / "grid.toml").write_text(GRID)
            command = "-m", "jaxtp", "sweep", "grid.toml", "--workers", count
            seconds.append(
                run(HERE, Path(name), *command, cache="cache", cores=cores[:count]).seconds
            )
    header("Eight settings at four widths", "One worker, one core", "Two and two", "Times as fast")
    row("With an empty cache", *seconds, seconds[0] / seconds[1])


JOBS = {job.__name__: job for job in (waits, workers)}


def main():
    arguments = parsed(__doc__, JOBS, rounds=3, release=HERE)
    describe_machine()
    for checkout in (arguments.release, HERE):  # As installing them would.
        compileall.compile_dir(checkout / "jaxtp", quiet=1)
    for job in arguments.jobs:
        JOBS[job](arguments)


if __name__ == "__main__":
    main()
