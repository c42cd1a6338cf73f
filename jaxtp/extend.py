"""The classes from which to make a prior, a sampler or an observable of your own."""

from jaxtp._options.option import Option
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.records import Batch, Record
from jaxtp.finite.samplers.base import Sampler, Step, Summary, Tally
from jaxtp.finite.samplers.chains import Chains, Clock, Move
from jaxtp.finite.target import Cost, Target
from jaxtp.laws.standard import StandardLaw, StandardNormal
from jaxtp.laws.student import StandardT
from jaxtp.model.scale_prior import ScalePrior

__all__ = [
    "Batch",
    "Chains",
    "Clock",
    "Cost",
    "HiddenDraw",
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
    "Tally",
    "Target",
]
