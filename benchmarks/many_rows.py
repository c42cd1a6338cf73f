"""The samplers on hundreds and thousands of rows. Name the parts to run; by default all.

concrete   900 rows at width 64 against a release, each in a fresh process with nothing cached
gradient   the time of a gradient on 8,000 rows of power, against 800
variance   the time and the error of `marginal` by `hmc`, against a release
linear     a linear network on 1,000 rows, against its exact posterior
seeds      the widest of those over several seeds
evidence   that of narrow linear networks with more features than rows, against the exact value
"""

import argparse
import json
import tempfile
from pathlib import Path

import jax
import numpy as np
from scipy import stats

import jaxtp
from benchmarks import problems
from benchmarks.common import describe_machine, header, row, timed
from benchmarks.release import HERE, process
from jaxtp._core.cores import serial_blas
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._numerics.estimate import Estimate
from jaxtp.finite.problem import build_problem
from jaxtp.finite.target import Target
from tests import linear as exactly

# The release has no `benchmarks.problems`, so a job gets its problem as JSON.
JOB = """
import json, sys, jax, numpy as np, jaxtp
driver, entry, data, options = json.loads(open(sys.argv[1]).read())
net = jaxtp.MLP(entry["depth"], entry["activation"], entry["weight_var"], entry["bias_var"])
model = jaxtp.Model(net, jaxtp.InverseGamma(**entry["prior"]))
result = getattr(jaxtp, driver)(jax.random.key(0), model, *map(np.array, data), **options)
found = result.diagnostics
print(json.dumps([found.method, found.r_hat, found.ess, getattr(result, "marginal", None)]))
"""


def run_job(checkout, arguments, driver, name, **options):
    """The method, R-hat, the effective draws and `marginal`; the seconds; and the peak GB."""
    model, *data = problems.reference(arguments.uci, name)
    net, prior = model.net, model.prior
    entry = {
        "depth": net.depth,
        "activation": net.activation[0].name,
        "weight_var": np.asarray(net.weight_var).tolist(),
        "bias_var": np.asarray(net.bias_var).tolist(),
        "prior": {field: float(getattr(prior, field)) for field in ("a", "b", "noise_ratio")},
    }
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump([driver, entry, [array.tolist() for array in data], options], file)
        file.flush()
        ran = process(checkout, "-c", JOB, file.name)
    return json.loads(ran.output), ran.seconds, ran.peak_gb


def concrete(arguments):
    header("Code", "Method", "R-hat", "Effective draws", "Seconds", "A second", "Peak GB")
    for label, checkout in (("release", arguments.release), ("now", HERE)):
        (method, r_hat, ess, _), seconds, peak = run_job(
            checkout, arguments, "sample_posterior", "concrete_900", width=64, num_samples=6000
        )
        row(label, method, f"{r_hat:.3f}", round(ess), seconds, ess / seconds, peak)


def gradient(arguments):
    header("Rows", "Milliseconds a gradient at width 64")
    model = problems.reference(arguments.uci, "concrete_900")[0]
    compiled = jax.jit(Target.gradient)
    for rows in (800, 8000):
        data = problems.random_rows(arguments.uci, "power", rows)
        problem = build_problem(model, *data, 64, np.dtype(float), SamplerOptions())
        target = jax.device_put(Target(problem, problem.width_tuple))
        given = target, target.sample_latent(jax.random.key(0))
        with serial_blas():
            times = [
                timed(lambda g: jax.block_until_ready(compiled(*g)), given)[1] for _ in range(99)
            ]
        row(rows, 1e3 * float(np.median(times)))


def variance(arguments):
    header(
        "Problem", "Width", "Code", "`marginal`", "Effective draws", "Seconds", "Time × variance"
    )
    for name, width in (("concrete_100_relu", 2048), ("concrete_300", 1024)):
        options = {"width": width, "method": "hmc", "num_samples": arguments.draws}
        for label, checkout in (("release", arguments.release), ("now", HERE)):
            (_, _, ess, marginal), seconds, _ = run_job(
                checkout,
                arguments,
                "distance_to_limit",
                name,
                num_warmup=arguments.warmup,
                **options,
            )
            found = Estimate(*marginal)
            row(name, width, label, str(found), round(ess), seconds, seconds * found.se**2)


