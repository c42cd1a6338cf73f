"""The classes from which to make a prior, a likelihood, a sampler or an observable of your own."""

from jaxtp._core.options.option import Option
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.records import Batch, Record
from jaxtp.finite.samplers.base import Forecast, Sampler, Step, Summary, Tally
from jaxtp.finite.samplers.chains import Chains, Clock, Move
from jaxtp.finite.target import Cost, Target
from jaxtp.model.laws.standard import StandardLaw, StandardNormal
from jaxtp.model.laws.student import StandardT
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.priors.base import ScalePrior

__all__ = [
    "Batch",
    "Chains",
    "Clock",
    "Cost",
    "Forecast",
    "HiddenDraw",
    "Job",
    "Likelihood",
    "Move",
    "Observable",
    "Option",
    "Record",
    "Sampler",
    "ScalePrior",
    "StandardLaw",
    "StandardNormal",
    "StandardT",
    "Step",
    "Summary",
    "Survey",
    "Tally",
    "Target",
]
