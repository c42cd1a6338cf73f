"""Any likelihood, through standard normal latents ξ that a Gaussian stand-in whitens.

Given a kernel, the stand-in's posterior of f is N(m, V). Put f = m + V^½ ξ. The log weight
ln p(y | f) + ln N(f; 0, σ²K) − ln N(f; m, V) then makes the posterior exact, whatever the stand-in.
Several ξ, the *particles*, may go with one kernel, whose weight is then the mean of theirs.

A stand-in is too narrow wherever the likelihood flattens out, which gives importance weights a
heavy tail. So the particles of a proposal come in blocks, whose stand-ins have less and less
precision, and each is weighed against the mixture of them all.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp, ndtr
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Inputs, Key, PerPoint, Scalar, Shape, Square, Targets
from jaxtp._numerics.products import cross_product
from jaxtp._numerics.random import normals
from jaxtp._numerics.roots import Axes, add_diagonal, axes_of, cholesky, symmetric_root, whiten
from jaxtp._numerics.special import safe_sqrt
from jaxtp._numerics.spectrum import Columns, FixedSpectrum, Spectrum
from jaxtp.model.conditioning.features import Design
from jaxtp.model.conditioning.observations import (
    Conditional,
    Factorised,
    Observations,
    Particles,
    Shared,
    Weighted,
)
from jaxtp.model.conditioning.stand_in import StandIn
from jaxtp.model.model import Model, log_likelihoods
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.nn.layers.base import Parameters
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.moments import Gram, gram_of, relative_jitter

Values = Float[Array, "size particles outputs"]
PerParticle = Float[Array, " particles"]
AtPoints = Float[Array, "particles points outputs"]

_SHRINKAGES = (1.0, 0.3, 0.05)  # Of each block's precision.
LEAST_SHRINKAGE = _SHRINKAGES[-1]
_CHAINS_SHRINKAGE = 0.5  # A chain has one block. Its tails mix twice as fast with this as with 1.
_LATER_SHARES = (5 / 16, 3 / 16)  # Of the particles, in the blocks after the first.


def _flat(values: Values) -> Columns:
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _squares(values: Values) -> PerParticle:
    return jnp.sum(values**2, axis=(0, 2))


def _times(matrix: Array, values: Values) -> Values:
    return dot(matrix, _flat(values)).reshape(len(matrix), *values.shape[1:])


class Whitened(Observations):
    """Targets under a model with no closed form. σ² is a shared latent too, unless it is fixed."""

    model: Model
    y: Targets
    noise_scale: PerPoint | None
    stand_in: StandIn

    @property
    def integrated(self) -> ScalePrior:
        return Fixed(1.0)

    @property
    def count(self) -> float:
        return 0

    @property
    def least_noise(self) -> float:
        return 1 / float(self.stand_in.sigma2 * np.max(self.stand_in.precision))

    @property
    def surprise(self) -> float:
        return 1.0

    def shared_shapes(self, size: int, particles: int) -> list[Shape]:
        later = [count for share in _LATER_SHARES if (count := int(share * particles))]
        outputs, variances = self.stand_in.slope.shape[1], int(self.stand_in.variance is not None)
        blocks = [(size, count, outputs) for count in (particles - sum(later), *later)]
        return [(variances,), *blocks]

    def with_companions(self, key: Key, shared: Shared, particles: int) -> Shared:
        of_variance, own, *later = shared
        size, count, outputs = own.shape
        if later or count == particles:
            return shared
        more = normals(key, (size, particles - count, outputs), own.dtype)
        return of_variance, jnp.concatenate([own, more], axis=1)

    def weighted(self, gram: Square) -> Square:
        """K on the training rows, in units of the stand-in's noise."""
        roots = jnp.sqrt(self.stand_in.precision)
        return roots[:, None] * gram * roots

    def _jitter(self, diagonal: PerPoint) -> Scalar:
        """What is added to a `weighted` kernel with this diagonal. It outweighs `eigh`'s error."""
        dtype = diagonal.dtype
        share = max(relative_jitter(dtype) / max(len(diagonal), 1), 4 * jnp.finfo(dtype).eps)
        return max(share, self.stand_in.nugget / max(len(diagonal), 1)) * diagonal.sum() + 1e-20

    def on_kernel(self, kernel: Gram, joint: bool, axes: Axes | None = None) -> "OnKernel":
        """`axes` are those of the `weighted` kernel, if they are known."""
        train = len(self.y)
        weighted = self.weighted(kernel.matrix[:train, :train])
        axes = axes_of(jax.lax.stop_gradient(weighted)) if axes is None else axes
        spectrum = Spectrum.of(weighted, axes).affine(1.0, self._jitter(jnp.diag(weighted)))
        cross = jnp.sqrt(self.stand_in.precision) * kernel.matrix[train:, :train]
        explained = spectrum.inverse_root(dot(cross, axes.vectors).T).T
        diagonal = kernel.diagonal[train:] - jnp.sum(explained**2, axis=1)
        spread = None
        if joint:
            spread = kernel.matrix[train:, train:] - dot(explained, explained.T)
            spread = (spread + spread.T) / 2
        return OnKernel(self, explained, diagonal, spread, axes, spectrum)

    def on_features(self, design: Design, joint: bool) -> Factorised:
        training, testing = jnp.split(design, [len(self.y)])
        weighted = jnp.sqrt(self.stand_in.precision)[:, None] * training
        diagonal = jnp.zeros(len(testing), design.dtype)
        spread = jnp.diag(diagonal) if joint else None
        gram = cross_product(weighted, weighted)
        return _OnFeatures(self, testing, diagonal, spread, training, gram)

    def sample_readout(
        self, key: Key, layer: Dense, features: Inputs, given: Conditional, sigma2: Scalar
    ) -> Parameters:
        assert given.particles is not None
        chosen, precision = given.particles.chosen, self.stand_in.precision
        if given.particles.log_stand_in is None:
            return chosen[:-1], chosen[-1]
        diagonal = layer.covariance(gram_of(features, len(features))).diagonal
        noise = self._jitter(precision * diagonal) / precision
        return layer.weights_given(key, features, chosen, noise)


