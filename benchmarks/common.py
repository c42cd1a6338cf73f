"""What the benchmarks share."""

import json
import os
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

RESULTS = Path("benchmark-results")


def timed(fn, *args, **kwargs):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    result = fn(*args, **kwargs)
    return result, time.perf_counter() - start


def peak_gb():
    """This process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_child(module, *arguments, python=sys.executable):
    """Run a module in a fresh process, and return the JSON on its last line of output."""
    command = [python, "-m", module, *map(str, arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def row(*cells):
    """Print a row of a Markdown table."""
    print(
        "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*names):
    """Start a Markdown table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def describe_machine():
    import jax

    print(f"JAX {jax.__version__}, {jax.devices()[0].device_kind}, {os.cpu_count()} cores")


def uci_table(folder, name):
    """A whole table, with the target last."""
    return np.loadtxt(Path(folder) / f"{name}.csv", delimiter=",", skiprows=1)


def uci_split(folder, name, index):
    """(x, y, x_test, y_test) of one standard split."""
    table = uci_table(folder, name)
    line = (Path(folder) / f"{name}.splits.txt").read_text().splitlines()[index]
    test = np.isin(np.arange(len(table)), np.array(line.split(), int))
    return table[~test, :-1], table[~test, -1], table[test, :-1], table[test, -1]


def run_jobs(parser, jobs):
    """Run those of these functions that the command names, each on the parsed arguments."""
    import jax

    import jaxtp

    by_name = {job.__name__: job for job in jobs}
    parser.add_argument("jobs", nargs="+", choices=by_name)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)  # For NUTS.
    describe_machine()
    warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # The tables say what passed.
    for name in arguments.jobs:
        by_name[name](arguments)


def print_misses(problems, draw):
    """Each sampler's worst miss on a module of reference problems, in the limit and at two widths.

    `draw(*problem, width=, method=)` samples one.
    """
    header("Problem", "Method", "Limit", "Width 8", "Width 2")
    for name in problems.ANSWERS:
        for method in ("importance", "hmc", "gibbs"):
            misses = []
            for width in (np.inf, 8, 2):
                draws = draw(*problems.problem(name), width=width, method=method)
                miss = problems.worst(draws, problems.answer(name, width))
                misses.append(f"{miss:.1f}{'' if draws.diagnostics.ok else ' (flagged)'}")
            row(name, method, *misses)
