"""The work that each sampler would take, and the error that it would leave.

The constants are typical of `hmc` on erf and ReLU networks with 8 to 900 rows.
"""

import dataclasses
import math
from typing import Any, NamedTuple

from jaxtp._options.sampling import AUTO, SamplerOptions
from jaxtp._runtime.devices import count_lanes
from jaxtp._runtime.progress import format_seconds
from jaxtp.finite.budget import work_of
from jaxtp.finite.proposals import needs_latents, proposal_cost
from jaxtp.finite.samplers.base import AnySampler
from jaxtp.finite.samplers.chains import Chains
from jaxtp.finite.samplers.gibbs import Gibbs
from jaxtp.finite.samplers.hmc import Hmc, RoughHmc
from jaxtp.finite.samplers.importance import (
    MIN_EFFICIENCY,
    WEIGHTED_EFFICIENCY,
    Importance,
    Resampled,
    Weighted,
)
from jaxtp.finite.samplers.lineup import with_chains_counted
from jaxtp.finite.survey import Survey, glance, worst_case
from jaxtp.finite.target import Target
from jaxtp.finite.trajectory import EXTRA_EVALUATIONS, MOST_STEPS, may_be_rough

_NARROW = 8  # Narrower networks may have modes that a chain would miss.
_COMPILING = 4e9  # A program that holds a latent is compiled anew for each width.
_CHAIN_VARIANCE = 1.8
_RESAMPLED_VARIANCE = 1.4
_NEAR_THRESHOLD = Survey(efficiency=1.0, variance=3.0)


def _rounded_up(number: float) -> str:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return f"{math.ceil(number / unit) * unit:,.10g}"


class Forecast(NamedTuple):
    """A way to run.

    Attributes:
        method: The sampler.
        work: The work of the whole run, compilation aside.
        variance: The variance of a mean, over that from as many independent draws.
        held: Whether it holds latents.
        search: The part of the work that is a search for effective proposals.
        collapses: Whether that search would give up, whatever the budget.
    """

    method: type[AnySampler]
    work: float
    variance: float
    held: bool
    search: float = 0.0
    collapses: bool = False

    @property
    def price(self) -> float:
        """The work times the variance, which is in proportion to the work for a given error."""
        return (self.work + (_COMPILING if self.held else 0)) * self.variance

    @property
    def seconds(self) -> float:
        """Its time on this machine's CPU."""
        return (self.work / count_lanes() + (2 * _COMPILING if self.held else 0)) / 1e9


