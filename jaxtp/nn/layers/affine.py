"""What the layers that have weights share."""

import abc
from typing import Self

import jax
import jax.numpy as jnp

from jaxtp._core.errors import JaxtpError
from jaxtp._core.trees import Tree
from jaxtp._core.types import Inputs, Key, Scalar
from jaxtp._distributions.uncertain import Setting, as_setting, described, is_uncertain
from jaxtp._numerics.special import safe_sqrt
from jaxtp.nn.layers.base import Layer, Parameters, WideLaw


class Affine(Layer):
    """Weights N(0, weight_var / fan_in) and biases N(0, bias_var). Its parameters are (w, b)."""

    weight_var: Scalar
    bias_var: Scalar
    has_weights = True
    needs_average = True

    def __init__(self, weight_var: Setting, bias_var: Setting) -> None:
        try:
            self.weight_var = as_setting(weight_var, "weight_var")
            self.bias_var = as_setting(bias_var, "bias_var")
        except JaxtpError as error:
            if isinstance(weight_var, str) or isinstance(bias_var, str):
                raise
            raise JaxtpError(
                f"{error} A layer takes no width: that comes with each call."
            ) from None

    def described(self) -> dict[str, object]:
        variances = {"weight_var": described(self.weight_var), "bias_var": described(self.bias_var)}
        return {"layer": type(self).__name__, **variances}

    def law_after(self, law: WideLaw) -> WideLaw:
        return law._replace(wide=True, gaussian=True, fresh=True)

    def with_variances(self, weight_var: Scalar | None, bias_var: Scalar | None) -> Self:
        """The same layer with these, unchecked. They may be stacked, or `None` for blanks."""
        structure = jax.tree.structure(
            self, is_leaf=lambda leaf: leaf is None or is_uncertain(leaf)
        )
        return jax.tree.unflatten(structure, [weight_var, bias_var])

    def covariance(self, moments: Tree) -> Tree:
        """The covariance Σ of each neuron, at any width, given the moments of what it sees."""
        return jax.tree.map(lambda moment: self.weight_var * moment + self.bias_var, moments)

    @abc.abstractmethod
    def seen(self, features: Inputs) -> Inputs:
        """The inputs of each neuron, on a last axis."""

    def apply_random(self, key: Key, features: Inputs, width: int) -> Inputs:
        """Square blocks of weights are circulant with random signs, and cost n log n, not n²."""
        seen = self.seen(features)
        fan_in = seen.shape[-1]
        if fan_in % width:
            return super().apply_random(key, features, width)
        blocks = fan_in // width
        noise = jax.random.normal(key, (2 * blocks + 1, width), seen.dtype)
        rows, bias, coins = noise[:blocks], noise[blocks], noise[blocks + 1 :]
        spectra = jnp.fft.rfft(seen.reshape(*seen.shape[:-1], blocks, width) * jnp.sign(coins))
        mixed = jnp.fft.irfft(jnp.sum(jnp.fft.rfft(rows) * spectra, axis=-2), width)
        return safe_sqrt(self.weight_var / fan_in) * mixed + safe_sqrt(self.bias_var) * bias


def mixed_with_prior(key: Key, noise: Parameters) -> Parameters:
    """u e + √(1 − u²) ξ for each neuron's noise e, with u uniform and ξ from the prior."""
    mix_key, *keys = jax.random.split(key, 1 + len(noise))
    mix = jax.random.uniform(mix_key, noise[0].shape[-1:], noise[0].dtype)
    return tuple(
        mix * part + jnp.sqrt(1 - mix**2) * jax.random.normal(own_key, part.shape, part.dtype)
        for part, own_key in zip(noise, keys, strict=True)
    )
