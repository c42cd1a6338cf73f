"""Priors on the variances: accuracy, the precision of the gap, and σ² as a shared latent.

Name the jobs to run. `benchmarks.neal` has the hard cases.
"""

import argparse
import functools

import jax
from numpyro.distributions import HalfCauchy

import jaxtp
from benchmarks.common import header, print_misses, row, run_jobs, timed
from tests.hyperpriors import problems
from tests.hyperpriors.problems import ANSWERS, problem

KEY = jax.random.key(0)
measure = functools.partial(jaxtp.distance_to_limit, KEY, progress=False)


def _times(width, estimate):
    return jaxtp.Estimate(width * estimate.value, width * estimate.se)


def references(_):
    """The worst miss over the means, the spreads, the hyperparameters and any evidence."""

    def draw(*arguments, width, method):
        options = {"method": method, "log_evidence": method == "hmc", "progress": False}
        return jaxtp.sample_posterior(KEY, *arguments, width=width, **options)

    print_misses(problems, draw)


def precision(_):
    """The first call of each kind includes compilation."""
    header("Problem", "Width", "marginal × width", "Relative error", "s")
    for name in ANSWERS:
        for width in (16, 4096):
            gap, seconds = timed(measure, *problem(name), width=width, rtol=0.05)
            value, se = gap.marginal
            row(name, width, _times(width, gap.marginal), se / value, seconds)
        term, seconds = timed(jaxtp.expand, KEY, *problem(name), progress=False)
        row(name, "expand", term.marginal, term.marginal.se / term.marginal.value, seconds)


def mixture(_):
    """A half-Cauchy σ is integrated out, unless a field has a prior, however tight."""
    header("σ²", "Width", "marginal × width", "joint_lower × width", "joint_upper × width", "s")
    prior = jaxtp.ScaleMixture(HalfCauchy(1.0), 0.1, on="sigma")
    for way, bias_var in (("integrated out", 1.0), ("a shared latent", "log_normal(0, 0.001)")):
        model = jaxtp.Model(jaxtp.MLP(2, "erf", 5.0, 5.0, readout_bias_var=bias_var), prior)
        for width in (16, 1024):
            measure(model, *jaxtp.datasets.sine(), width=width)
            gap, seconds = timed(measure, model, *jaxtp.datasets.sine(), width=width)
            figures = gap.marginal, gap.joint_lower, gap.joint_upper
            row(way, width, *(each and _times(width, each) for each in figures), seconds)


if __name__ == "__main__":
    run_jobs(argparse.ArgumentParser(description=__doc__), (references, precision, mixture))
