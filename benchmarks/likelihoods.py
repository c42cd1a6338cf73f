"""Labels, counts and outliers: accuracy, error bars, speed, the 1/n term, and the classifier.

Name the jobs to run. `speed` and `term` need `--neal`, a folder with Neal's `binary.csv`.
"""

import argparse
import dataclasses
import functools
import itertools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from scipy import special, stats

import jaxtp
from benchmarks.common import header, peak_gb, print_misses, row, run_jobs, timed
from jaxtp._core.cores import count_cores
from jaxtp._numerics.mixing import mixing
from jaxtp.likelihoods import Bernoulli, Categorical
from tests.likelihoods import problems
from tests.likelihoods.problems import ANSWERS, linear_problem, problem, worst

KEY = jax.random.key(0)
CHAINS, NUTS_WARMUP = 4, 300
sample = functools.partial(jaxtp.sample_posterior, progress=False)
measure = functools.partial(jaxtp.distance_to_limit, progress=False)


def references(_):
    """The worst miss over the means, standard deviations, probabilities and the evidence."""
    print_misses(problems, functools.partial(sample, KEY, num_samples=8000))


def linear(_):
    header("Linear network, 300 rows", "Method", "Worst miss", "Effective draws", "Passes", "s")
    for width, method in [
        (math.inf, "auto"),
        (8, "hmc"),
        (8, "gibbs"),
        (8, "importance"),
        (512, "importance"),
    ]:
        arguments, exact = linear_problem(width)
        options = {"width": width, "method": method, "num_samples": 1000, "budget": 0.1}
        draws, seconds = timed(sample, KEY, *arguments, **options)
        row(
            width, method, worst(draws, exact), draws.diagnostics.ess, draws.diagnostics.ok, seconds
        )


def precision(_):
    """The first call includes compilation."""
    header("Width", "total_variation × width", "Relative error", "Draws", "s")
    for width in (16, 4096):
        gap, seconds = timed(measure, KEY, *problem("binary"), width=width, rtol=0.05)
        value, se = gap.total_variation
        row(width, jaxtp.Estimate(width * value, width * se), se / value, gap.num_samples, seconds)


def coverage(arguments):
    """The truth is the mean of runs with other seeds and 16 times the draws."""
    header("Width", "Distance", "Truth × width", "Bias, in errors", "Share of 95% intervals")
    for width in (16, 4096):

        def run(seed, draws, width=width):
            return measure(jax.random.key(seed), *problem("binary"), width=width, num_samples=draws)

        long = [run(10_000 + seed, 64_000) for seed in range(4)]
        gaps = [run(seed, 4000) for seed in range(arguments.seeds)]
        for name in ("total_variation", "marginal"):
            truths = np.array([getattr(gap, name) for gap in long])
            truth = jaxtp.Estimate(*width * truths.mean(axis=0) / [1, math.sqrt(len(long))])
            values, errors = width * np.transpose([getattr(gap, name) for gap in gaps])
            misses = (values - truth.value) / errors
            row(width, name, truth, float(misses.mean()), float(np.mean(np.abs(misses) < 1.96)))


def _neal(folder, rows):
    table = np.loadtxt(Path(folder) / "binary.csv", delimiter=",", skiprows=1)
    return problem("binary")[0], table[:rows, :2], table[:rows, 2], table[300:308, :2]


def _nuts(model, x, y, x_test, width, seconds):
    """Effective draws a second after warm-up, from four chains that share the cores."""
    from numpyro.infer import NUTS

    kernel = NUTS(jaxtp.numpyro_model(model, width))

    @jax.jit
    def step(state):
        state = kernel.sample(state, (x, y), {})
        layers = tuple((state.z[f"w{i}"], state.z[f"b{i}"]) for i in range(1, model.net.depth + 2))
        return state, jaxtp.apply(
            model.net, jaxtp.Weights(layers, np.log(model.prior.mean)), x_test
        )

    def chain(state):
        start, draws = time.perf_counter(), []
        while time.perf_counter() - start < seconds * threads / CHAINS:
            state, f = step(state)
            draws.append(np.asarray(f))
        return draws

    state, threads = kernel.init(KEY, NUTS_WARMUP, None, (x, y), {}), min(count_cores(), CHAINS)
    for _ in range(NUTS_WARMUP):
        state, _ = jax.block_until_ready(step(state))
    states = [state._replace(rng_key=key) for key in jax.random.split(state.rng_key, CHAINS)]
    with ThreadPoolExecutor(threads) as pool:
        chains, spent = timed(lambda: list(pool.map(chain, states)))
    length = min(map(len, chains))
    chances = special.expit([each[:length] for each in chains])
    return mixing(chances).ess / length * sum(map(len, chains)) / CHAINS / spent


def speed(arguments):
    """Compilation is left out on both sides, and NUTS's warm-up too, but not the default's.

    The first measure is the bulk effective size of the slowest probability over the draws of f.
    The second is that probability's variance over the square of `probabilities_se`.
    """
    header("Rows", "Width", "Method", "NUTS", "By f", "Ratio", "By probabilities_se", "Ratio")
    for rows, width in ((40, 128), (300, 64)):
        data = _neal(arguments.neal, rows)
        peer = _nuts(*data, width, seconds=20)
        sample(KEY, *data, width=width)
        keys = jax.random.split(KEY, CHAINS)
        runs, spent = timed(lambda: [sample(key, *data, width=width) for key in keys])  # noqa: B023
        chances = special.expit([run.f for run in runs])
        by_f = min(mixing(chances).ess, sum(run.diagnostics.ess for run in runs)) / spent
        squares = np.mean([run.probabilities_se**2 for run in runs], axis=0)
        by_se = float(CHAINS * np.min(chances.var(axis=(0, 1)) / squares) / spent)
        method = runs[0].diagnostics.method
        row(rows, width, method, float(peer), by_f, float(by_f / peer), by_se, float(by_se / peer))


