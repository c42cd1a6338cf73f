"""Effective draws per second: `auto` and `gibbs` against NumPyro's NUTS.

For every sampler the measure is the least bulk effective size, over f at the test points and
ln σ², of four chains or independent runs. It is rank-normalised and counts the disagreement
between chains, so frozen chains and repeated draws lower it. jaxtp's own figure, which also
watches the hidden layers, caps it. Compilation and warm-up are timed apart.

NUTS is warmed up once, and its four chains branch from there, which can only flatter it. They
run first in turn and then side by side on the cores, and the faster way counts. Where its warm-up
does not fit in the time budget, its rate is a bound: the gradients that one chain took each second,
times the cores, over the gradients that an effective draw cost it at the narrower width. That cost
grows with the dimension. Where `gibbs` does not finish warming up, it has no rate.
"""

import argparse
import functools
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from numpyro.infer import NUTS

import jaxtp
from benchmarks.common import describe_machine, header, row, timed
from jaxtp._core.cores import count_cores
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import driver_precision
from jaxtp._numerics.mixing import mixing
from jaxtp.finite.problem import build_problem
from jaxtp.finite.run.driver import start_run
from tests.references import problem

CASES = [("sine", 128), ("sine", 1024), ("surface", 64), ("surface", 256)]
WARMUP, CHAINS = 500, 4


def least_ess(f, sigma2):
    """From arrays with axes (chain, draw, …)."""
    return mixing(np.concatenate([f, np.log(sigma2)[..., None]], axis=2)).ess


def nuts(name, width, seconds, costs):
    """NUTS on the whitened weights and σ², with NumPyro's default adaptation."""
    model, x, y, x_test = problem(name)
    kernel = NUTS(jaxtp.numpyro_model(model, width))

    def transition(state):
        state = kernel.sample(state, (x, y), {})
        layers = tuple((state.z[f"w{i}"], state.z[f"b{i}"]) for i in range(1, model.net.depth + 2))
        f = jaxtp.apply(model.net, jaxtp.Weights(layers, state.z["sigma2"]), x_test)
        return state, (f, jax.numpy.exp(state.z["sigma2"]), state.num_steps)

    def prepare():
        state = kernel.init(jax.random.key(0), WARMUP, None, (x, y), {})
        return state, jax.jit(transition).lower(state).compile()

    def advance(state, count, limit):
        start, draws = time.perf_counter(), []
        while len(draws) < count and time.perf_counter() - start < limit:
            state, record = step(state)
            draws.append(jax.device_get(record))
        return state, draws

    (state, step), compiling = timed(prepare)
    known, cores = name in costs, min(count_cores(), CHAINS)
    (state, draws), warming = timed(advance, state, WARMUP, seconds / (5 if known else 1))
    if len(draws) < WARMUP:
        speed = cores * sum(draw[2] for draw in draws) / warming
        rate = speed / costs[name] if known else cores * len(draws) / warming
        return rate, True, compiling, warming, f"{len(draws)} iterations, {speed:.0f} gradients/s"

    states = [state._replace(rng_key=key) for key in jax.random.split(state.rng_key, CHAINS)]
    chains, speed = [[] for _ in states], 0.0
    for threads in (1, cores):
        run = functools.partial(advance, count=500, limit=seconds / 4 * threads / CHAINS)
        start = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            states, parts = zip(*pool.map(run, states), strict=True)
        spent = time.perf_counter() - start
        speed = max(speed, sum(draw[2] for part in parts for draw in part) / spent)
        chains = [chain + part for chain, part in zip(chains, parts, strict=True)]
    length = min(map(len, chains))
    f, sigma2, steps = (np.array([[d[i] for d in c[:length]] for c in chains]) for i in range(3))
    cost = costs[name] = steps.sum() / least_ess(f, sigma2)
    note = f"{length} draws a chain, {cost:.0f} gradients each effective one"
    return speed / cost, False, compiling, warming, note


def importance(name, width, draws):
    """Four whole calls of `auto`, pilot and diagnostics included."""

    def call(seed):
        key = jax.random.key(seed)
        return jaxtp.sample_posterior(key, *problem(name), width=width, num_samples=draws)

    first = timed(call, CHAINS)[1]
    runs, spent = timed(lambda: [call(seed) for seed in range(CHAINS)])
    ess = least_ess(np.stack([r.f for r in runs]), np.stack([r.sigma2 for r in runs]))
    ess = min(ess, sum(r.diagnostics.ess for r in runs))
    return (
        ess / spent,
        False,
        max(first - spent / CHAINS, 0.0),
        0.0,
        f"importance, {draws} draws a run",
    )


def ours(name, width, method, seconds):
    with driver_precision() as dtype:
        options = SamplerOptions(method)
        checked = build_problem(*problem(name), width, dtype, options)
        run, choosing = timed(start_run, jax.random.key(0), checked, options)
        sampler = run.sampler
        if sampler.name == "importance":
            return importance(name, width, 10_000)
        warmup = sampler.num_warmup

        def advance(iterations, limit):
            start = time.perf_counter()
            while run.state.iteration < iterations and time.perf_counter() - start < limit:
                run.advance()

        compiling = timed(sampler.advance, run.state._replace(iteration=warmup), run.tally)[1]
        warming = timed(advance, warmup, 0.7 * seconds)[1]
        done = run.state.iteration
        if done < warmup:
            return (
                None,
                False,
                compiling,
                warming,
                f"{done} iterations of 4 chains, still warming up",
            )
        sampling = timed(advance, warmup + 1000, 0.3 * seconds)[1]
        f, sigma2 = (
            values.reshape(CHAINS, run.store.count // CHAINS, -1)
            for values in run.column(lambda record: (record.f, record.sigma2))
        )
        ess = min(least_ess(f, sigma2[..., 0]), run.summary().diagnostics.ess)
    return (
        ess / sampling,
        False,
        compiling,
        choosing + warming,
        f"{sampler.name}, {f.shape[1]} draws a chain",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=150, help="the budget of NUTS in each case"
    )
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    costs = {}
    header("Problem", "Width", "Sampler", "ESS/s", "Against NUTS", "Compile s", "Warm-up s", "Run")
    for name, width in (CASES[index] for index in arguments.cases):
        results = {
            "NUTS": nuts(name, width, arguments.seconds, costs),
            "auto": ours(name, width, "auto", 150),
            "gibbs": ours(name, width, "gibbs", arguments.seconds / 2),
        }
        base, base_is_bound = results["NUTS"][:2]
        for label, (rate, is_bound, *rest) in results.items():
            shown = (
                "none" if rate is None else f"{'≤ ' * is_bound}{rate:,.{0 if rate > 99 else 3}f}"
            )
            ratio = f"{'≥ ' * base_is_bound}{rate / base:,.1f}" if rate and label != "NUTS" else ""
            row(name, width, label, shown, ratio, *rest)


if __name__ == "__main__":
    main()
