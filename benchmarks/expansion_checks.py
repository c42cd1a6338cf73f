"""Whether the 1/n term is right: against references, against sampling, and over seeds.

Name the checks to run; by default all.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxtp
from benchmarks import problems
from benchmarks.common import describe_machine, header, row
from tests.references import EXPANSIONS
from tests.sampled import CASES, agreement, predicted_shifts, sampled_shifts

FIGURES = ("marginal", "mean_shift", "std_shift", "log_evidence_shift", "kernel_shift")
BOUNDS = ("max_marginal", "joint_lower", "joint_upper")


def expand(seed, problem, **options):
    return jaxtp.expand(jax.random.key(seed), *problem, progress=False, **options)


def references(uci):
    """Misses are in combined standard errors."""
    header("Problem", "`marginal`", "Reference", "Miss", "Largest miss of `mean_shift`")
    for name, entry in EXPANSIONS.items():
        rtol = 0.03 if "table" in entry else 0.01
        found = predicted_shifts(expand(0, problems.reference(uci, name), rtol=rtol))
        misses = [agreement(found[n], (entry[n], entry[f"{n}_se"])).miss for n in FIGURES[:2]]
        known = f"{entry['marginal']:.3g} ± {entry['marginal_se']:.2g}"
        row(name, str(found["marginal"]), known, *(f"{miss:.1f}" for miss in misses))


def samplers(uci):
    """The largest miss in combined standard errors, and that of predicting no shift at all."""
    header("Case", "Widths", *FIGURES)
    for name, case in CASES.items():
        found = predicted_shifts(expand(0, case.problem, rtol=0.01).at(case.widths))
        sampled = sampled_shifts(jax.random.key(1), case, draws=100_000)
        scores = (agreement(found[figure], sampled[figure]) for figure in FIGURES)
        row(name, case.widths, *(f"{miss:.1f} ({signal:.0f})" for miss, signal in scores))
        jax.clear_caches()


def errors(uci, seeds=40):
    """The reported error over the spread between seeds, at the default rtol."""
    header("Problem", *FIGURES, *BOUNDS)
    varied = problems.varied(uci)
    for name in ("sine", "sine_relu_10", "yacht_40", "concrete_100_relu"):
        runs = [expand(seed, varied[name]) for seed in range(seeds)]
        found = [predicted_shifts(run) | {n: getattr(run, n) for n in BOUNDS} for run in runs]
        ratios = []
        for figure in (*FIGURES, *BOUNDS):
            values, reported = np.moveaxis(np.array([each[figure] for each in found]), 1, 0)
            ratios.append(np.sqrt(np.mean(reported**2) / np.mean(values.var(axis=0, ddof=1))))
        row(name, *(f"{ratio:.2f}" for ratio in ratios))


def main():
    checks = {check.__name__: check for check in (references, samplers, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=checks, help=", ".join(checks))
    parser.add_argument("--uci", type=Path, required=True)
    arguments = parser.parse_args()
    describe_machine()
    for name in arguments.checks:
        print(f"\n{checks[name].__doc__}")
        checks[name](arguments.uci)


if __name__ == "__main__":
    main()