class Job(NamedTuple):
    """What is to be drawn. Draws `for_distance` may have weights and a control variate."""

    target: Target
    options: SamplerOptions
    for_distance: bool

    @property
    def is_controlled(self) -> bool:
        """Whether posterior draws would carry the control variate."""
        return self.for_distance and self.target.control_pays

    @property
    def _control_work(self) -> float:
        return self.target.gradient_cost().work + self.target.hidden_work().control

    def _weighted(self, survey: Survey) -> Forecast:
        work = self.options.num_samples * proposal_cost(self.target).work
        held, variance = needs_latents(self.target), 1 / survey.efficiency
        if controlled := self.target.controls_held_proposals:
            work += self.options.num_samples * self.target.hidden_work().control
        if controlled or not held:  # The prior's control variate leaves the noise of the weights.
            variance += min(1 / self.target.control_gain, 1) - 1
        return Forecast(Weighted, work, variance, held)

    def _resampled(self, survey: Survey, controlled: bool) -> Forecast:
        training = self.target.with_problem(self.target.problem.training())
        proposals = self.options.num_samples / max(survey.efficiency, MIN_EFFICIENCY)
        search = proposals * proposal_cost(training, controlled).work
        each = proposal_cost(self.target, controlled).work
        variance = _RESAMPLED_VARIANCE
        if controlled:
            each += self._control_work
            variance /= self.target.control_gain
        held = controlled or needs_latents(self.target)
        work = search + self.options.num_samples * each
        collapses = survey.efficiency < MIN_EFFICIENCY
        return Forecast(Resampled, work, variance, held, search, collapses)

    def _chains(self, method: type[Chains[Any]], survey: Survey) -> Forecast:
        target, options = self.target, self.options
        steps = min(3 + 3 * survey.variance**0.42, MOST_STEPS)
        evaluations = {Hmc: steps + EXTRA_EVALUATIONS, Gibbs: 3 * steps}.get(method, 1)
        costed = RoughHmc if method is Hmc and may_be_rough(target) else method
        iterations = options.num_samples + method.schedule_of(options).unrecorded_moves
        work = iterations * evaluations * costed.cost(target, options).work
        work += options.num_samples * target.record_work()
        variance = _CHAIN_VARIANCE
        if self.is_controlled:
            work += options.num_samples * self._control_work
            variance /= target.control_gain
        return Forecast(method, work, variance, held=True)

    def by_importance(self, survey: Survey) -> Forecast:
        """The best of the forms of importance sampling."""
        ways = [self._resampled(survey, controlled=False)]
        if self.is_controlled:
            ways.append(self._resampled(survey, controlled=True))
        if self.for_distance and survey.efficiency >= WEIGHTED_EFFICIENCY:
            ways.append(self._weighted(survey))
        return min(ways, key=lambda way: way.price)

    @property
    def _defeats_chains(self) -> bool:
        return min(self.target.widths) < _NARROW or not self.target.is_continuous

    def threshold(self) -> float:
        """Roughly the effective share of proposals at which `auto` changes its method."""
        if self._defeats_chains:
            return MIN_EFFICIENCY
        chain = self._chains(Hmc, _NEAR_THRESHOLD).price
        low, high = MIN_EFFICIENCY, 0.5
        while high > 1.15 * low:
            middle = math.sqrt(low * high)
            if self.by_importance(Survey(middle, 0)).price < chain:
                high = middle
            else:
                low = middle
        return low

    def best(self, survey: Survey) -> Forecast:
        """What `auto` does."""
        chain, importance = self._chains(Hmc, survey), self.by_importance(survey)
        if survey.efficiency < MIN_EFFICIENCY:
            return chain
        if self._defeats_chains and importance.work <= work_of(self.options.budget):
            return importance
        return min(importance, chain, key=lambda way: way.price)

    def forecast(self, method: type[AnySampler], survey: Survey) -> Forecast:
        """What `options.method` does. `method` is the sampler that it names."""
        if not len(self.target.problem.x):
            return self._weighted(survey)
        if self.options.method == AUTO:
            return self.best(survey)
        if issubclass(method, Importance):
            return self.by_importance(survey)
        if issubclass(method, Chains):
            return self._chains(method, survey)
        work = self.options.num_samples * method.cost(self.target, self.options).work
        return Forecast(method, work, variance=1.0, held=True)

    def _limited_work(self, forecast: Forecast) -> float:
        """The part of the work that the budget limits."""
        return forecast.work if self.options.method == AUTO else forecast.search

    def options_for(self, method: type[AnySampler]) -> SamplerOptions:
        """The options, with as many chains as `method` would run here."""
        one_chain = method.cost(self.target, dataclasses.replace(self.options, num_chains=1))
        return with_chains_counted(self.options, one_chain)

    def _unit_of_work(self, forecast: Forecast) -> float:
        """What a budget of one buys. A few chains cannot fill an accelerator."""
        if issubclass(forecast.method, Chains):
            return work_of(1, self.options_for(forecast.method).chain_count)
        return work_of(1)

    def within_budget(self, forecast: Forecast) -> Forecast:
        """The forecast of a run that stops when its budget is spent."""
        allowed = self.options.budget * self._unit_of_work(forecast)
        excess = max(self._limited_work(forecast) - allowed, 0)
        return forecast._replace(work=forecast.work - excess)

    def shortfall(self, forecast: Forecast) -> str | None:
        """Why the budget will not suffice, if it will not."""
        needed = self._limited_work(forecast) / self._unit_of_work(forecast)
        if needed <= self.options.budget:
            return None
        if forecast.collapses:
            trouble = "the importance weights look set to collapse. Use method='hmc'."
        else:
            trouble = (
                f"all {self.options.num_samples:,} draws by {forecast.method.name} would take "
                f"{format_seconds(forecast.seconds)}, and a budget of about {_rounded_up(needed)} "
                f"in place of {self.options.budget:g}. Raise budget or lower num_samples."
            )
        return (
            f"The budget of work will probably not suffice: {trouble} For a wide network, "
            "`jaxtp expand` needs no draws."
        )

    def foresee_shortfall(self, method: type[AnySampler]) -> str | None:
        """The same before any run. It draws nothing if even the worst case fits."""
        if self.shortfall(self.forecast(method, worst_case(self.target))) is None:
            return None
        return self.shortfall(self.forecast(method, glance(self.target)))
