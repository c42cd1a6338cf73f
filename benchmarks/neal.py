"""Neal's three examples under priors on every variance: his scores, speed, and score by width.

Name the folder of his tables, and the jobs to run.
"""

import argparse
import functools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import InverseGamma
from scipy import stats

import jaxtp
from benchmarks.common import RESULTS, header, row, run_jobs, timed
from jaxtp._core.cores import count_cores
from jaxtp._numerics.mixing import mixing
from jaxtp.likelihoods import Bernoulli, Categorical
from jaxtp.plot.canvas import grid, save_figure

KEY = jax.random.key(0)
TEST_ROWS, BUDGET = 1000, 2
CHAINS, NUTS_WARMUP = 4, 500
WIDTHS = (2, 4, 8, 16, 64, 256, math.inf)


def vague(times=1.0):
    return InverseGamma(0.25, 0.000625 * times)


def network(features, **others):
    values = {"weight_var": vague(features), "bias_var": vague(), "readout_weight_var": vague()}
    return jaxtp.MLP(1, "tanh", **values | {"readout_bias_var": 1e4} | others)


class Example(NamedTuple):
    model: jaxtp.Model
    rows: int
    width: int
    his: str


def examples():
    # He gives three_classes a prior that lets each feature matter or not. This one is ours.
    relevance = network(4, weight_var=4.0, input_scale="half_cauchy(1)", readout_bias_var=1.0)
    return {
        "regression": Example(
            jaxtp.Model(network(1), jaxtp.Fixed(1.0, vague())), 100, 8, "0.83 ± 0.02"
        ),
        "binary": Example(
            jaxtp.Model(network(2), jaxtp.Fixed(1.0), Bernoulli()),
            300,
            15,
            "−0.237 ± 0.017; 10.4% wrong",
        ),
        "three_classes": Example(
            jaxtp.Model(relevance, jaxtp.Fixed(1.0), Categorical(3)), 400, 8, "19.8% wrong"
        ),
    }


def _data(folder, name):
    table = np.loadtxt(Path(folder) / f"{name}.csv", delimiter=",", skiprows=1)
    train, test = table[: examples()[name].rows], table[-TEST_ROWS:]
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def _sample(folder, name, width, key=KEY, points=TEST_ROWS, **options):
    x, y, x_test, _ = _data(folder, name)
    options = {"width": width, "budget": BUDGET, "marginals_only": True, **options}
    model = examples()[name].model
    return jaxtp.sample_posterior(key, model, x, y, x_test[:points], progress=False, **options)


def _mean(values):
    return jaxtp.Estimate(float(values.mean()), float(stats.sem(values)))


def _wrong(draws, y):
    if (chances := draws.probabilities) is None:
        return None
    return float(np.mean((chances.argmax(axis=1) if chances.ndim > 1 else chances > 0.5) != y))


def scores(arguments):
    header("Example", "Width", "Log probability", "Wrong", "His", "Effective draws", "Passes", "s")
    for name in arguments.examples:
        *_, y = _data(arguments.folder, name)
        example = examples()[name]
        draws, seconds = timed(_sample, arguments.folder, name, example.width)
        score, checks = _mean(draws.noisy_predictive.log_prob(y)), draws.diagnostics
        row(
            name,
            example.width,
            score,
            _wrong(draws, y),
            example.his,
            checks.ess,
            checks.ok,
            seconds,
        )


def _slowest(by_name):
    """The least bulk effective size among hyperparameters with axes (chain, draw, …)."""
    columns = [np.log(each).reshape(*each.shape[:2], -1) for each in by_name.values()]
    return float(mixing(np.concatenate(columns, axis=2)).ess)


