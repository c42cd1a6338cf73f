"""A model as the Python expression that makes it, for the commands to print."""

from collections.abc import Mapping
from typing import Any

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import FAMILY_OPTIONS
from jaxtp._distributions.uncertain import check_has_text, priors_of
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.description import BUILT_IN, describe_likelihood
from jaxtp.model.likelihoods.noise import Gaussian
from jaxtp.model.model import Model
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.scale_mixture import ScaleMixture
from jaxtp.nn.activations import BuiltIn
from jaxtp.nn.layers.base import LayerValues
from jaxtp.nn.network import Sequential

_LEFT_OUT_AT_ONE = ("readout_weight_var", "readout_bias_var", "input_scale")


def _call(function: str, /, *arguments: str, **keywords: object) -> str:
    named = [f"{name}={value!r}" for name, value in keywords.items()]
    return f"{function}({', '.join([*arguments, *named])})"


def _layer(values: LayerValues) -> str:
    if not isinstance(values, Mapping):
        return repr(values)
    keywords = dict(values)
    kind, inner = keywords.pop("layer"), keywords.pop("layers", ())
    return _call(f"jaxtp.layers.{kind}", *map(_layer, inner), **keywords)


def _network(net: Sequential) -> str:
    if not all(isinstance(activation, BuiltIn) for activation in net.activation):
        raise JaxtpError("A function has no expression: use a built-in activation, by its name.")
    shown: dict[str, Any] = {
        name: value
        for name, value in net._described().items()
        if name not in _LEFT_OUT_AT_ONE or value != 1
    }
    if len(names := set(shown.get("activation", ()))) == 1:
        (shown["activation"],) = names
    layers = map(_layer, shown.pop("layers", ()))
    return _call("jaxtp.Sequential" if "depth" not in shown else "jaxtp.MLP", *layers, **shown)


def _prior(prior: ScalePrior) -> str:
    keywords = {name: value for name, value in prior.describe().items() if value is not None}
    name = keywords.pop("prior")
    if isinstance(prior, ScaleMixture):
        if name not in FAMILY_OPTIONS:
            raise JaxtpError(f"{prior!r} has no expression: it is not of a named family.")
        return _call("jaxtp.ScaleMixture.named", repr(name), **keywords)
    kind = type(prior)
    module = "jaxtp" if kind.__module__.startswith("jaxtp.") else kind.__module__
    return _call(f"{module}.{kind.__qualname__}".removeprefix("__main__."), **keywords)


def _likelihood(likelihood: Likelihood) -> str:
    if not priors_of(likelihood):
        return repr(likelihood)
    keywords = describe_likelihood(likelihood)
    del keywords["likelihood"]
    return _call(type(likelihood).__name__, **keywords)


def expression_of(model: Model) -> str:
    """One line that gives this model, to the last digit, after `import jaxtp`.

    It serves any model that can be saved. A prior of the user's own is named with its module.
    """
    check_has_text(model, "has no expression")
    parts = [_network(model.net), _prior(model.prior)]
    if type(model.likelihood) not in BUILT_IN.values():
        raise JaxtpError(f"{model.likelihood!r} has no expression: it is not built in.")
    if model.likelihood != Gaussian():
        parts.append(f"jaxtp.likelihoods.{_likelihood(model.likelihood)}")
    return _call("jaxtp.Model", *parts)
