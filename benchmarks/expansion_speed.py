"""The time and memory of `expand`, each job in a fresh process with nothing cached.

Name the jobs to run; by default all. `sampling` is the same distance from a Markov chain.
`depths` is the first round of neurons on 600 rows of power, without the kernels.
"""

import argparse
import math
from pathlib import Path

from benchmarks.common import describe_machine, header, row, timed
from benchmarks.scale import process

TARGETS = {"sine": 0.01, "concrete_100_relu": 0.03, "concrete_900": 0.05, "power_5000": 0.05}
JOBS = [*TARGETS, "sampling", "depths"]
WIDTH = 2048


def expand(uci, name, rtol):
    import jax

    import jaxtp
    from benchmarks import problems

    if name == "power_5000":
        model = problems.reference(uci, "concrete_900")[0]
        problem = model, *problems.random_rows(uci, "power", 5000)
    else:
        problem = problems.reference(uci, name)
    expansion = jaxtp.expand(jax.random.key(0), *problem, rtol=rtol)
    print(expansion, "joint from", expansion.joint_lower, "to", expansion.joint_upper)
    return expansion


def sampling(uci, draws=800, chains=2, warmup=100):
    import jax

    import jaxtp
    from benchmarks import problems

    expansion, own_seconds = timed(expand, uci, "concrete_300", 0.05)
    gap, seconds = timed(
        jaxtp.distance_to_limit,
        jax.random.key(0),
        *problems.reference(uci, "concrete_300"),
        width=WIDTH,
        method="hmc",
        num_samples=draws,
        num_chains=chains,
        num_warmup=warmup,
        marginals_only=True,
    )
    own = expansion.at(WIDTH).marginal
    print(f"expand: {own} in {own_seconds:.0f} s. hmc: {gap.marginal} in {seconds:.0f} s.")
    print(gap.diagnostics, gap.reasons)
    # A chain's variance falls as one over its time after warm-up.
    needed = seconds * draws / (draws + chains * warmup) * (gap.marginal.se / own.se) ** 2
    print(f"For the same error hmc needs {needed:.0f} s: {math.floor(needed / own_seconds)} times.")


def depths(uci):
    import jax

    import jaxtp
    from benchmarks import problems

    rows = problems.random_rows(uci, "power", 600)
    header("Depth", "Seconds", "A layer")
    for depth in (2, 2, 4, 8, 16):  # The first compiles.
        model = jaxtp.Model(jaxtp.MLP(depth, "erf", 2.0, 2.0), problems.STUDENT)
        _, seconds = timed(
            jaxtp.expand, jax.random.key(0), model, *rows, rtol=0.9, keep_kernels=False
        )
        row(depth, seconds, seconds / depth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--uci", type=Path, required=True)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for job in arguments.jobs:
        if not arguments.child:
            process(job, "-m", __spec__.name, job, "--child", "--uci", arguments.uci)
        elif job == "sampling":
            sampling(arguments.uci)
        elif job == "depths":
            depths(arguments.uci)
        else:
            expand(arguments.uci, job, TARGETS[job])
    if not arguments.child:
        describe_machine()


if __name__ == "__main__":
    main()
