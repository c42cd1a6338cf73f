"""Choosing a sampler by a pilot run, and refusing jobs that cannot fit in memory."""

import dataclasses
import math

import jax
import numpy as np

from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import Array
from jaxtp.finite import importance
from jaxtp.finite.chains import Chains, Transition
from jaxtp.finite.gibbs import Gibbs
from jaxtp.finite.hmc import Hmc
from jaxtp.finite.problem import WORK, Options, Problem
from jaxtp.finite.sampler import Sampler
from jaxtp.finite.statistics import normalised, weight_ess
from jaxtp.model.weights import count_weights

_NARROW = 8  # Narrower networks may have modes that a chain would miss.
_CHAIN_COST = 30  # An effective draw of `hmc` costs about this many proposals.
_WEIGHTED_EFFICIENCY = 0.4  # With less even weights, a control variate gains nothing.
_PILOT_EFFECTIVE, _PILOT_SHARE = 30, 0.03


def _transition(problem: Problem, options: Options) -> Transition:
    kind = Gibbs if options.method == "gibbs" else Hmc
    warmup = () if options.num_warmup is None else (options.num_warmup,)
    return kind(problem.width_tuple, *warmup)


def estimate_bytes(problem: Problem, options: Options) -> tuple[float, float]:
    """The working memory that the method needs at least, and the memory of the results."""
    working = importance.draw_bytes(problem)
    if options.method in ("hmc", "gibbs"):
        working = options.num_chains * _transition(problem, options).chain_bytes(problem)
    outputs = problem.y.shape[1]
    numbers = 8 + problem.joint * len(problem.x_test) * outputs
    if problem.kept_widths:
        numbers += count_weights(problem.x.shape[1], problem.kept_widths, outputs)
    return working, 2 * options.num_samples * numbers * problem.x.itemsize


def require_room(problem: Problem, options: Options) -> None:
    """Refuse a job that needs more memory than there is."""
    working, results = estimate_bytes(problem, options)
    ways = {
        "keep_weights=False": bool(problem.kept_widths),
        "marginals_only=True": problem.joint and len(problem.x_test) > max(len(problem.x), 200),
        "method='importance'": options.method in ("hmc", "gibbs"),
    }
    remedy = "Use " + "".join(f"{way}, " for way, helps in ways.items() if helps)
    what = (
        f"Sampling at width {max(problem.width_tuple):,} with {len(problem.x):,} training and "
        f"{len(problem.x_test):,} test rows"
    )
    kept = " and their weights" * bool(problem.kept_widths)
    require_memory(
        results, f"{options.num_samples:,} draws{kept}", remedy + "fewer draws.", host=True
    )
    require_memory(working, what, remedy + "fewer rows, or a smaller width.")


def _pilot_efficiency(key: Array, problem: Problem, least: float, budget: float) -> float:
    """The effective share of importance proposals, or zero if it is too small to be seen."""
    each = importance.proposal_work(problem.training())
    most = max(
        min(_PILOT_EFFECTIVE / least, _PILOT_SHARE * budget * WORK / each), 2 * _PILOT_EFFECTIVE
    )
    values, goal = np.zeros(0), 256
    while len(values) < int(most):
        new = importance.log_weights(key, problem, len(values), min(goal, int(most)))
        values, goal = np.concatenate([values, new]), 4 * goal
        ess = weight_ess(normalised(values))
        if ess >= _PILOT_EFFECTIVE:
            return ess / len(values)
        if 3 * ess < least * len(values):
            break
    return 0.0


def choose_sampler(
    key: Array, problem: Problem, options: Options, weighted: bool = False
) -> Sampler:
    """The sampler for `options.method`. `weighted` allows draws that keep their weights."""
    require_room(problem, options)
    pilot_key, key = jax.random.split(key)
    method = options.method
    proposals = importance.Importance(key, problem, options.budget, strict=method == "auto")
    if not len(problem.x):  # Proposals from the prior are exact draws of it.
        return dataclasses.replace(proposals, weighted=weighted)
    if method == "importance" and not weighted:
        return proposals
    if method in ("auto", "importance"):
        least = importance.MIN_EFFICIENCY if min(problem.widths) < _NARROW else 1 / _CHAIN_COST
        efficiency = _pilot_efficiency(pilot_key, problem, least, options.budget)
        if efficiency >= _WEIGHTED_EFFICIENCY:
            return dataclasses.replace(proposals, weighted=weighted)
        # Where neither method can finish within the budget, the one that buys more draws wins.
        work = options.num_samples * importance.proposal_work(problem.training())
        affordable = work <= efficiency * options.budget * WORK or efficiency >= 1 / _CHAIN_COST
        if method == "importance" or (efficiency >= least and affordable):
            return proposals
        require_room(problem, dataclasses.replace(options, method="hmc"))
    budget = options.budget if method == "auto" else math.inf
    return Chains(key, problem, _transition(problem, options), options.num_chains, budget)
