"""A network with its prior, and its description in plain values."""

import dataclasses
import inspect
from typing import Any, TypeAlias

import equinox as eqx
import jax
import numpy as np

from jaxtp._options.models import PRIORS
from jaxtp._runtime.display import with_numbers
from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import is_traced
from jaxtp._runtime.types import Array
from jaxtp.model import families, priors  # noqa: F401 (These register the built-in priors.)
from jaxtp.model.layer_values import build_layers, count_affine, describe_layer
from jaxtp.model.network import MLP, Network
from jaxtp.model.scale_mixture import ScaleMixture
from jaxtp.model.scale_prior import ScalePrior
from jaxtp.model.sequential import Sequential

Description: TypeAlias = dict[str, Any]  # A model as JSON values.


class Model(eqx.Module):
    """The Bayesian network f = σ g(x), observed as y = f + N(0, noise_ratio × σ²).

    Args:
        net: The network g.
        prior: The law of σ² and the size of the noise: `InverseGamma`, `Fixed` or `ScaleMixture`.
    """

    net: Network
    prior: ScalePrior

    def __repr__(self) -> str:
        return with_numbers(self)

    def __check_init__(self) -> None:
        check_net(self.net)
        if not isinstance(self.prior, ScalePrior):
            raise JaxtpError(
                f"prior must be InverseGamma, Fixed or another ScalePrior, got {self.prior!r}. "
                "A NumPyro distribution goes inside ScaleMixture."
            )
        if isinstance(self.prior, ScaleMixture) and self.prior.is_posterior:
            raise JaxtpError(
                "A ScaleMixture's posterior cannot be a model's prior. Use Process.update."
            )


def check_net(net: object) -> None:
    """Refuse anything but an `MLP` or a `Sequential`."""
    if not isinstance(net, Network):
        hint = " Pass model.net." if isinstance(net, Model) else ""
        raise JaxtpError(
            f"net must be a jaxtp.MLP or a jaxtp.Sequential, got {type(net).__name__}.{hint}"
        )


def check_model(model: object) -> None:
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


def hyperparameters(*parts: Network | ScalePrior) -> dict[str, Array]:
    """The fields that are arrays, by name. A `ScaleMixture`'s distribution is not among them."""
    fields = {
        field.name: getattr(part, field.name)
        for part in parts
        for field in dataclasses.fields(part)
        if not field.metadata.get("static")
    }
    return {name: value for name, value in fields.items() if jax.tree_util.all_leaves([value])}


def describe_model(model: Model) -> Description:
    """The model as JSON values. An activation without a name is described as `None`."""
    if isinstance(model.net, Sequential):
        return {
            "layers": [describe_layer(part) for part in model.net.layers],
            "input_scale": np.asarray(model.net.input_scale).tolist(),
            **model.prior.describe(),
        }
    return {
        "depth": model.net.depth,
        "activation": [activation.name for activation in model.net.activation],
        "prior": None,  # It keeps this place.
        **{name: np.asarray(value).tolist() for name, value in hyperparameters(model.net).items()},
        **model.prior.describe(),
    }


def depth_of(description: Description) -> int:
    """The number of hidden layers of the model that is described."""
    if "layers" in description:
        return count_affine(description["layers"]) - 1
    return int(description["depth"])


def model_defaults(description: Description) -> Description:
    """The values that the network and the prior take where a description leaves them out."""
    name = description["prior"]
    network = Sequential if "layers" in description else MLP
    parts = (network, PRIORS[name]) if name in list(PRIORS) else (network,)
    return {
        parameter.name: parameter.default
        for part in parts
        for parameter in inspect.signature(part.__init__).parameters.values()
        if parameter.default is not parameter.empty
    }


def build_model(description: Description) -> Model:
    """The inverse of `describe_model`."""
    of_net = dict(description)
    kind = PRIORS[of_net.pop("prior")]
    names = [each.name for each in kind.options] + ["num_nodes"]
    of_prior = {name: of_net.pop(name) for name in names if name in of_net}
    if "layers" not in of_net:
        return Model(MLP(**of_net), kind.from_options(**of_prior))
    layers = build_layers(of_net.pop("layers"))
    return Model(Sequential(*layers, **of_net), kind.from_options(**of_prior))
