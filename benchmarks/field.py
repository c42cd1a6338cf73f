"""Exact posteriors at the sizes of the field's papers, against two samplers of `log_density`.

Each run of jaxtp is a fresh process with nothing cached. The peers then start from its last draws,
each on a core of its own, and their rates are doubled. Warm-up is left out of every rate.
Name the problems to run; by default all.
"""

import argparse
import dataclasses
import json
import pickle
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxtp
from benchmarks import field_peers, problems
from benchmarks.common import describe_machine, header, row
from benchmarks.release import HERE, process, run
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.trees import take_rows
from jaxtp.finite.posterior import collect
from jaxtp.finite.problem import build_problem
from jaxtp.finite.run.driver import start_run
from jaxtp.nn.finite_network import unstack


class Case(NamedTuple):
    width: int
    draws: int
    warmup: int


CASES = {
    "concrete": Case(64, 6000, 200),
    "regression": Case(256, 720, 100),
    "fixed": Case(256, 600, 100),
    "labels": Case(256, 600, 100),
    "deep": Case(256, 500, 100),
}


def problem_of(uci, name):
    return (
        problems.reference(uci, "concrete_900") if name == "concrete" else problems.odd_digits(name)
    )


def last_weights(sampled):
    """Those of the first chain."""
    target, latent = sampled.sampler.target, take_rows(sampled.state.chains.point.latent, 0)
    keeping = target.with_problem(dataclasses.replace(target.problem, kept_widths=target.widths))
    record = jax.jit(type(target).record)(keeping, jax.random.key(1), latent)
    return jaxtp.Weights(unstack(record.weights), np.log(record.sigma2))


def sample(uci, name, path):
    """What `sample_posterior` does, in steps, so that the warm-up is timed and the chains kept."""
    case, arguments = CASES[name], problem_of(uci, name)
    options = SamplerOptions(num_samples=case.draws, num_warmup=case.warmup, budget=3)
    with driver_precision() as dtype:
        problem = build_problem(*arguments, case.width, dtype, options)
        sampled = start_run(jax.random.key(0), problem, options)
        while sampled.state.iteration < case.warmup:
            sampled.advance()
        began = time.perf_counter()
        sampled.draw()
        draws, drawing = collect(sampled), time.perf_counter() - began
        log_evidence = sampled.column(lambda record: record.log_evidence)
        watched = field_peers.Watched(draws.f, np.log(draws.sigma2), log_evidence)
        variances = jax.tree.map(lambda values: np.var(values, axis=0), watched)
        start = field_peers.Start(
            arguments, case.width, jax.device_get(last_weights(sampled)), variances
        )
    path.write_bytes(pickle.dumps(start))
    found = draws.diagnostics
    print(json.dumps([found.method, found.r_hat, found.ess, found.ok, drawing]))


def race(path, seconds):
    """Each peer's results, by name."""

    def on_core(core, peer):
        arguments = "-m", field_peers.__name__, peer, path, seconds
        return json.loads(run(HERE, HERE, *arguments, cores=[core]).output)

    with ThreadPoolExecutor() as pool:
        found = pool.map(on_core, range(2), field_peers.PEERS)
    return {name: field_peers.Result(*each) for one in found for name, each in one.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(CASES))
    parser.add_argument("--uci", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--seconds", type=float, default=150, help="each peer's, after its tuning")
    parser.add_argument("--keep", type=Path, help="a folder for the peers' starting points")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return sample(arguments.uci, *arguments.problems, arguments.child)
    describe_machine()
    for name in arguments.problems:
        with tempfile.TemporaryDirectory() as folder:
            path = (arguments.keep or Path(folder)).absolute() / f"{name}.pickle"
            ran = process(HERE, "-m", __spec__.name, name, "--uci", arguments.uci, "--child", path)
            method, r_hat, ess, ok, drawing = json.loads(ran.output)
            header(name, "R-hat", "Effective draws", "Passes", "Seconds", "Peak GB", "A second")
            row(method, f"{r_hat:.3f}", round(ess), ok, ran.seconds, ran.peak_gb, ess / drawing)
            peers = race(path, arguments.seconds)
        header("Peer", "Draws", "Gradients each", "Acceptance", "A second", "jaxtp over it")
        for peer, found in peers.items():
            # Chains that disagree overstate the variances, which would make the peers seem slow.
            rate = 2 * found.rate
            ratio = ess / drawing / rate if ok and rate else "none"
            row(
                peer,
                found.draws,
                round(found.gradients),
                found.acceptance,
                rate,
                ratio,
            )


if __name__ == "__main__":
    main()
