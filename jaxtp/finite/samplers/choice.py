"""Choosing a sampler by a pilot run, and refusing jobs that cannot fit in memory."""

import warnings
from typing import NamedTuple

from jaxtp._options.sampling import AUTO, SamplerOptions
from jaxtp._runtime.errors import SamplerWarning, unknown
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.progress import Report, silent
from jaxtp._runtime.types import Key
from jaxtp.finite.problem import Problem
from jaxtp.finite.samplers import importance
from jaxtp.finite.samplers.base import SAMPLERS, AnySampler
from jaxtp.finite.samplers.forecast import Forecast, Job
from jaxtp.finite.survey import pilot
from jaxtp.finite.target import Target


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


def require_room(method: type[AnySampler], problem: Problem, options: SamplerOptions) -> None:
    """Refuse a run that does not fit in memory."""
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


def _prepare(key: Key, job: Job, method: type[AnySampler]) -> AnySampler:
    return method.prepare(key, job.target, job.options_for(method), job.for_distance)


def _start(key: Key, job: Job, forecast: Forecast) -> AnySampler:
    target, options = job.target, job.options
    if forecast.method is importance.Resampled:
        return importance.Resampled(key, target, options, held=forecast.held)
    require_room(forecast.method, target.problem, options)
    return _prepare(key, job, forecast.method)


def choose_sampler(
    key: Key,
    problem: Problem,
    options: SamplerOptions,
    allow_weights: bool = False,
    report: Report = silent,
) -> AnySampler:
    """The sampler for `options.method`. `allow_weights` allows draws of unequal weight."""
    method = first_method(options)
    target = Target(problem, problem.width_tuple)
    if not len(problem.x):  # Proposals from the prior are exact draws of it.
        require_room(importance.Weighted, problem, options)
        return importance.Weighted(key, target, options)
    require_room(method, problem, options)
    job = Job(target, options, allow_weights)
    if options.method == AUTO:
        return _start(key, job, job.best(pilot(key, target, options, job.threshold(), report)))
    if method is not importance.Importance:
        return _prepare(key, job, method)
    if not allow_weights:
        return importance.Resampled(key, target, options)
    survey = pilot(key, target, options, importance.WEIGHTED_EFFICIENCY, report)
    return _start(key, job, job.by_importance(survey))


def warn_of_budget(problem: Problem, options: SamplerOptions, for_distance: bool) -> None:
    """Warn the caller of a driver, before it starts, if its budget will not suffice."""
    method = first_method(options)
    require_room(method, problem, options)
    job = Job(Target(problem, problem.width_tuple), options, for_distance)
    if (shortfall := job.foresee_shortfall(method)) is not None:
        warnings.warn(shortfall, SamplerWarning, stacklevel=3)
