"""All the values of a model that have priors, as one vector of scores."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.precision import namespace
from jaxtp._core.types import Array
from jaxtp._distributions.checks import is_bounded, is_distribution
from jaxtp._distributions.families import as_text
from jaxtp._distributions.uncertain import Uncertain, filled, priors_of
from jaxtp.model.laws.scale_mixtures.variance import VarianceLaw
from jaxtp.model.model import Model, shape_of_field
from jaxtp.model.priors.conjugate import Fixed, known_at
from jaxtp.model.unknowns.scores import Scored

Scores = Float[Array, " unknowns"]
Values: TypeAlias = dict[str, Array]  # By field.
SIGMA2 = "sigma2"  # It is among the unknowns if a `ScalePrior` makes it random.


class Part(eqx.Module):
    """The entries of one field that have the same prior."""

    name: str = eqx.field(static=True)
    entries: tuple[int, ...] = eqx.field(static=True)
    prior: Scored


class AtScores(NamedTuple):
    """The fields' values, and for each score the logarithms of its value and of its density."""

    values: Values
    log_values: Scores
    log_densities: Scores


def _parts(name: str, field: Uncertain, count: int) -> Iterator[Part]:
    entries = field.spread_over(count)
    texts = {id(each): as_text(each) for each in field.entries if is_distribution(each)}
    alike: dict[str, list[int]] = {}
    for place, each in enumerate(entries):
        if id(each) in texts:
            alike.setdefault(texts[id(each)], []).append(place)
    for places in alike.values():
        distribution = entries[places[0]]
        assert is_distribution(distribution)
        law = VarianceLaw(distribution, 1, is_bounded(distribution), num_nodes=0)
        yield Part(name, tuple(places), Scored.of(law, name))


class Unknowns(eqx.Module):
    """A model with priors. `numbers` has each such field, with ones in place of its priors."""

    model: Model
    numbers: Values
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, model: Model, features: int, with_sigma2: bool = True) -> "Unknowns":
        """Those on inputs with this many features or channels."""
        numbers: Values = {}
        parts: list[Part] = []
        for name, field in priors_of(model).items():
            shape = shape_of_field(model, name, features)
            entries = field.spread_over(shape[0] if shape else 1)
            numbers[name] = np.reshape([1.0 if is_distribution(e) else e for e in entries], shape)
            parts += _parts(name, field, len(entries))
        if with_sigma2 and not isinstance(model.prior, Fixed):
            prior = Scored.of(filled(model, numbers).prior, "σ²")
            numbers[SIGMA2] = np.ones(())
            parts.append(Part(SIGMA2, (0,), prior))
        return cls(model, numbers, tuple(parts))

    @property
    def count(self) -> int:
        """The number of scores."""
        return sum(len(part.entries) for part in self.parts)

    def at(self, scores: Scores) -> AtScores:
        """What these scores give."""
        values: Values = {
            name: jnp.asarray(each, scores.dtype) for name, each in self.numbers.items()
        }
        ends = np.cumsum([len(part.entries) for part in self.parts])
        found = [
            part.prior.at(own)
            for part, own in zip(self.parts, jnp.split(scores, ends[:-1]), strict=True)
        ]
        for part, (log_values, _) in zip(self.parts, found, strict=True):
            old, new = jnp.asarray(values[part.name]), jnp.exp(log_values)
            if len(part.entries) < old.size:
                new = old.at[np.array(part.entries)].set(new)
            values[part.name] = new.reshape(old.shape)
        return AtScores(values, *map(jnp.concatenate, zip(*found, strict=True)))

    def by_score(self, by_field: Mapping[str, Array]) -> Array:
        """From arrays whose last axes are like the fields, each score's entry on a last axis."""
        xp = namespace(by_field)

        def own(part: Part) -> Array:
            array = by_field[part.name]
            if self.numbers[part.name].ndim:
                return array[..., np.array(part.entries)]
            return array[..., None]

        return xp.concatenate([own(part) for part in self.parts], axis=-1)

    @property
    def labels(self) -> list[str]:
        """Each score's, such as `noise_var` or `weight_var[0]`."""
        return [
            f"{part.name}[{entry}]" if self.numbers[part.name].ndim else part.name
            for part in self.parts
            for entry in part.entries
        ]

    def model_at(self, values: Values) -> Model:
        """The model with these numbers."""
        model = filled(self.model, values)
        if SIGMA2 not in values:
            return model
        return dataclasses.replace(model, prior=known_at(model.prior, values[SIGMA2]))
