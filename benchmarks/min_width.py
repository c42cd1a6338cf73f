"""The 1/n term over the sampled `marginal`, at `min_width`, where it should be within 20%.

A sampled figure whose diagnostics failed has a question mark.
Name the problems to run; by default all.
"""

import argparse
import warnings
from pathlib import Path

import jax

import jaxtp
from benchmarks import problems
from benchmarks.common import describe_machine, header, row


def ratio(problem, constant, width):
    gap = jaxtp.distance_to_limit(
        jax.random.key(width),
        *problem,
        width=width,
        marginals_only=True,
        num_samples=2000,
        rtol=0.03,
        budget=0.12,
        progress=False,
    )
    value = constant / width / gap.marginal.value
    # Stopping short of rtol only widens the error, which is shown.
    failed = [problem for problem in gap.diagnostics.problems if "rtol" not in problem]
    return (
        f"{value:.2f} ± {value * gap.marginal.se / gap.marginal.value:.2f}{'?' if failed else ''}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--uci", type=Path, required=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jaxtp.SamplerWarning)
    describe_machine()
    varied = problems.varied(arguments.uci)
    header("Problem", "`min_width`", "The term over the sampled distance")
    for name in arguments.problems or varied:
        problem = varied[name]
        expansion = jaxtp.expand(jax.random.key(0), *problem, rtol=0.02, progress=False)
        least = expansion.min_width
        row(name, least, ratio(problem, expansion.marginal.value, least))
        jax.clear_caches()


if __name__ == "__main__":
    main()
