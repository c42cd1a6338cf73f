"""Choosing a sampler by a pilot run, and refusing jobs that cannot fit in memory."""

from typing import NamedTuple

from jaxtp._options.sampling import SamplerOptions
from jaxtp._runtime.errors import unknown
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.types import Key
from jaxtp.finite.problem import Problem
from jaxtp.finite.proposals import proposal_cost
from jaxtp.finite.samplers import importance
from jaxtp.finite.samplers.base import AUTO, SAMPLERS, WORK, AnySampler
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.target import Target

_NARROW = 8  # Narrower networks may have modes that a chain would miss.
_CHAIN_COST = 30  # An effective draw of `hmc` costs about this many proposals.


class Memory(NamedTuple):
    """The bytes that a run works in at least, and the bytes of its results."""

    working: float
    results: float


def first_method(options: SamplerOptions) -> type[AnySampler]:
    """The sampler that `options.method` names. `auto` starts with importance sampling."""
    if options.method == AUTO:
        return importance.Importance
    if options.method not in list(SAMPLERS):
        raise unknown("method", options.method, [AUTO, *SAMPLERS])
    return SAMPLERS[options.method]


def estimate_memory(method: type[AnySampler], problem: Problem, options: SamplerOptions) -> Memory:
    """What a run of this method needs."""
    target = Target(problem, problem.width_tuple)
    numbers = 8 + target.count_kept_weights()
    if problem.joint:
        numbers += len(problem.x_test) * problem.y.shape[1]
    results = 2 * options.num_samples * numbers * problem.x.itemsize
    return Memory(method.cost(target, options).bytes, results)


def _require_room(method: type[AnySampler], problem: Problem, options: SamplerOptions) -> None:
    ways_out = []
    draws = f"{options.num_samples:,} draws"
    if problem.kept_widths:
        draws += " and their weights"
        ways_out.append("keep_weights=False")
    if problem.joint and len(problem.x_test) > max(len(problem.x), 200):
        ways_out.append("marginals_only=True")
    if not issubclass(method, importance.Importance):
        ways_out.append("method='importance'")
    sampling = (
        f"Sampling at width {max(problem.width_tuple):,} with {len(problem.x):,} training and "
        f"{len(problem.x_test):,} test rows"
    )
    memory = estimate_memory(method, problem, options)
    remedy = "Use " + "".join(f"{way}, " for way in ways_out)
    require_memory(memory.results, draws, remedy + "fewer draws.", host=True)
    require_memory(memory.working, sampling, remedy + "fewer rows, or a smaller width.")


def _choose_by_pilot(
    key: Key, target: Target, options: SamplerOptions, allow_weights: bool
) -> AnySampler:
    least = importance.MIN_EFFICIENCY if min(target.widths) < _NARROW else 1 / _CHAIN_COST
    efficiency = importance.pilot_efficiency(key, target, options, least)
    if allow_weights and efficiency >= importance.WEIGHTED_EFFICIENCY:
        return importance.Weighted(key, target, options)
    # Where neither method can finish within the budget, the one that buys more draws wins.
    each = proposal_cost(target.with_problem(target.problem.training())).work
    affordable = options.num_samples * each <= efficiency * options.budget * WORK
    if efficiency >= 1 / _CHAIN_COST or (efficiency >= least and affordable):
        return importance.Resampled(key, target, options)
    _require_room(Hmc, target.problem, options)
    return Hmc(key, target, options)


def choose_sampler(
    key: Key, problem: Problem, options: SamplerOptions, allow_weights: bool = False
) -> AnySampler:
    """The sampler for `options.method`. `allow_weights` allows draws of unequal weight."""
    method = first_method(options)
    target = Target(problem, problem.width_tuple)
    if not len(problem.x):  # Proposals from the prior are exact draws of it.
        _require_room(importance.Weighted, problem, options)
        return importance.Weighted(key, target, options)
    _require_room(method, problem, options)
    if options.method == AUTO:
        return _choose_by_pilot(key, target, options, allow_weights)
    return method.prepare(key, target, options, allow_weights)
