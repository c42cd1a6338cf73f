"""How uneven the evidence is over the prior, which decides what each sampler will cost."""

import dataclasses
import math

import jax
import numpy as np

from jaxtp._core.checks import as_key
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.progress import Report, silent
from jaxtp._core.types import Key
from jaxtp._numerics import statistics
from jaxtp._numerics.random import folded
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.cost.job import EVEN, Survey
from jaxtp.finite.samplers.proposals import Proposals, proposal_cost
from jaxtp.finite.target import Target

_PILOT_EFFECTIVE = 30
_PILOT_SHARE = 0.03
_PILOT_STREAM = 2**31  # Far beyond the keys of any split, which the run itself uses.
_FIRST_PROPOSALS = 64
_PILOT_BATCH = 256
_GLANCE_WORK = 3e7  # Of one proposal.


def pilot(
    key: Key, target: Target, options: SamplerOptions, least: float, report: Report = silent
) -> Survey:
    """A run of proposals, until it is clear whether their effective share is above `least`."""
    proposals = Proposals(folded(key, _PILOT_STREAM), target, _PILOT_BATCH)
    # A short pilot misses the rare heavy weights and so flatters the share. Near `least`, where
    # that would change the choice, it goes on for a small part of the run's own length.
    careful = max(_PILOT_EFFECTIVE, options.num_samples / 16)
    clearly_above = min(4 * least, 0.5)
    affordable = _PILOT_SHARE * work_of(options.budget) / proposals.weighing_cost.work
    most = int(max(min(careful / least, affordable), _FIRST_PROPOSALS))
    values, ess = np.zeros(0), 0.0
    while len(values) < most:
        report(len(values) / most, "pilot run")
        goal = min(max(2 * len(values), _FIRST_PROPOSALS), most)
        values = np.concatenate([values, proposals.log_evidences(len(values), goal)])
        ess = statistics.weight_ess(statistics.normalised(values))
        if ess >= careful or ess >= max(2 * _PILOT_EFFECTIVE, clearly_above * len(values)):
            break
        if 3 * ess < least * len(values):
            return Survey(0.0, float(values.var()))
    return Survey(ess / len(values) if ess >= _PILOT_EFFECTIVE else 0.0, float(values.var()))


def _halved(target: Target) -> Target:
    """A smaller problem of the same kind."""
    problem = target.problem
    if len(problem.x) > 128:
        problem = problem.on_rows(slice(None, None, 2))
    widths = tuple(width // 2 if width > 64 else width for width in target.widths)
    return Target(dataclasses.replace(problem, widths=np.array(widths, np.int32)), widths)


def _crowding(target: Target) -> float:
    """What Var ln Z is roughly in proportion to."""
    return len(target.problem.x) ** 2 * sum(1 / width for width in target.widths)


def glance(target: Target) -> Survey:
    """A rough survey that takes seconds at any size, from a smaller problem if need be."""
    if not len(target.problem.x):
        return EVEN
    problem = dataclasses.replace(target.problem.training(), kept_widths=None)
    whole = small = target.with_problem(problem)
    while (
        small.widths
        and proposal_cost(small).work > _GLANCE_WORK
        and (len(small.problem.x) > 128 or max(small.widths) > 64)
    ):
        small = _halved(small)
    count = int(np.clip(32 * _GLANCE_WORK / proposal_cost(small).work, 32, 2048))
    values = Proposals(as_key(jax.random.key(0)), small, _PILOT_BATCH).log_evidences(0, count)
    variance = float(values.var()) * (1 if small is whole else _crowding(whole) / _crowding(small))
    ess = statistics.weight_ess(statistics.normalised(values))
    if small is whole and ess >= _PILOT_EFFECTIVE / 3:
        return Survey(ess / count, variance)
    return Survey(math.exp(-variance), variance)  # As for log-normal weights.


def worst_case(target: Target) -> Survey:
    """A survey that is almost always too gloomy, and takes no work."""
    if not len(target.problem.x):
        return EVEN
    problem, observations = target.problem, target.problem.observations()
    sharpness = (problem.outputs * observations.surprise) ** 2 / observations.least_noise
    variance = _crowding(target) * sharpness
    if problem.stand_in is not None:  # Its misfit adds a little for each value.
        variance += 0.01 * len(problem.x) * problem.outputs
    if problem.whitening is not None:
        variance += 0.2 * problem.whitening.unknowns.count
    return Survey(math.exp(-variance), variance)