def term(arguments):
    header("Rows", "total_variation of expand", "s", "Sampled, times the width", "Width")
    for rows, width in ((8, 1024), (40, 1024), (300, None)):
        data = _neal(arguments.neal, rows)
        found, seconds = timed(
            jaxtp.expand, KEY, *data, rtol=0.05 if width else 0.1, progress=False
        )
        sampled = None
        if width:
            value, se = measure(KEY, *data, width=width, num_samples=16_000).total_variation
            sampled = jaxtp.Estimate(width * value, width * se)
        row(rows, found.total_variation, seconds, sampled, width)


def digits(_):
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = (x[order] - x.mean(axis=0)) / x.std(), y[order]
    model = jaxtp.Model(jaxtp.MLP(2, "relu", 2.0, 0.1), jaxtp.Fixed(9.0), Categorical(10))
    draws, seconds = timed(
        sample, KEY, model, x[:500], y[:500], x[500:700], width=64, num_samples=6000
    )
    wrong = float(np.mean(draws.probabilities.argmax(axis=1) != y[500:700]))
    header("Method", "Effective draws", "Passes", "s", "GB", "Error rate")
    checks = draws.diagnostics
    row(checks.method, checks.ess, checks.ok, seconds, peak_gb(), wrong)


def classifier(arguments):
    """The peer has standardised inputs, and fits the scale and the length of an RBF kernel."""
    from sklearn import datasets
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from jaxtp.sklearn import LimitClassifier

    header(
        *("Table", "Folds", "Log loss", "s", "The peer's", "s", "The exact limit's"),
        *("Mean total variation from it", "Largest"),
    )
    for name in arguments.tables:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))
        if len(x) > 1000:  # For time, a fifth of this table trains.
            folds = [(train[:360], test) for test, train in folds[:2]]
        figures = []
        for train, test in folds:
            own, seconds = timed(LimitClassifier().fit, x[train], y[train])
            rbf = kernels.ConstantKernel() * kernels.RBF(math.sqrt(x.shape[1]))
            peer = make_pipeline(StandardScaler(), GaussianProcessClassifier(rbf))
            _, peer_seconds = timed(peer.fit, x[train], y[train])
            inputs = own.classifier_.standardised(x)
            options = {"width": math.inf, "marginals_only": True}
            exact = sample(KEY, own.model_, inputs[train], y[train], inputs[test], **options)
            chances = own.model_.likelihood._by_class(exact.probabilities.reshape(len(test), -1))[
                :, 0
            ]
            found = own.predict_proba(x[test])
            apart = np.abs(found - chances).sum(axis=1) / 2
            losses = [
                log_loss(y[test], each) for each in (found, peer.predict_proba(x[test]), chances)
            ]
            figures.append(
                [losses[0], seconds, losses[1], peer_seconds, losses[2], apart.mean(), apart.max()]
            )
        row(
            name,
            len(folds),
            *np.mean(figures, axis=0)[:-1].tolist(),
            float(np.max(figures, axis=0)[-1]),
        )


def averaged(_):
    """The classifier on random rows of a table, over ten seeds, scored on the others."""
    from sklearn import datasets

    from jaxtp.classification.fitting import fit_classifier

    header("Table", "Rows", "Log loss", "Not averaged: log loss more", "Most s")
    for name, count in itertools.product(("breast_cancer", "wine", "iris"), (20, 50, 100)):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        classes, figures = list(map(str, np.unique(y))), []
        for seed in range(10):
            train, test = np.split(np.random.default_rng(seed).permutation(len(x)), [count])
            fitted, seconds = timed(fit_classifier, x[train], y[train], classes, average=True)
            own, plain = (
                -np.log(each.predict_proba(x[test])[np.arange(len(test)), y[test]]).mean()
                for each in (fitted, dataclasses.replace(fitted, members=()))
            )
            figures.append([own, plain - own, seconds])
        own, gain, _ = map(jaxtp.Estimate, np.mean(figures, axis=0), stats.sem(figures))
        row(name, count, own, gain, float(np.max(figures, axis=0)[-1]))


def rates(_):
    header("Likelihood", "total_variation", "marginal", "joint_lower")
    cases = {name: problem(name) for name in ANSWERS}
    model, *data = cases["binary"]
    cases["binary, probit"] = jaxtp.Model(model.net, jaxtp.Fixed(3.0), Bernoulli("probit")), *data
    cases["binary, InverseGamma(3, 18)"] = (
        jaxtp.Model(model.net, jaxtp.InverseGamma(3, 18), Bernoulli()),
        *data,
    )
    cases["binary, temperature 0.5"] = (
        jaxtp.Model(model.net, model.prior, Bernoulli(temperature=0.5)),
        *data,
    )
    widths = [16, 64, 256, 1024, 4096]
    for name, case in cases.items():
        study = jaxtp.sweep(
            KEY, *case, widths=widths, num_samples=16_000, expansion=False, progress=False
        )
        found = [
            study.rates["default"].get(each)
            for each in ("total_variation", "marginal", "joint_lower")
        ]
        row(name, *found)


JOBS = (references, linear, precision, coverage, speed, term, digits, classifier, averaged, rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neal", default="neal", help="the folder of Neal's examples")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--tables", nargs="+", default=["breast_cancer", "wine", "digits"])
    run_jobs(parser, JOBS)


if __name__ == "__main__":
    main()