class Made(NamedTuple):
    """What shared latents give.

    Attributes:
        sigma2: σ².
        coefficients: Standard normal under the prior. f is linear in them.
        f: At the training rows.
        log_likelihoods: Each row's.
        log_weights: Each particle's.
    """

    sigma2: Scalar
    coefficients: Values
    f: Values
    log_likelihoods: Float[Array, "particles rows"]
    log_weights: PerParticle


class _Precision(NamedTuple):
    """That of the coefficients under a stand-in: a root of its inverse, and ln |precision|."""

    spread: Callable[[Columns], Columns]
    whiten: Callable[[Columns], Columns]  # The transpose of `spread`.
    log_det: Scalar


class _InCoefficients(Factorised):
    """A kernel as features whose coefficients are standard normal under the prior.

    Attributes:
        observations: The targets.
        testing: The test points' features.
        diagonal: The variance over σ² that the features leave at each test point.
        spread: The same between the test points, if they are joint.
    """

    observations: Whitened
    testing: Float[Array, "points size"]
    diagonal: PerPoint
    spread: Square | None

    @abc.abstractmethod
    def _along(self, whitened: Values) -> Values:
        """The latents in the coefficients' own basis."""

    @abc.abstractmethod
    def _precision(self, factor: Scalar) -> _Precision:
        """That of the prior, plus this multiple of the stand-in's at σ² = 1."""

    @abc.abstractmethod
    def _slope(self) -> Targets:
        """The stand-in's, in the coefficients and at σ² = 1."""

    @abc.abstractmethod
    def _curvature(self, coefficients: Values) -> PerParticle:
        """The stand-in's along these, at σ² = 1."""

    @abc.abstractmethod
    def _at_training_rows(self, coefficients: Values) -> Values:
        """f over σ."""

    @abc.abstractmethod
    def _for_readout(self, made: Made) -> Values:
        """What `Particles.chosen` is one of."""

    @property
    @abc.abstractmethod
    def log_stand_in(self) -> Scalar | None:
        """As in `Particles`."""

    def made(self, shared: Shared) -> Made:
        """What these latents give."""
        own, likelihood = self.observations, self.observations.model.likelihood
        of_variance, *blocks = shared
        sigma2, log_weights, on_precision, on_slope = own.stand_in.scaled(
            own.model.prior, of_variance
        )
        counts = np.array([block.shape[1] for block in blocks])
        noise = self._along(jnp.concatenate(blocks, axis=1))
        unseen = likelihood._unseen(noise)  # There the data say nothing, so it keeps the prior.
        shrinkages = _SHRINKAGES[: len(blocks)] if len(blocks) > 1 else (_CHAINS_SHRINKAGE,)
        precisions = [self._precision(each * on_precision) for each in shrinkages]
        whole = precisions[0] if shrinkages[0] == 1 else self._precision(on_precision)
        parts = jnp.split(noise - unseen, np.cumsum(counts)[:-1], axis=1)
        offsets = jnp.concatenate(
            [
                each.spread(_flat(part)).reshape(part.shape)
                for each, part in zip(precisions, parts, strict=True)
            ],
            axis=1,
        )
        mean = on_slope * whole.spread(whole.whiten(self._slope()))
        coefficients = mean[:, None] + offsets
        seen = noise.shape[2] - likelihood._unseen_outputs
        log_dets = seen * jnp.stack([each.log_det for each in precisions])
        if len(blocks) == 1:
            log_proposal = (log_dets - _squares(noise - unseen)) / 2
        else:
            shrunk = np.array(shrinkages, noise.dtype) * on_precision
            each = (
                log_dets - _squares(offsets)[:, None] - self._curvature(offsets)[:, None] * shrunk
            )
            log_proposal = logsumexp(each / 2 + np.log(counts / counts.sum(), dtype=noise.dtype), 1)
        log_weights = log_weights - _squares(coefficients) / 2 - log_proposal
        coefficients += unseen
        # Without the barrier, XLA would compile all this into each user of f.
        f = jax.lax.optimization_barrier(jnp.sqrt(sigma2) * self._at_training_rows(coefficients))
        rows = jax.vmap(lambda f: log_likelihoods(own.model, own.y, f, sigma2, own.noise_scale), 1)(
            f
        )
        return Made(sigma2, coefficients, f, rows, log_weights + rows.sum(axis=1))

    def _locations(self, made: Made) -> AtPoints:
        return jnp.sqrt(made.sigma2) * _times(self.testing, made.coefficients).swapaxes(0, 1)

    def _scatter(self, made: Made, noise: AtPoints) -> AtPoints:
        """It is smooth in the kernel, since the jitter keeps every variance above zero."""
        added = relative_jitter(noise.dtype) * (self.diagonal + jnp.sum(self.testing**2, axis=1))
        if self.spread is None:
            return safe_sqrt(made.sigma2 * (self.diagonal + added))[:, None] * noise
        root = symmetric_root(add_diagonal(self.spread, added))
        return jnp.sqrt(made.sigma2) * _times(root, noise.swapaxes(0, 1)).swapaxes(0, 1)

    def at_test_points(self, shared: Shared, noise: AtPoints) -> Weighted:
        made = self.made(shared)
        return Weighted(made.log_weights, self._locations(made) + self._scatter(made, noise))

    def log_weight(self, shared: Shared) -> Scalar:
        return _log_mean(self.made(shared).log_weights)

    def conditional(self, key: Key | None, shared: Shared) -> Conditional:
        assert key is not None
        made = self.made(shared)
        level = ndtr(normals(key, (), made.f.dtype))
        index = jnp.sum(jnp.cumsum(jax.nn.softmax(made.log_weights))[:-1] < level)
        loc = self._locations(made)
        noise = normals(key, loc.shape, loc.dtype, row=1)
        scatter, chosen = self._scatter(made, noise), self._for_readout(made)[:, index]
        particles = Particles(
            shared, made.log_weights, loc, noise, scatter, chosen, self.log_stand_in
        )
        return Conditional(
            log_evidence=_log_mean(made.log_weights),
            loc=particles.loc[index],
            scale=safe_sqrt(made.sigma2 * self.diagonal),
            spread=self.spread,
            sigma2=Fixed(made.sigma2),
            left_out=lambda: made.log_likelihoods[index],
            particles=particles,
        )


