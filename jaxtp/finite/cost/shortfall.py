"""Saying before a run that its budget of work will not suffice."""

import math
import warnings

from jaxtp._core.errors import SamplerWarning
from jaxtp._core.options.sampling import AUTO, SamplerOptions
from jaxtp._core.progress import format_seconds
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.cost.choice import first_method, forecast_of
from jaxtp.finite.cost.job import Job
from jaxtp.finite.cost.memory import require_room
from jaxtp.finite.cost.pilot import glance, worst_case
from jaxtp.finite.samplers.base import AnySampler, Forecast


def _rounded_up(number: float) -> str:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return f"{math.ceil(number / unit) * unit:,.10g}"


def _limited_work(forecast: Forecast, options: SamplerOptions) -> float:
    """The part of the work that the budget limits."""
    return forecast.work if options.method == AUTO else forecast.search


def within_budget(forecast: Forecast, options: SamplerOptions) -> Forecast:
    """The forecast of a run that stops when its budget is spent."""
    excess = _limited_work(forecast, options) - work_of(options.budget, forecast.side_by_side)
    return forecast._replace(work=forecast.work - max(excess, 0))


def shortfall_of(forecast: Forecast, options: SamplerOptions) -> str | None:
    """Why the budget will not suffice, if it will not."""
    needed = _limited_work(forecast, options) / work_of(1, forecast.side_by_side)
    if needed <= options.budget:
        return None
    if forecast.collapses:
        trouble = "the importance weights look set to collapse. Use method='hmc'."
    else:
        trouble = (
            f"all {options.num_samples:,} draws by {forecast.method.name} would take "
            f"{format_seconds(forecast.seconds)}, and a budget of about {_rounded_up(needed)} "
            f"in place of {options.budget:g}. Raise budget or lower num_samples."
        )
    return (
        f"The budget of work will probably not suffice: {trouble} For a wide network, "
        "`jaxtp expand` needs no draws."
    )


def foresee_shortfall(job: Job, method: type[AnySampler]) -> str | None:
    """The same before any run. It draws nothing if even the worst case fits."""
    if shortfall_of(forecast_of(job, method, worst_case(job.target)), job.options) is None:
        return None
    return shortfall_of(forecast_of(job, method, glance(job.target)), job.options)


def warn_of_budget(job: Job) -> None:
    """Warn the caller of a driver, before it starts, if its budget will not suffice."""
    method = first_method(job.options)
    require_room(method, job.target, job.options)
    if (shortfall := foresee_shortfall(job, method)) is not None:
        warnings.warn(shortfall, SamplerWarning, stacklevel=3)
