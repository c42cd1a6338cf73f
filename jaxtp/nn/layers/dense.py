"""The fully connected layer, with its fast paths in Gram space."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from jaxtp._core.display import numbers_of
from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Count, Inputs, Key, Shape
from jaxtp._distributions.uncertain import Setting
from jaxtp._numerics.products import cross_product, product, row_products
from jaxtp._numerics.roots import add_diagonal, cholesky, symmetric_root, whiten
from jaxtp._numerics.special import safe_sqrt
from jaxtp.nn.layers.affine import Affine, mixed_with_prior
from jaxtp.nn.layers.base import (
    AnyMoments,
    Integration,
    Parameters,
    Points,
    Site,
    Size,
    Streamed,
    Work,
    standard_normals,
)
from jaxtp.nn.layers.conv import Pointwise
from jaxtp.nn.moments import Gram, Root, cholesky_root, gram_of, jitter
from jaxtp.nn.signals import FEW_ANCHORS, Drawn, Features, Noise, Pulled, Signal, Undrawn

_FEW_FEATURES = 32


def _in_gram_space(size: Size, train: int) -> bool:
    # Fewer weights than this cost less than Gram space's eigendecomposition, unless that is tiny.
    has_many_weights = 4 * train**2 <= size.fan_in * size.width
    return 2 * train <= size.fan_in and (has_many_weights or train < FEW_ANCHORS)


def _is_weights(latent: Parameters) -> bool:
    """Whether a latent is (w, b), and not the one array of Gram space."""
    return len(latent) == 2


class Dense(Affine, Streamed):
    """A fully connected layer. On a sequence or an image, it acts at each position alike.

    Args:
        weight_var: Weights are N(0, weight_var / fan_in).
        bias_var: Biases are N(0, bias_var).
    """

    def __init__(self, weight_var: Setting, bias_var: Setting) -> None:
        super().__init__(weight_var, bias_var)

    def __repr__(self) -> str:
        return f"Dense({numbers_of(self.weight_var)}, {numbers_of(self.bias_var)})"

    def on_positions(self) -> Pointwise:
        return Pointwise()

    def shape_after(self, shape: Shape, width: int) -> Shape:
        return (*shape[:-1], width)

    def seen(self, features: Inputs) -> Inputs:
        return features

    def count_held(self, size: Size) -> int:
        return size.width

    def design(self, features: Inputs) -> Float[Array, "points fan_in+1"]:
        """The matrix that takes the weights, with the bias as last row, to the outputs."""
        gain = safe_sqrt(self.weight_var / features.shape[1])
        bias = jnp.full((len(features), 1), safe_sqrt(self.bias_var), features.dtype)
        return jnp.hstack([gain * features, bias])

    def weight_shapes(self, size: Size) -> list[Shape]:
        return [(size.fan_in, size.width), (size.width,)]

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        w, b = weights
        gain = safe_sqrt(self.weight_var / w.shape[-2])
        return gain * dot(features, w) + safe_sqrt(self.bias_var) * b[..., None, :]

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        return moments.mapped(self.covariance, moments.layout)

    def draw(self, signal: Signal, noise: Noise, width: Count) -> Signal:
        sigma = self.covariance(signal.moments)
        if isinstance(signal, Features) and signal.values.shape[1] < max(
            noise.train, _FEW_FEATURES
        ):
            # A few weights are cheaper than a root, and serve every point alike.
            root = Root(self.design(signal.values), own=None)
            return Undrawn(sigma, root, noise._replace(train=root.noise_rows), width)
        root, sigma = cholesky_root(sigma, noise.train)
        return Undrawn(sigma, root, noise, width)

    def work(self, size: Size, points: Points) -> Work:
        train = points.train
        if _in_gram_space(size, train):
            rows = train
            latent = train**2 * (0.14 * size.width + 0.4 * train + 60)
        else:
            rows = size.fan_in + 1
            latent = 0.125 * train * size.width * rows
        return Work(
            draw=0.03 * points.total * points.anchors**2,
            latent_gradient=latent,
            weight_gradient=(size.fan_in + 1) * size.width * (12 + 0.125 * train),
            control=rows * size.width * (20 + 0.12 * points.total),
        )

    def latent_shapes(self, size: Size, train: int) -> list[Shape]:
        if _in_gram_space(size, train):
            return [(train, size.width)]
        return self.weight_shapes(size)

    def apply_latent(self, latent: Parameters, features: Inputs) -> Inputs:
        train, fan_in = features.shape
        if _is_weights(latent):
            w, b = latent
            gain = safe_sqrt(self.weight_var / fan_in)
            return product(features, gain * w) + safe_sqrt(self.bias_var) * b
        (noise,) = latent
        sigma = self.covariance(row_products(features) / fan_in)
        root = symmetric_root(add_diagonal(sigma, jitter(jnp.diag(sigma), train)))
        return product(root, noise)

    def _latent_root(self, latent: Parameters, signal: Features, train: int) -> tuple[Root, Gram]:
        """A root of Σ on all the points whose first rows of noise are the latent, and that Σ."""
        sigma = self.covariance(signal.moments)
        if _is_weights(latent):
            return Root(self.design(signal.values), own=None), sigma
        root, sigma = cholesky_root(sigma, train)
        symmetric = symmetric_root(sigma.matrix[:train, :train])
        rotation = whiten(root.shared[:train, :train], symmetric)
        known = jnp.vstack([symmetric, dot(root.shared[train:, :train], rotation)])
        return root._replace(shared=jnp.hstack([known, root.shared[:, train:]])), sigma

    def extend(self, key: Key, site: Site, signal: Features, points: Points) -> Features:
        root, sigma = self._latent_root(site.latent, signal, points.train)
        known = jnp.vstack(site.latent)
        width, dtype = known.shape[1], known.dtype
        new_key, mix_key = jax.random.split(key)
        new = jax.random.normal(new_key, (root.noise_rows - len(known), width), dtype)
        noise = jnp.vstack([known, new])
        if site.gradient is None:
            return Drawn(sigma, root.neurons(noise))
        (mixed,) = mixed_with_prior(mix_key, (noise,))
        return Pulled(
            sigma,
            root.neurons(noise),
            nearby=root.neurons(mixed),
            pull=dot(root.shared[:, : len(known)], jnp.vstack(site.gradient)),
        )

    def sample_weights(self, key: Key, latent: Parameters, features: Inputs) -> Parameters:
        if _is_weights(latent):
            return latent
        train = len(features)
        added = jitter(self.covariance(gram_of(features, train)).diagonal, train)
        return self.weights_given(key, features, self.apply_latent(latent, features), added)

    def weights_given(
        self, key: Key, features: Inputs, outputs: Inputs, noise_var: Array
    ) -> Parameters:
        """A draw of the weights given outputs seen through noise, by Matheron's rule."""
        design = self.design(features)
        shapes = [(design.shape[1], outputs.shape[1]), outputs.shape]
        prior, noise = standard_normals(key, shapes, design.dtype)
        noise_std = jnp.sqrt(noise_var).reshape(-1, 1)
        misfit = outputs - dot(design, prior) - noise_std * noise
        if design.shape[1] < len(design):
            scaled = design / noise_std
            lower = cholesky(cross_product(scaled, scaled), 1.0)
            matrix = prior + cho_solve((lower, True), cross_product(scaled, misfit / noise_std))
        else:
            lower = cholesky(dot(design, design.T), noise_var)
            matrix = prior + dot(whiten(lower, design).T, whiten(lower, misfit))
        return matrix[:-1], matrix[-1]
