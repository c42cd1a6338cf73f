"""The control variate of a network with residual blocks or layer norm, from its twin.

The twin takes a draw's own noise, so the layers after the first must be in Gram space. Under the
posterior, the identity of `at_test_points.py` takes off its mean, with one u for a whole path.
"""

import jax
import jax.numpy as jnp

from jaxtp._core.types import Inputs, Key
from jaxtp.finite.problem import Problem
from jaxtp.nn.layers.base import Layer, Site
from jaxtp.nn.moments import Gram
from jaxtp.nn.signals import Features, Pulled
from jaxtp.nn.stack import PerLayer, Place, Stack, sample_parameters
from jaxtp.nn.twin import Outputs, Twin, limit_after

_STREAM = 2**31  # Far beyond the keys of any split.


def _in_the_limit(
    key: Key, problem: Problem, stack: Stack, sites: PerLayer[Site]
) -> tuple[Outputs, Outputs]:
    """What `extend_latent` would draw with the limit's covariances, and any gradient's pull."""
    keys = jax.random.split(key, len(problem.widths))

    def step(
        layer: Layer, now: Features, place: Place, site: Site
    ) -> tuple[Features, tuple[Inputs | None, Inputs | None]]:
        if not layer.has_weights:
            return Features(limit_after(layer, now.moments), now.values), (None, None)
        drawn = layer.extend(keys[place.number], site, now, problem.points)
        pull = drawn.pull if isinstance(drawn, Pulled) else None
        return Features(drawn.moments, drawn.values), (drawn.values, pull)

    _, each = stack.fold(step, Features.of(problem.inputs, problem.points.anchors), sites)
    return [values for values, _ in each], [pull for _, pull in each]


def tied_change(key: Key, problem: Problem, stack: Stack, sites: PerLayer[Site]) -> Gram:
    """A change in the kernel with mean zero, for a draw whose layers' keys are split from `key`."""
    dtype, shapes = problem.x.dtype, [[part.shape for part in site.latent] for site in sites]

    def from_prior(key: Key) -> Outputs:
        latent_key, layers_key = jax.random.split(key)
        fresh = [Site(own, None) for own in sample_parameters(latent_key, shapes, dtype)]
        return _in_the_limit(layers_key, problem, stack, fresh)[0]

    crowd_key, other_key, mix_key = jax.random.split(jax.random.fold_in(key, _STREAM), 3)
    inputs = Features.of(problem.inputs, problem.points.anchors)
    twin = Twin(stack, inputs, from_prior(crowd_key), jnp.ones(len(problem.widths), dtype))
    own, pulls = _in_the_limit(key, problem, stack, sites)

    def change(outputs: Outputs) -> Gram:
        return twin.change(outputs, weights=jnp.ones(1, dtype)).change

    if not jax.tree.leaves(pulls):
        return change(own)

    def mixed(values: Inputs, others: Inputs) -> Inputs:
        mix = jax.random.uniform(mix_key, values.shape[-1:], dtype)
        return mix * values + jnp.sqrt(1 - mix**2) * others

    _, shift = jax.jvp(change, (jax.tree.map(mixed, own, from_prior(other_key)),), (pulls,))
    return jax.tree.map(jnp.subtract, change(own), shift)
