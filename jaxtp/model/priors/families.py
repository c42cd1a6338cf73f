"""The distributions of σ² that settings files, flags and saved models know by name."""

import hashlib
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_floats, as_parameter
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.models import FAMILY_PARAMETERS
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Scalar
from jaxtp.model.priors.distributions import describe_distribution

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


def _classes() -> "dict[str, type[Distribution]]":
    import numpyro

    from jaxtp.model.laws.numpyro_laws import BurrXII

    return {
        "log_normal": numpyro.distributions.LogNormal,
        "gamma": numpyro.distributions.Gamma,
        "half_normal": numpyro.distributions.HalfNormal,
        "half_cauchy": numpyro.distributions.HalfCauchy,
        "burr_xii": BurrXII,
    }


def _checked(value: ArrayLike, name: str) -> Scalar:
    if name != "loc":
        return as_parameter(value, name, positive=True)
    loc = as_floats(value, name)
    if loc.ndim or not (is_traced(loc) or np.isfinite(float(loc))):
        raise JaxtpError(f"loc must be a finite number, got {value!r}.")
    return loc


def distribution_named(family: str, values: dict[str, ArrayLike]) -> "Distribution":
    """A family's distribution, with these values in place of its defaults."""
    if family not in FAMILY_PARAMETERS:
        raise unknown("family", family, FAMILY_PARAMETERS)
    defaults = {each.name: np.asarray(each.default) for each in FAMILY_PARAMETERS[family]}
    for name in values.keys() - defaults.keys():
        raise unknown(f"parameter of {family},", name, defaults)
    checked = {name: _checked(value, name) for name, value in (defaults | values).items()}
    return _classes()[family](**checked)


def _classes_in(node: object) -> list[str]:
    """The names of the classes of a tree's nodes."""
    children, _ = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
    below = [name for child in children if child is not node for name in _classes_in(child)]
    return [type(node).__name__, *below]


def describe_family(distribution: "Distribution") -> dict[str, object]:
    """Its family as `prior`, and its parameters. Any other gets a text that tells it apart."""
    for family, kind in _classes().items():
        if type(distribution) is kind:
            names = [each.name for each in FAMILY_PARAMETERS[family]]
            return {"prior": family} | {name: float(getattr(distribution, name)) for name in names}
    numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(distribution)]
    content = hashlib.sha256(repr([_classes_in(distribution), numbers]).encode()).hexdigest()
    return {"distribution": f"{describe_distribution(distribution)} #{content[:12]}"}
