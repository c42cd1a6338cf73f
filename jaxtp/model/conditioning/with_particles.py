"""Gaussian noise given one draw of the hyperparameters, with particles that can be paired."""

import equinox as eqx
import jax.numpy as jnp

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Key, PerPoint, Scalar
from jaxtp._numerics.random import normals
from jaxtp._numerics.roots import add_diagonal, symmetric_root
from jaxtp._numerics.special import safe_sqrt
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.model.conditioning.features import Design
from jaxtp.model.conditioning.observations import (
    Conditional,
    Factorised,
    Particles,
    Shared,
    Weighted,
)
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.nn.moments import Gram, relative_jitter

_LEAST_NOISE = 16  # In units of the rounding of the kernel's trace.


class WithParticles(ClosedForm):
    """Its σ² is fixed. Each posterior comes with this many `particles`, of equal weight."""

    particles: int = eqx.field(static=True, default=1)

    def _factorisable(self, diagonal: PerPoint) -> ClosedForm:
        """Far out in the priors' tails, the noise may be below the kernel's rounding."""
        least = _LEAST_NOISE * jnp.finfo(diagonal.dtype).eps * diagonal[: len(self.y)].sum()
        sigma2 = self.prior.scale
        prior = Fixed(sigma2, sigma2 * jnp.maximum(self.prior.noise_ratio, least))
        return ClosedForm(prior, self.y, self.noise_scale, self.temperature)

    def _around(self, factorised: Factorised, diagonal: PerPoint) -> Factorised:
        jitter = relative_jitter(diagonal.dtype) * diagonal[len(self.y) :]
        return _Scattered(factorised, jitter, self.particles)

    def on_kernel(self, kernel: Gram, joint: bool) -> Factorised:
        diagonal = kernel.diagonal
        return self._around(self._factorisable(diagonal).on_kernel(kernel, joint), diagonal)

    def on_features(self, design: Design, joint: bool) -> Factorised:
        diagonal = jnp.sum(design**2, axis=1)
        return self._around(self._factorisable(diagonal).on_features(design, joint), diagonal)


class _Scattered(Factorised):
    """The `jitter` at the test points keeps the particles smooth in the kernel."""

    plain: Factorised
    jitter: PerPoint
    particles: int = eqx.field(static=True)

    def log_weight(self, shared: Shared) -> Scalar:
        return self.plain.log_weight(shared)

    def _scatter(self, given: Conditional, noise: Array) -> Array:
        sigma2 = given.sigma2.scale
        if given.spread is None:
            return safe_sqrt(given.scale**2 + sigma2 * self.jitter)[:, None] * noise
        return jnp.sqrt(sigma2) * dot(
            symmetric_root(add_diagonal(given.spread, self.jitter)), noise
        )

    def at_test_points(self, shared: Shared, noise: Array) -> Weighted:
        given = self.plain.conditional(None, shared)
        log_weights = jnp.full(len(noise), given.log_evidence)
        return Weighted(log_weights, given.loc + self._scatter(given, noise))

    def conditional(self, key: Key | None, shared: Shared) -> Conditional:
        assert key is not None
        given = self.plain.conditional(key, shared)
        half = normals(key, (-(-self.particles // 2), *given.loc.shape), given.loc.dtype)
        noise = jnp.concatenate([half, -half])[: self.particles]
        particles = Particles(
            shared,
            log_weights=jnp.full(self.particles, given.log_evidence),
            loc=jnp.broadcast_to(given.loc, noise.shape),
            noise=noise,
            scatter=self._scatter(given, noise),
            chosen=given.loc[:0],
            log_stand_in=given.log_evidence,
        )
        return given._replace(particles=particles)
