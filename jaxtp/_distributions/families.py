"""The distributions that settings files, flags and saved models know by name."""

import hashlib
import re
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_floats, as_parameter
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.models import FAMILY_PARAMETERS
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Scalar
from jaxtp._distributions.checks import describe_distribution

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


# The parameters of each, in order. Only the first are for σ², with an option for each parameter.
PARAMETERS = {
    **{family: tuple(each.name for each in own) for family, own in FAMILY_PARAMETERS.items()},
    "inverse_gamma": ("concentration", "rate"),
    "exponential": ("rate",),
    "uniform": ("low", "high"),
    "log_uniform": ("low", "high"),
}


def _classes() -> "dict[str, type[Distribution]]":
    import numpyro

    from jaxtp._distributions.burr import BurrXII

    return {
        "log_normal": numpyro.distributions.LogNormal,
        "gamma": numpyro.distributions.Gamma,
        "half_normal": numpyro.distributions.HalfNormal,
        "half_cauchy": numpyro.distributions.HalfCauchy,
        "burr_xii": BurrXII,
        "inverse_gamma": numpyro.distributions.InverseGamma,
        "exponential": numpyro.distributions.Exponential,
        "uniform": numpyro.distributions.Uniform,
        "log_uniform": numpyro.distributions.LogUniform,
    }


def _checked(value: ArrayLike, name: str) -> Scalar:
    if name != "loc":
        return as_parameter(value, name, positive=name != "low")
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


def _family_of(distribution: "Distribution") -> str | None:
    return next((name for name, kind in _classes().items() if type(distribution) is kind), None)


def _values(distribution: "Distribution", family: str) -> dict[str, float]:
    return {name: float(getattr(distribution, name)) for name in PARAMETERS[family]}


def _told_apart(distribution: "Distribution") -> str:
    numbers = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(distribution)]
    content = hashlib.sha256(repr([_classes_in(distribution), numbers]).encode()).hexdigest()
    return f"{describe_distribution(distribution)} #{content[:12]}"


def describe_family(distribution: "Distribution") -> dict[str, object]:
    """Its family as `prior`, and its parameters. Any other gets a text that tells it apart."""
    if (family := _family_of(distribution)) is not None and family in FAMILY_PARAMETERS:
        return {"prior": family, **_values(distribution, family)}
    return {"distribution": _told_apart(distribution)}


def has_text(distribution: "Distribution") -> bool:
    """Whether `from_text` can make it again."""
    return _family_of(distribution) is not None


def as_text(distribution: "Distribution") -> str:
    """Such as `log_normal(0.7, 1)`. One of no family gets a text that tells it apart."""
    if (family := _family_of(distribution)) is None:
        return _told_apart(distribution)
    values = (repr(each).removesuffix(".0") for each in _values(distribution, family).values())
    return f"{family}({', '.join(values)})"


def from_text(text: str) -> "Distribution":
    """The inverse of `as_text`."""
    if (parts := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text)) is None:
        raise JaxtpError(f"{text!r} is text, and no prior such as 'log_normal(0.7, 1)'.")
    family, listed = parts.groups()
    if family not in PARAMETERS:
        raise unknown("family", family, PARAMETERS)
    names = PARAMETERS[family]
    try:
        given = dict(zip(names, map(float, listed.split(",")), strict=True))
    except ValueError:
        raise JaxtpError(
            f"Write {family}({', '.join(names)}) with numbers, got {text!r}."
        ) from None
    if given.get("low", 0) >= given.get("high", np.inf):
        raise JaxtpError(f"low must be below high, got {text!r}.")
    if family == "log_uniform":
        as_parameter(given["low"], "low", positive=True)
    with jax.enable_x64(True):
        return _classes()[family](**{name: _checked(each, name) for name, each in given.items()})
