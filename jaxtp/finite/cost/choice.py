"""Choosing a sampler: the one that is named, or for `auto` the cheapest by a pilot run."""

import math

from jaxtp._core.errors import unknown
from jaxtp._core.options.sampling import AUTO, SamplerOptions
from jaxtp._core.progress import Report, silent
from jaxtp._core.types import Key
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.cost.job import EVEN, Job, Survey
from jaxtp.finite.cost.memory import require_room
from jaxtp.finite.cost.pilot import pilot
from jaxtp.finite.samplers.base import SAMPLERS, AnySampler, Forecast
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.samplers.importance import MIN_EFFICIENCY, Importance, Weighted
from jaxtp.finite.target import Target

_NARROW = 8  # Narrower networks may have modes that a chain would miss.
_NEAR_THRESHOLD = Survey(efficiency=1.0, variance=3.0)


def first_method(options: SamplerOptions) -> type[AnySampler]:
    """The sampler that `options.method` names. `auto` starts with importance sampling."""
    if options.method == AUTO:
        return Importance
    if options.method not in list(SAMPLERS):
        raise unknown("method", options.method, [AUTO, *SAMPLERS])
    return SAMPLERS[options.method]


def _defeats_chains(target: Target) -> bool:
    if (stand_in := target.problem.stand_in) is not None and stand_in.doubts.row >= 0:
        return True
    return min(target.widths, default=math.inf) < _NARROW or not target.is_continuous


def _threshold(job: Job) -> float:
    """Roughly the effective share of proposals at which `auto` changes its method."""
    if _defeats_chains(job.target):
        return MIN_EFFICIENCY
    chain = Hmc.forecast(job, _NEAR_THRESHOLD).price
    low, high = MIN_EFFICIENCY, 0.5
    while high > 1.15 * low:
        middle = math.sqrt(low * high)
        if Importance.forecast(job, Survey(middle, 0)).price < chain:
            high = middle
        else:
            low = middle
    return low


def _cheapest(job: Job, survey: Survey) -> Forecast:
    chain, importance = Hmc.forecast(job, survey), Importance.forecast(job, survey)
    if survey.efficiency < MIN_EFFICIENCY:
        return chain
    if _defeats_chains(job.target) and importance.work <= work_of(job.options.budget):
        return importance
    return min(importance, chain, key=lambda way: way.price)


def forecast_of(job: Job, method: type[AnySampler], survey: Survey) -> Forecast:
    """How the job would run. `method` is its `first_method`."""
    if job.target.has_exact_proposals:
        return Weighted.forecast(job, survey)
    return _cheapest(job, survey) if job.options.method == AUTO else method.forecast(job, survey)


def choose_sampler(key: Key, job: Job, report: Report = silent) -> AnySampler:
    """The sampler for a job, after a pilot run if the choice depends on one."""
    target, options = job.target, job.options
    method, survey = first_method(options), EVEN
    if not target.has_exact_proposals:
        require_room(method, target, options)
        least = _threshold(job) if options.method == AUTO else method.pilot_threshold(job)
        if least is not None:
            survey = pilot(key, job.target, options, least, report)
    forecast = forecast_of(job, method, survey)
    require_room(forecast.method, target, options)
    return forecast.method.prepare(key, job, forecast)
