"""Regression on the standard UCI splits. Name the parts to run; by default all.

splits  test scores of the estimator's defaults, of the Gaussian limit with the architecture that
        it chose, and of scikit-learn's Gaussian process. Finished splits are kept and reused.
speed   fitting one architecture against scikit-learn, on concrete
few     the estimator on 20, 50 and 100 random rows, against itself with one scale for all features
small   the limits under six treatments of σ², on 10, 20 and 50 training rows
"""

import argparse
import dataclasses
import itertools
import json
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jaxtp
from benchmarks.common import RESULTS, describe_machine, header, row, timed, uci_split, uci_table
from benchmarks.problems import OTHER_PRIORS
from jaxtp.limit.fitting.fit import FIT_ROWS, random_subset
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.scaling import scaling_of
from jaxtp.regression.selection import fit_regressor
from jaxtp.sklearn import StudentTRegressor


class Peer:
    """scikit-learn's Gaussian process, ARD Matérn 5/2 plus noise. Like ours it fits on a subset."""

    def __init__(self, x, y):
        self.scaling, rows = scaling_of(x), random_subset(None, len(x), FIT_ROWS)
        kernel = kernels.ConstantKernel() * kernels.Matern(
            np.ones(x.shape[1]), nu=2.5
        ) + kernels.WhiteKernel(0.05)
        self.process = GaussianProcessRegressor(kernel, normalize_y=True).fit(
            self.scaling.apply(x[rows]), y[rows]
        )
        if len(rows) < len(x):
            self.process.set_params(kernel=self.process.kernel_, optimizer=None).fit(
                self.scaling.apply(x), y
            )

    def predict(self, x):
        return self.process.predict(self.scaling.apply(x))

    def law(self, x):
        return stats.norm(*self.process.predict(self.scaling.apply(x), return_std=True))

    def predict_interval(self, x):
        return self.law(x).interval(0.9)

    def log_predictive_density(self, x, y):
        return self.law(x).logpdf(y)


def scores(fitted, x, y):
    lower, upper = fitted.predict_interval(x)
    return {
        "nll": -fitted.log_predictive_density(x, y).mean(),
        "rmse": np.sqrt(np.mean((fitted.predict(x) - y) ** 2)),
        "coverage": np.mean((lower <= y) & (y <= upper)),
    }


def refitted(regressor, model, fixed):
    x, y = regressor.x_scaling.apply(regressor.x), regressor.y_scaling.apply(regressor.y)
    return dataclasses.replace(
        regressor, model=jaxtp.fit(model, x, y, fixed=fixed, progress=False).model
    )


def gaussian_limit(student):
    prior = student.model.prior
    return refitted(
        student,
        jaxtp.Model(student.model.net, jaxtp.Fixed(prior.scale, prior.scale * prior.noise_ratio)),
        (),
    )


def ours_on_split(x, y, *test):
    student, seconds = timed(StudentTRegressor().fit, x, y)
    gaussian, more = timed(gaussian_limit, student.regressor_)
    return {
        "Student-t limit": scores(student, *test) | {"seconds": seconds},
        "Gaussian limit": scores(gaussian, *test) | {"seconds": seconds + more},
    }


def peer_on_split(x, y, *test):
    peer, seconds = timed(Peer, x, y)
    return {"scikit-learn": scores(peer, *test) | {"seconds": seconds}}


def mean_and_error(values, digits=2):
    return f"{values.mean():.{digits}f} ± {values.sem():.{digits}f}"


def splits(arguments):
    (folder := RESULTS / "uci").mkdir(parents=True, exist_ok=True)
    header("Data", "Model", "Splits", "NLL", "RMSE", "90% coverage", "Seconds a split")
    for name in arguments.data:
        for method in (ours_on_split, peer_on_split):
            results = []
            for index in range(arguments.splits):
                if not (path := folder / f"{name}-{method.__name__}-{index}.json").exists():
                    path.write_text(json.dumps(method(*uci_split(arguments.uci, name, index))))
                results.append(json.loads(path.read_text()))
            for model in results[0]:
                table = pd.DataFrame([result[model] for result in results])
                figures = (
                    mean_and_error(table.nll),
                    mean_and_error(table.rmse),
                    f"{table.coverage.mean():.0%}",
                )
                row(name, model, len(table), *figures, table.seconds.mean())


def speed(arguments):
    header("Split", "jaxtp s (two erf layers)", "scikit-learn s", "Ratio")
    for index in range(5):  # The first includes compilation.
        x, y = uci_split(arguments.uci, "concrete", index)[:2]
        ours, peer = timed(StudentTRegressor("erf", 2).fit, x, y)[1], timed(Peer, x, y)[1]
        row(index, ours, peer, peer / ours)


def few_rows_scores(table, count, seed):
    """Scores on up to 1,000 other rows: of the defaults, of one scale, and by the fit's report."""
    shuffled = np.random.default_rng(seed).permutation(table)
    train, test = shuffled[:count], shuffled[count : count + 1000]
    x, y, x_test, y_test = train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
    fitted = StudentTRegressor(average=False).fit(x, y).regressor_
    own = scores(fitted, x_test, y_test)
    shared = scores(fit_regressor(x, y, fixed=["input_scale"], average=False), x_test, y_test)
    reported = fitted.summarise()
    return own | {
        "gain": shared["nll"] - own["nll"],
        "reported_rmse": np.sqrt(np.mean((reported["mean"] - y) ** 2)),
        "reported_coverage": np.mean((reported["lower"] <= y) & (y <= reported["upper"])),
    }


