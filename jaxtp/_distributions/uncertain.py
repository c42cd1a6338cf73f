"""A field of a model that has a prior in place of a number."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_parameter
from jaxtp._core.display import numbers_of
from jaxtp._core.errors import JaxtpError
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array
from jaxtp._distributions.checks import checked_distribution, describe_distribution, is_distribution
from jaxtp._distributions.families import PARAMETERS, as_text, from_text, has_text

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

Entry: TypeAlias = "Distribution | Array"
# Numbers, a prior as a NumPyro distribution or as text, or a list that mixes them.
Setting: TypeAlias = "ArrayLike | Distribution | Sequence[float | str | Distribution]"


class Uncertain(eqx.Module):
    """The value of a field that has a prior. It answers for its shape as an array would.

    Attributes:
        entries: Distributions and numbers. Unless they are `listed` there is one, which stands for
            an independent value in each layer or each feature.
    """

    entries: tuple[Entry, ...]
    listed: bool = eqx.field(static=True, default=False)

    @property
    def ndim(self) -> int:
        """One for a list, and otherwise zero."""
        return int(self.listed)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        shown = [
            describe_distribution(each) if is_distribution(each) else numbers_of(each)
            for each in self.entries
        ]
        return f"[{', '.join(shown)}]" if self.listed else shown[0]

    def spread_over(self, count: int) -> tuple[Entry, ...]:
        """The entry of each of this many layers or features."""
        return self.entries if self.listed else self.entries * count


def _is_prior(value: object) -> bool:
    return isinstance(value, str | Uncertain) or is_distribution(value)


def _as_entry(value: Any, name: str, positive: bool) -> Entry:
    if not _is_prior(value):
        return as_parameter(value, name, positive=positive)
    try:
        return checked_distribution(from_text(value) if isinstance(value, str) else value)
    except JaxtpError as error:
        raise JaxtpError(f"{name}: {error}") from None


def as_setting(
    value: "Setting | Uncertain", name: str, *, positive: bool = False, vector: bool = False
) -> Array:
    """As `as_parameter`, but it takes priors too.

    With one, the result is an `Uncertain`. It is typed as numbers, because whatever computes gets
    numbers: the drivers fill the priors in, and the pure functions refuse them.
    """
    if isinstance(value, eqx.Module) and not isinstance(value, Uncertain):
        raise JaxtpError(
            f"{name} got {type(value).__name__}, but a prior on it must be a NumPyro distribution, "
            "or text such as 'inverse_gamma(3, 2)'. jaxtp's own priors are on σ²."
        )
    if isinstance(value, Uncertain):
        value = list(value.entries) if value.listed else value.entries[0]
    if _is_prior(value):
        return cast(Array, Uncertain((_as_entry(value, name, positive),)))
    if not isinstance(value, list | tuple) or not any(map(_is_prior, value)):
        return as_parameter(cast(ArrayLike, value), name, positive=positive, vector=vector)
    if not vector:
        raise JaxtpError(f"{name} must be one number or one prior, got a list of {len(value)}.")
    return cast(Array, Uncertain(tuple(_as_entry(each, name, positive) for each in value), True))


def is_uncertain(value: object) -> bool:
    """Whether a field has a prior. As `is_leaf`, it makes each such field one leaf."""
    return isinstance(value, Uncertain)


def stacked(values: Sequence[Array]) -> Array:
    """The list of these single settings."""
    if not any(map(is_uncertain, values)):
        is_jax = any(isinstance(each, jax.Array) for each in values)
        return (jax.numpy if is_jax else np).stack(values)
    entries = (each.entries[0] if isinstance(each, Uncertain) else each for each in values)
    return cast(Array, Uncertain(tuple(entries), listed=True))


def unstacked(value: Array, count: int) -> Iterator[Array]:
    """The single setting of each of this many layers."""
    if not isinstance(value, Uncertain):
        spread = (jax.numpy if isinstance(value, jax.Array) else np).broadcast_to(value, (count,))
        return (spread[number, ...] for number in range(count))
    return (
        Uncertain((each,)) if is_distribution(each) else each for each in value.spread_over(count)
    )


def described(value: Array | float | None) -> Any:
    """A setting as JSON values, in which a prior is text."""
    if not isinstance(value, Uncertain):
        return np.asarray(value).tolist()
    entries = [as_text(each) if is_distribution(each) else float(each) for each in value.entries]
    return entries if value.listed else entries[0]


def priors_of(tree: object) -> dict[str, Uncertain]:
    """The fields that have priors, by name."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_uncertain)
    return {path[-1].name: leaf for path, leaf in leaves if is_uncertain(leaf)}


def filled(tree: Tree, values: Mapping[str, Array]) -> Tree:
    """The tree with these values, unchecked, in the fields that have priors."""
    return jax.tree.map_with_path(
        lambda path, leaf: values[path[-1].name] if is_uncertain(leaf) else leaf,
        tree,
        is_leaf=is_uncertain,
    )


def refuse_priors(tree: object, name: str) -> None:
    """Refuse a network or a model that has any, for the function of this name."""
    if fields := list(priors_of(tree)):
        raise JaxtpError(
            f"{name} needs a number for {' and '.join(fields)}, and not a prior. "
            "sample_posterior averages over priors, with width=math.inf in the limit. For one "
            "set of values, use model.given(...) or the most probable, fit(model, x, y).model."
        )


def check_has_text(tree: object, purpose: str) -> None:
    """Refuse any prior on a field that text cannot hold."""
    for name, field in priors_of(tree).items():
        for each in filter(is_distribution, field.entries):
            if not has_text(each):
                raise JaxtpError(
                    f"The prior on {name}, {describe_distribution(each)}, {purpose}: its family "
                    f"is none of {', '.join(PARAMETERS)}. Use one of those, or pickle the model."
                )
