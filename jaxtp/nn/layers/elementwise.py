"""An activation as a layer."""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Array, Count, Inputs, Scalar
from jaxtp._numerics import quadrature
from jaxtp._numerics.closed_forms import PairKernel
from jaxtp.nn.activations import Activation, is_continuous, is_kinked, roughly
from jaxtp.nn.layers.base import (
    AnyMoments,
    Integration,
    Parameters,
    Points,
    Size,
    Streamed,
    WideLaw,
    Work,
)
from jaxtp.nn.signals import Noise, Signal, Undrawn, least_block

_QUADRATURE_WORK = 5e4  # Of the expectation for a pair of points, and its derivative.
# Reaches and shares. Their sum is smooth on the scale of one reach, and its integral stays close
# to the activation. They minimise the error in the energy of a neuron that crosses a kink.
_SECANTS = ((0.8, 0.45), (1.6, 0.82), (3.2, -0.27))
_LEAST_SQUARE = 1e-20


def pair_kernel(activation: Activation, integration: Integration) -> PairKernel:
    """T(var1, var2, cov) = E[φ(u) φ(v)], by the method asked for."""
    if activation.kernel is not None and integration.method != "quadrature":
        return activation.kernel
    if integration.method == "closed_form":
        raise JaxtpError(
            f"The activation {activation.name or activation.fn!r} has no closed form. Use "
            "method='auto', or supply one with Activation(fn, kernel=...)."
        )
    return functools.partial(quadrature.integrate, activation, integration.rule)


class Elementwise(Streamed):
    """Applies an activation to each neuron. Its input must be Gaussian."""

    activation: Activation = eqx.field(static=True)
    averages = True
    needs_gaussian = True

    def __repr__(self) -> str:
        return repr(self.activation)

    @property
    def label(self) -> str:
        return self.activation.name or "an activation"

    def described(self) -> str | None:
        return self.activation.name

    def law_after(self, law: WideLaw) -> WideLaw:
        return super().law_after(law)._replace(gaussian=False, fresh=False)

    @property
    def has_closed_form(self) -> bool:
        return self.activation.kernel is not None

    @property
    def is_continuous(self) -> bool:
        return is_continuous(self.activation)

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return self.activation(features)

    def apply_blurred(self, latent: Parameters, features: Inputs, blur: Scalar) -> Inputs:
        if not is_kinked(self.activation):
            return self.activation(features)
        z = jax.lax.stop_gradient(features)
        size = jnp.sqrt(jnp.mean(z**2, axis=-1, keepdims=True) + _LEAST_SQUARE)

        def secant(reach: Array) -> Inputs:
            return (self.activation(z + reach) - self.activation(z - reach)) * (0.5 / reach)

        slope = sum(share * secant(reach * blur * size) for reach, share in _SECANTS)
        return self.activation(z) + (features - z) * slope

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        return moments.through(pair_kernel(self.activation, integration))

    def draw(self, signal: Signal, noise: Noise, width: Count) -> Signal:
        if not isinstance(signal, Undrawn):
            raise JaxtpError("An activation needs a Gaussian input: put a dense layer before it.")
        return signal.summed(roughly(self.activation) if noise.rough else self.activation)

    def work(self, size: Size, points: Points) -> Work:
        drawn = size.width + -size.width % least_block(points.anchors)
        each_pair = 100 if self.has_closed_form else _QUADRATURE_WORK
        gradient = 11 * points.train * math.prod(size.leaving)
        moments = points.total * points.anchors * size.moments_a_pair
        return Work(
            draw=drawn * points.total * (5 + 0.1 * points.anchors),
            latent_gradient=gradient,
            weight_gradient=gradient,
            control=moments * (0.12 * size.width + each_pair),
        )