def few(arguments):
    def report(name, count, results):
        by_table = results.groupby("data").mean()
        row(
            name,
            count,
            mean_and_error(results.groupby("seed").nll.mean()),
            mean_and_error(results.groupby("seed").gain.mean()),
            f"{results.coverage.mean():.1%}",
            f"{results.reported_coverage.mean():.1%}",
            f"{(by_table.reported_rmse / by_table.rmse).mean():.2f}",
        )

    header(
        "Data",
        "Rows",
        "NLL",
        "One scale: NLL more",
        "90% coverage",
        "Reported coverage",
        "Reported RMSE / true",
    )
    for count in arguments.rows:
        tables = []
        for name in arguments.data:
            table = uci_table(arguments.uci, name)
            results = [few_rows_scores(table, count, seed) for seed in range(10)]
            tables.append(pd.DataFrame(results).assign(data=name, seed=range(10)))
            report(name, count, tables[-1])
        report("all", count, pd.concat(tables))


def averaged(arguments):
    """Each fit is scored with its members, and without them."""
    header("Data", "Rows", "NLL", "Not averaged: NLL more", "Coverage", "Not averaged", "Most s")
    for count in arguments.rows:
        results = []
        for name, seed in itertools.product(arguments.data, range(10)):
            shuffled = np.random.default_rng(seed).permutation(uci_table(arguments.uci, name))
            train, test = shuffled[:count], shuffled[count : count + 1000]
            fitted, seconds = timed(fit_regressor, train[:, :-1], train[:, -1], average=True)
            own, plain = (
                scores(each, test[:, :-1], test[:, -1])
                for each in (fitted, dataclasses.replace(fitted, members=()))
            )
            more = {"gain": plain["nll"] - own["nll"], "plain": plain["coverage"]}
            results.append(own | more | {"data": name, "seed": seed, "seconds": seconds})
        table = pd.DataFrame(results)
        for name, part in [*table.groupby("data", sort=False), ("all", table)]:
            by_seed = part.groupby("seed")
            figures = mean_and_error(by_seed.nll.mean()), mean_and_error(by_seed.gain.mean())
            shares = f"{part.coverage.mean():.1%}", f"{part.plain.mean():.1%}"
            row(name, count, *figures, *shares, float(part.seconds.max()))


def small_models(x, y):
    """The network stays as in the paper's Figure 3, so that only the treatment of σ² differs."""
    net = jaxtp.MLP(2, "erf", 2.0, 2.0)
    student = Regressor(
        jaxtp.Model(net, jaxtp.InverseGamma(3.0, 2.0, 0.1)),
        x,
        y,
        scaling_of(x),
        scaling_of(y),
        True,
    )
    # σ² is the prior's mean, or else its maximum-likelihood value, y′A⁻¹y / rows.
    posterior = jaxtp.condition(
        student.model, student.x_scaling.apply(x), student.y_scaling.apply(y)
    ).sigma2
    variances = {"fixed": 1.0, "fitted": 2 * (float(posterior.b) - 2.0) / len(y)}
    priors = {name: jaxtp.Fixed(variance, 0.1 * variance) for name, variance in variances.items()}
    for name, (family, values) in OTHER_PRIORS.items():
        priors[name] = jaxtp.ScaleMixture.named(family, noise_ratio=0.1, **values)
    return {"student": student} | {
        name: dataclasses.replace(student, model=jaxtp.Model(net, prior))
        for name, prior in priors.items()
    }


def small(arguments):
    header(
        "Data",
        "Rows",
        "Student-t NLL",
        "Fixed σ²: NLL more",
        "Fitted σ²: NLL more",
        *(f"{name}: NLL more" for name in OTHER_PRIORS),
        "90% coverage, in that order",
    )
    for name in arguments.data:
        for count in (10, 20, 50):
            results = []
            for index in range(arguments.splits):
                x, y, *test = uci_split(arguments.uci, name, index)
                rows = np.random.default_rng(index).permutation(len(x))[:count]
                results.append(
                    {k: scores(m, *test) for k, m in small_models(x[rows], y[rows]).items()}
                )
            nll, coverage = (
                pd.DataFrame(results).map(lambda s, f=field: s[f]) for field in ("nll", "coverage")
            )
            gaps = (mean_and_error(nll[model] - nll.student) for model in nll.columns[1:])
            row(
                name,
                count,
                f"{nll.student.mean():.2f}",
                *gaps,
                ", ".join(f"{c:.0%}" for c in coverage.mean()),
            )


PARTS = {"splits": splits, "speed": speed, "few": few, "averaged": averaged, "small": small}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--uci", required=True, help="the folder of NAME.csv and NAME.splits.txt")
    parser.add_argument("--data", nargs="+", default=["yacht", "energy", "concrete", "power"])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--rows", nargs="+", type=int, default=[20, 50, 100])
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    describe_machine()
    for part in chosen.parts:
        PARTS[part](chosen)
