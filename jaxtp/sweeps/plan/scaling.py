"""A setting's model at each width."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import equinox as eqx
import numpy as np

from jaxtp._core.checks import Width, as_widths
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._distributions.uncertain import is_uncertain
from jaxtp.model.model import Model, check_model
from jaxtp.nn.foreign import framework_of

ModelLike: TypeAlias = Model | Callable[[Width], Model]


class Scaling(abc.ABC):
    """How the model follows the width.

    Attributes:
        name: What a folder and `--readout-scaling` call it.
        varies: Whether the model, and so the limit, may differ between widths.
    """

    name: ClassVar[str]
    varies: ClassVar[bool] = True

    @abc.abstractmethod
    def at(self, width: Width) -> Model:
        """The model at a width, which is as the caller gave it."""

    @abc.abstractmethod
    def shown(self, first: Model) -> Model:
        """The one that stands for them all in a report, given that at the first width."""


@dataclasses.dataclass(frozen=True)
class Standard(Scaling):
    """One model at every width."""

    name = "standard"
    varies = False

    model: Model

    def at(self, width: Width) -> Model:
        return self.model

    def shown(self, first: Model) -> Model:
        return self.model


@dataclasses.dataclass(frozen=True)
class MeanField(Scaling):
    """`readout_weight_var` is divided by the last hidden layer's width."""

    name = "mean_field"

    model: Model

    def shown(self, first: Model) -> Model:
        return self.model

    def at(self, width: Width) -> Model:
        net = self.model.net
        if is_uncertain(net.readout_weight_var):
            raise JaxtpError(
                "The mean_field scaling divides readout_weight_var, so that must be a number and "
                "not a prior. A prior on sigma^2 scales the readout too."
            )
        variance = np.asarray(net.readout_weight_var / as_widths(width, net.depth)[-1])
        return eqx.tree_at(lambda model: model.net.readout_weight_var, self.model, variance)  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True)
class ByFunction(Scaling):
    """A caller's function gives it."""

    name = "function"

    function: Callable[[Width], Model]

    def at(self, width: Width) -> Model:
        as_widths(width, np.asarray(width).size)  # The function is spared a width that is none.
        model = self.function(width)
        try:
            check_model(model)
        except JaxtpError as error:
            raise JaxtpError(f"At width {width}, the function gave no model: {error}") from None
        return model

    def shown(self, first: Model) -> Model:
        return first


def as_scaling(value: ModelLike | Scaling) -> Scaling:
    """That of a caller's model, or function."""
    if isinstance(value, Scaling):
        return value
    if callable(value) and framework_of(value) is None:
        return ByFunction(value)
    check_model(value)
    assert isinstance(value, Model)
    return Standard(value)


def named_scaling(name: str, model: Model) -> Scaling:
    """That of `--readout-scaling`."""
    kinds = {each.name: each for each in (Standard(model), MeanField(model))}
    if name not in kinds:
        raise unknown("readout_scaling", name, kinds)
    return kinds[name]
