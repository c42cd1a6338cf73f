"""Large statistical checks. Name the parts to run; by default all.

errors   coverage and size of the error bars of `marginal`, over 400 seeds
ranks    simulation-based calibration of each method
surface  `hmc` against `gibbs` on the hard problem, at width 32
sigma2   effective draws of σ² per iteration of `gibbs`, at widths 8 and 256
"""

import argparse
import warnings

import jax
import numpy as np

import jaxtp
from benchmarks.common import header, row
from jaxtp._numerics.mixing import mixing
from tests.calibration import misfit_score, simulate, uniformity
from tests.references import problem, worst_disagreement

SINE = problem("sine")
SEEDS = 400


def errors():
    header("Method", "Width", "Precise value", "Coverage of 95%", "Reported error / spread")
    cases = [
        ("importance", 8, 4000),
        ("importance", 128, 4000),
        ("hmc", 8, 1200),
        ("hmc", 128, 800),
        ("gibbs", 8, 1200),
        ("gibbs", 64, 600),
    ]
    precise = {
        width: jaxtp.distance_to_limit(
            jax.random.key(10**6), *SINE, width=width, num_samples=200_000, marginals_only=True
        ).marginal
        for width in (8, 64, 128)
    }
    for method, width, draws in cases:
        options = {"method": method, "num_samples": draws, "marginals_only": True}
        if method == "gibbs" and width > 8:  # Its iterations are slow, and it needs few.
            options["num_warmup"] = 50
        gaps = [
            jaxtp.distance_to_limit(jax.random.key(seed), *SINE, width=width, **options)
            for seed in range(SEEDS)
        ]
        values, se = np.array([gap.marginal for gap in gaps]).T
        covered = np.mean(np.abs(values - precise[width].value) < 1.96 * se)
        ratio = np.sqrt(np.mean(se**2)) / values.std(ddof=1)
        row(method, width, precise[width], f"{covered:.1%}", ratio)


def rank_test():
    header("Method", "Data sets", "p-value of uniform ranks", "Misfit, in standard errors")
    for method, count in [("importance", 1000), ("hmc", 400), ("gibbs", 200)]:
        found = simulate(method, count, 100)
        row(method, count, uniformity(found.ranks), misfit_score(found))


def surface():
    header("Method", "R-hat", "Effective draws", "Divergences", "ok")
    runs = []
    for method, draws in [("hmc", 2000), ("gibbs", 1600)]:
        options = {"method": method, "num_samples": draws, "num_warmup": 200}
        runs.append(
            jaxtp.sample_posterior(jax.random.key(0), *problem("surface"), width=32, **options)
        )
        found = runs[-1].diagnostics
        row(method, f"{found.r_hat:.3f}", round(found.ess), found.divergences, found.ok)
    print(f"\nLargest disagreement: {worst_disagreement(*runs):.1f} standard errors")


def sigma2():
    header("Width", "Effective draws of σ² per iteration")
    for width in (8, 256):
        options = {"method": "gibbs", "num_samples": 1000, "num_warmup": 60, "num_chains": 2}
        draws = jaxtp.sample_posterior(jax.random.key(0), *SINE, width=width, **options)
        row(width, mixing(draws.sigma2.reshape(2, -1, 1)).ess / 1000)


PARTS = {"errors": errors, "ranks": rank_test, "surface": surface, "sigma2": sigma2}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    warnings.simplefilter("ignore", jaxtp.SamplerWarning)
    for part in parser.parse_args().parts:
        PARTS[part]()