def _log_mean(log_weights: PerParticle) -> Scalar:
    if len(log_weights) == 1:
        return log_weights[0]
    return logsumexp(log_weights) - math.log(len(log_weights))


class OnKernel(_InCoefficients):
    """The features are the symmetric root of the weighted kernel, which changes least with it."""

    axes: Axes
    spectrum: Spectrum | FixedSpectrum

    def settled(self) -> "OnKernel":
        return dataclasses.replace(self, spectrum=FixedSpectrum(self.spectrum.values))

    def at_points(self, rows: np.ndarray) -> "OnKernel":
        """The same at some of the test points, each alone."""
        testing, diagonal = np.asarray(self.testing)[rows], np.asarray(self.diagonal)[rows]
        return dataclasses.replace(self, testing=testing, diagonal=diagonal, spread=None)

    def _along(self, whitened: Values) -> Values:
        return dot(_flat(whitened).T, self.axes.vectors).T.reshape(whitened.shape)

    @property
    def _pull(self) -> Targets:
        """The stand-in's slope, in the units and along the axes of the weighted kernel."""
        stand_in = self.observations.stand_in
        return dot(stand_in.slope.T / jnp.sqrt(stand_in.precision), self.axes.vectors).T

    def _precision(self, factor: Scalar) -> _Precision:
        own = self.spectrum.affine(factor, 1.0)
        return _Precision(own.inverse_root, own.inverse_root, jnp.log(own.values).sum())

    def _slope(self) -> Targets:
        return self.spectrum.root(self._pull)

    def _curvature(self, coefficients: Values) -> PerParticle:
        return _squares(self.spectrum.root(_flat(coefficients)).reshape(coefficients.shape))

    def _at_training_rows(self, coefficients: Values) -> Values:
        weighted = dot(self.axes.vectors, self.spectrum.root(_flat(coefficients)))
        roots = jnp.sqrt(self.observations.stand_in.precision)
        return (weighted / roots[:, None]).reshape(coefficients.shape)

    @property
    def log_stand_in(self) -> Scalar:
        """The log evidence under the stand-in, at its own σ², but for a constant."""
        own = self.observations
        precision = self._precision(own.stand_in.sigma2)
        seen = own.stand_in.slope.shape[1] - own.model.likelihood._unseen_outputs
        return -(jnp.sum(precision.whiten(self._pull) ** 2) + seen * precision.log_det) / 2

    def _for_readout(self, made: Made) -> Values:
        return made.f / jnp.sqrt(made.sigma2)


class _OnFeatures(_InCoefficients):
    """The coefficients are the readout's weights. `gram` is Hᵀ Λ H, for the precisions Λ."""

    training: Design
    gram: Square

    def _along(self, whitened: Values) -> Values:
        return whitened

    def _precision(self, factor: Scalar) -> _Precision:
        lower = cholesky(factor * self.gram, 1.0)
        return _Precision(
            spread=lambda columns: solve_triangular(lower, columns, trans="T", lower=True),
            whiten=lambda columns: whiten(lower, columns),
            log_det=2 * jnp.log(jnp.diag(lower)).sum(),
        )

    def _slope(self) -> Targets:
        return dot(self.observations.stand_in.slope.T, self.training).T

    def _curvature(self, coefficients: Values) -> PerParticle:
        return jnp.sum(coefficients * _times(self.gram, coefficients), axis=(0, 2))

    def _at_training_rows(self, coefficients: Values) -> Values:
        return _times(self.training, coefficients)

    def _for_readout(self, made: Made) -> Values:
        return made.coefficients

    @property
    def log_stand_in(self) -> None:
        return None
