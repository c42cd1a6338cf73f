"""What a NumPyro distribution must be like to serve as a prior, and how it is shown."""

import sys
from typing import TYPE_CHECKING, TypeGuard

import jax
import numpy as np

from jaxtp._core.display import numbers_of
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import is_traced

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


def _check_support(distribution: "Distribution") -> None:
    name, support = type(distribution).__name__, distribution.support
    if support is None:
        raise JaxtpError(f"{name} states no support. Give it one, such as constraints.positive.")
    if support.is_discrete or name == "Delta":
        raise JaxtpError(
            f"{name} is discrete, and a prior must be continuous. For one value give a number, or "
            "for σ² use Fixed. To try several, use a sweep's grid."
        )
    if name == "ImproperUniform":
        raise JaxtpError(
            "An improper prior has no evidence. Give a vague one, such as a log-normal."
        )
    low = getattr(support, "lower_bound", -np.inf)
    if not is_traced(low) and not np.all(low >= 0):
        raise JaxtpError(
            f"{name} has the support {support}, which reaches below zero. Give a law of positive "
            "values, such as TruncatedNormal(..., low=0). If it is one under an AffineTransform, "
            "give that domain=constraints.positive."
        )


def is_distribution(value: object) -> "TypeGuard[Distribution]":
    """Whether it is one of NumPyro's. This does not load NumPyro."""
    loaded = sys.modules.get("numpyro.distributions")
    return isinstance(value, getattr(loaded, "Distribution", ()))


def checked_distribution(distribution: object) -> "Distribution":
    """The distribution with its numbers in NumPy float64, so that JAX does not round them."""
    if not is_distribution(distribution):
        raise JaxtpError(
            "distribution must be a NumPyro distribution, such as "
            f"numpyro.distributions.LogNormal(0.0, 1.0), got {distribution!r}."
        )
    if distribution.batch_shape or distribution.event_shape:
        raise JaxtpError(
            f"{type(distribution).__name__} is batched, with the shape {distribution.shape()}, but "
            "a prior is of one number. Give it scalar parameters. For several values, list a "
            "distribution for each, or use vmap or a sweep's grid."
        )
    _check_support(distribution)
    checked = jax.tree.map(
        lambda leaf: leaf if is_traced(leaf) else np.array(leaf, np.float64), distribution
    )
    try:
        jax.eval_shape(checked.log_prob, 1.0)
    except AttributeError as error:
        raise JaxtpError(
            f"{type(distribution).__name__} loses its attribute {error.name!r} under jit. "
            "Name it in the class's arg_constraints or pytree_data_fields."
        ) from None
    return checked


def is_bounded(distribution: "Distribution") -> bool:
    """Whether its support has an upper end."""
    high = getattr(distribution.support, "upper_bound", np.inf)
    return is_traced(high) or bool(np.isfinite(high))


def describe_distribution(distribution: "Distribution") -> str:
    """Its class, and those of its parameters that it names."""
    names = [name for name in distribution.arg_constraints if hasattr(distribution, name)]
    values = ", ".join(f"{name}={numbers_of(getattr(distribution, name))}" for name in names)
    return f"{type(distribution).__name__}({values})"