def linear(arguments):
    """Misses are in standard errors. Those of the limit, in brackets, show the check's power."""
    header("Features", "Widths", "Method", "mean", "variance", "quartiles", "σ²", "evidence", "s")
    for features, widths, draws in ((1100, (48, 32), 800), (32, (1024,), 400)):
        model, *data = exactly.table_problem(1000, features, len(widths))
        options = {"width": widths, "num_samples": draws, "log_evidence": True}
        found, seconds = timed(jaxtp.sample_posterior, jax.random.key(0), model, *data, **options)
        own, limit = (
            exactly.misses(found, exactly.exact_posterior(model.prior, each, *data))
            for each in (widths, None)
        )
        misses = (f"{own[name]:.1f} ({limit[name]:.0f})" for name in own)
        row(features, widths, found.diagnostics.method, *misses, seconds)


def seeds(arguments):
    """A run has 17 scores, each from 20 batches. So an exact one has Student's t law."""
    model, *data = exactly.table_problem(1000, 32, 1)
    exact = exactly.exact_posterior(model.prior, (1024,), *data)
    options = {"width": 1024, "method": "hmc", "num_samples": 200, "num_warmup": 25}
    header("Seed", "Root mean square", "Worst", "Chance of one as bad", "Effective draws")
    each = []
    for seed in range(1, 1 + arguments.seeds):
        found = jaxtp.sample_posterior(jax.random.key(seed), model, *data, **options)
        each.append(np.concatenate(list(exactly.scores(found, exact).values())))
        worst = np.abs(each[-1]).max()
        chance = 1 - (1 - 2 * stats.t.sf(worst, 19)) ** len(each[-1])
        row(seed, np.sqrt(np.mean(each[-1] ** 2)), worst, chance, round(found.diagnostics.ess))
    pooled = np.sum(each, axis=0) / np.sqrt(len(each))
    row("pooled", np.sqrt(np.mean(pooled**2)), np.abs(pooled).max(), "", "")


def evidence(arguments):
    header("Rows", "Features", "Widths", "Prior", "Exact", "Annealed", "Checks", "Seconds")
    cases = [
        (400, 784, (16, 16), jaxtp.InverseGamma(3.0, 2.0, 0.1), 0.3),
        (200, 300, (8, 8), jaxtp.Fixed(1.0, 0.01), 0.1),
        (300, 500, (8,), jaxtp.Fixed(1.0, 0.1), 0.3),
        (300, 400, (32, 32), jaxtp.InverseGamma(3.0, 2.0, 1.0), 1.0),
    ]
    for rows, features, widths, prior, noise in cases:
        model = jaxtp.Model(exactly.linear_problem("student", 1, len(widths))[0].net, prior)
        data = exactly.wide_table(rows, features, noise)
        options = {"width": widths, "log_evidence": True, "progress": False}
        found, seconds = timed(jaxtp.sample_posterior, jax.random.key(0), model, *data, **options)
        exact = exactly.exact_posterior(prior, widths, *data).log_evidence
        checks = " ".join(found.diagnostics.problems) or "pass"
        row(rows, features, widths, prior, f"{exact:.2f}", found.log_evidence, checks, seconds)


def main():
    parts = {
        part.__name__: part for part in (concrete, gradient, variance, linear, seeds, evidence)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--uci", type=Path, required=True)
    parser.add_argument("--release", type=lambda text: Path(text).absolute())
    parser.add_argument("--draws", type=int, default=800, help="of the part `variance`")
    parser.add_argument("--warmup", type=int, help="of the same; by default each code's own")
    parser.add_argument("--seeds", type=int, default=6, help="of the part `seeds`")
    arguments = parser.parse_args()
    if {"concrete", "variance"} & set(arguments.parts) and arguments.release is None:
        parser.error("concrete and variance need --release, a checkout of the release")
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