def _nuts(model, x, y, width, seconds):
    """The same a second, from four chains that share the cores, and the gradients of a draw."""
    from numpyro.infer import NUTS

    kernel = NUTS(jaxtp.numpyro_model(model, width))
    first = kernel.init(KEY, NUTS_WARMUP, None, (x, y), {})
    names = [name for name in first.z if name.endswith(("_var", "_scale"))]
    step = jax.jit(lambda state: kernel.sample(state, (x, y), {}))

    def warmed(key):
        state = first._replace(rng_key=key)
        for _ in range(NUTS_WARMUP):
            state = jax.block_until_ready(step(state))
        return state

    def chain(state):
        start, states = time.perf_counter(), []
        while time.perf_counter() - start < seconds * threads / CHAINS:
            state = jax.block_until_ready(step(state))
            states.append(state)
        return states

    threads = min(count_cores(), CHAINS)
    with ThreadPoolExecutor(threads) as pool:
        states = list(pool.map(warmed, jax.random.split(KEY, CHAINS)))
        chains, spent = timed(lambda: list(pool.map(chain, states)))
    length = min(map(len, chains))
    values = {n: np.exp([[s.z[n] for s in each[:length]] for each in chains]) for n in names}
    kept = CHAINS * length / sum(map(len, chains))
    gradients = np.mean([state.num_steps for each in chains for state in each])
    return _slowest(values) / kept / spent, float(gradients)


def speed(arguments):
    """Compilation is left out on both sides, and NUTS's warm-up too, but not the default's."""
    header("Example", "NUTS", "Its gradients a draw", "The default", "Method", "Ratio")
    for name in arguments.examples:
        x, y, *_ = _data(arguments.folder, name)
        example = examples()[name]
        peer, gradients = _nuts(example.model, x, y, example.width, arguments.seconds)
        run = functools.partial(_sample, arguments.folder, name, example.width, points=8)
        run(budget=1e-3)
        draws, seconds = timed(run)
        by_chain = {
            field: values.reshape(draws.num_chains, -1, *values.shape[1:])
            for field, values in draws.hyperparameters.items()
        }
        own = _slowest(by_chain) / seconds
        row(name, peer, gradients, own, draws.diagnostics.method, own / peer)


def widths(arguments):
    """Each error is that of the difference from the limit's score, over the test rows.

    A hollow point failed its checks.
    """
    header("Example", "Width", "Log probability", "Less the limit's", "Wrong", "Passes", "s")
    figure, axes = grid(1, len(arguments.examples), (3.6, 2.8))
    for ax, name in zip(axes.flat, arguments.examples, strict=True):
        *_, y = _data(arguments.folder, name)
        options, limit = {"num_samples": arguments.draws, "budget": arguments.budget}, None
        for width in reversed(WIDTHS):
            draws, seconds = timed(_sample, arguments.folder, name, width, **options)
            logs, ok = draws.noisy_predictive.log_prob(y), draws.diagnostics.ok
            limit = logs if limit is None else limit
            shift = _mean(logs - limit)
            row(name, width, _mean(logs), shift, _wrong(draws, y), ok, seconds)
            place = min(width, 4 * WIDTHS[-2])
            ax.errorbar(place, logs.mean(), shift.se, fmt="o", color="C0", mfc=None if ok else "w")
        ax.axhline(limit.mean(), color="0.6", linewidth=0.8, zorder=0)
        ax.set(xscale="log", xlabel="width", title=name)
        ax.set_xticks([*WIDTHS[:-1], 4 * WIDTHS[-2]], [*WIDTHS[:-1], "limit"])
        ax.minorticks_off()
    axes[0, 0].set_ylabel("mean log probability of a test row")
    RESULTS.mkdir(exist_ok=True)
    save_figure(figure, RESULTS / "neal.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--examples", nargs="+", default=["regression", "binary", "three_classes"])
    parser.add_argument("--seconds", type=float, default=60, help="of NUTS, after its warm-up")
    parser.add_argument("--draws", type=int, default=2000, help="at each width")
    parser.add_argument("--budget", type=float, default=0.25, help="at each width")
    run_jobs(parser, (scores, speed, widths))


if __name__ == "__main__":
    main()
