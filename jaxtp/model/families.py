"""The `ScaleMixture` priors that settings files, flags and saved models know by name."""

import hashlib
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._options.models import FAMILY_OPTIONS, PRIORS
from jaxtp._options.option import Option
from jaxtp._runtime.checks import as_floats, as_parameter
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.precision import is_traced
from jaxtp._runtime.types import Scalar
from jaxtp.model.distributions import describe_distribution
from jaxtp.model.scale_mixture import NUM_NODES, ScaleMixture

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


def _as_loc(value: ArrayLike) -> Scalar:
    loc = as_floats(value, "loc")
    if loc.ndim or not (is_traced(loc) or np.isfinite(loc)):
        raise JaxtpError(f"loc must be a finite number, got {value!r}.")
    return loc


class Family:
    """A class of distributions, whose parameters are the options of the same names."""

    name: ClassVar[str]
    class_name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]]

    def __init_subclass__(cls) -> None:
        cls.options = FAMILY_OPTIONS[cls.name]
        PRIORS.add(cls)
        FAMILIES[cls.name] = cls

    @classmethod
    def distribution_class(cls) -> "type[Distribution]":
        import numpyro

        return getattr(numpyro.distributions, cls.class_name)

    @classmethod
    def parameters(cls) -> list[Option]:
        return [each for each in cls.options if each.name not in ("noise_ratio", "on")]

    @classmethod
    def from_options(cls, **values: Any) -> ScaleMixture:
        own = {each.name: values.pop(each.name, each.default) for each in cls.parameters()}
        for name in values.keys() - {"noise_ratio", "on", "num_nodes"}:
            raise unknown(f"parameter of {cls.name},", name, own)
        for name, value in own.items():
            own[name] = (
                _as_loc(value) if name == "loc" else as_parameter(value, name, positive=True)
            )
        return ScaleMixture(cls.distribution_class()(**own), **values)


FAMILIES: dict[str, type[Family]] = {}


class LogNormal(Family):
    name = "log_normal"
    class_name = "LogNormal"


class Gamma(Family):
    name = "gamma"
    class_name = "Gamma"


class HalfNormal(Family):
    name = "half_normal"
    class_name = "HalfNormal"


class HalfCauchy(Family):
    name = "half_cauchy"
    class_name = "HalfCauchy"


class BurrXII(Family):
    name = "burr_xii"

    @classmethod
    def distribution_class(cls) -> "type[Distribution]":
        from jaxtp.laws import numpyro_laws

        return numpyro_laws.BurrXII


def _classes_in(node: object) -> list[str]:
    """The names of the classes of a tree's nodes."""
    children, _ = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
    below = [name for child in children if child is not node for name in _classes_in(child)]
    return [type(node).__name__, *below]


def describe_mixture(prior: ScaleMixture) -> dict[str, object]:
    """Its family's name and options. Any other distribution gets a text that tells it apart."""
    distribution = prior.distribution
    values: dict[str, object] = {"noise_ratio": float(prior.noise_ratio), "on": prior.on}
    if prior.law.num_nodes != NUM_NODES:
        values["num_nodes"] = prior.law.num_nodes
    for name, family in FAMILIES.items():
        if type(distribution) is family.distribution_class():
            own = {
                each.name: float(getattr(distribution, each.name)) for each in family.parameters()
            }
            return {"prior": name, **own, **values}
    numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(distribution)]
    content = hashlib.sha256(repr([_classes_in(distribution), numbers]).encode()).hexdigest()
    text = f"{describe_distribution(distribution)} #{content[:12]}"
    return {"prior": prior.name, "distribution": text, **values}
