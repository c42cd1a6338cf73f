"""Exact draws from the modified half-normal law, the conditional of 1/σ in the Gibbs sampler."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtp._core.types import Array, Key, Scalar


class _Attempt(NamedTuple):
    key: Key
    value: Scalar
    rejected: Array


def sample_modified_half_normal(key: Key, power: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """One draw from the density ∝ u^power exp(−b u² + c u) on u > 0, for power, b > 0.

    The density is log-concave. The envelope is flat within one curvature scale of the mode and
    follows the tangents beyond, so most proposals are accepted whatever the parameters.
    """
    root = jnp.sqrt(c * c + 8 * b * power)
    mode = jnp.where(c > 0, (c + root) / (4 * b), 2 * power / (root + jnp.abs(c)))
    # In t = u / mode − 1 the log density is free of c, and does not cancel when c is large.
    bend = b * mode * mode

    def log_density(t: Array) -> Array:
        return power * (jnp.log1p(t) - t) - bend * t * t

    reach = 1 / jnp.sqrt(2 * bend + power)
    edges = jnp.stack([-jnp.minimum(reach, 0.9), reach])
    heights = log_density(edges)
    slopes = -power * edges / (1 + edges) - 2 * bend * edges
    log_masses = jnp.append(heights - jnp.log(jnp.abs(slopes)), jnp.log(edges[1] - edges[0]))

    def propose(last: _Attempt) -> _Attempt:
        next_key, own_key = jax.random.split(last.key)
        place, test, choice = 1 - jax.random.uniform(own_key, (3,), mode.dtype)
        piece = jnp.sum(choice > jnp.cumsum(jax.nn.softmax(log_masses))[:2])
        t = jnp.append(edges + jnp.log(place) / slopes, edges[0] + place * (edges[1] - edges[0]))
        envelope = jnp.append(heights + jnp.log(place), 0)
        rejected = (t[piece] <= -1) | (jnp.log(test) > log_density(t[piece]) - envelope[piece])
        return _Attempt(next_key, t[piece], rejected)

    # NaN parameters are never "rejected", so they end the loop and show in the result.
    start = _Attempt(key, jnp.zeros_like(mode), jnp.array(True))
    accepted = jax.lax.while_loop(lambda attempt: attempt.rejected, propose, start)
    return mode * (1 + accepted.value)
