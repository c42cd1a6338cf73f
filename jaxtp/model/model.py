"""A network with its prior, and its description in plain values."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import Array, is_traced
from jaxtp.model.network import MLP
from jaxtp.model.priors import PRIORS, Prior


class Model(eqx.Module):
    """The Bayesian network f = σ g(x), observed as y = f + N(0, noise_ratio × σ²).

    Args:
        net: The network g.
        prior: The law of σ² and the size of the noise: `InverseGamma` or `Fixed`.
    """

    net: MLP
    prior: Prior

    def __check_init__(self) -> None:
        check_net(self.net)
        if not isinstance(self.prior, Prior):
            raise JaxtpError(f"prior must be InverseGamma or Fixed, got {self.prior!r}.")


def check_net(net: Any) -> None:
    """Refuse anything but an `MLP`."""
    if not isinstance(net, MLP):
        hint = " Pass model.net." if isinstance(net, Model) else ""
        raise JaxtpError(f"net must be a jaxtp.MLP, got {type(net).__name__}.{hint}")


def check_model(model: Any) -> None:
    """Refuse anything but a `Model`."""
    if not isinstance(model, Model):
        raise JaxtpError(f"model must be a jaxtp.Model(net, prior), got {type(model).__name__}.")


def check_noisy(model: Model) -> None:
    """Refuse zero noise, under which the weights of a finite network have no density."""
    if not is_traced(model.prior) and model.prior.noise_ratio == 0:
        raise JaxtpError(
            "A finite network cannot be conditioned on noise-free data. "
            "Give a positive noise_ratio or noise_var."
        )


def hyperparameters(model: Model) -> dict[str, Array]:
    """The model's numbers by name, in the order of its leaves."""
    return {
        field.name: getattr(part, field.name)
        for part in (model.net, model.prior)
        for field in dataclasses.fields(part)
        if not field.metadata.get("static")
    }


def describe_model(model: Model) -> dict[str, Any]:
    """The model as JSON values. An activation without a name is described as `None`."""
    return {
        "depth": model.net.depth,
        "activation": [activation.name for activation in model.net.activation],
        "prior": next(name for name, kind in PRIORS.items() if isinstance(model.prior, kind)),
        **{name: np.asarray(value).tolist() for name, value in hyperparameters(model).items()},
    }


def build_model(description: dict[str, Any]) -> Model:
    """The inverse of `describe_model`."""
    values = dict(description)
    kind = PRIORS[values.pop("prior")]
    prior = kind(**{field.name: values.pop(field.name) for field in dataclasses.fields(kind)})
    return Model(MLP(**values), prior)
