"""The convolution. A finite one is drawn through its weights, which serve every point alike."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp

from jaxtp._core.display import numbers_of
from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Inputs, Key, Shape
from jaxtp._distributions.uncertain import Setting
from jaxtp._numerics.products import product
from jaxtp._numerics.special import safe_sqrt
from jaxtp.nn.layers.affine import Affine, mixed_with_prior
from jaxtp.nn.layers.base import AnyMoments, Integration, Parameters, Points, Site, Size, Work
from jaxtp.nn.layers.windows import Window
from jaxtp.nn.signals import Drawn, Features, Pulled


class Conv(Affine):
    """A convolution over a sequence or an image. Its width is its number of channels.

    Args:
        window: Its size: one number, or one for each axis of the positions.
        weight_var: Weights are N(0, weight_var / fan_in), where fan_in counts the whole window.
        bias_var: Biases are N(0, bias_var).
        strides: Its steps: one number, or one for each axis.
        padding: `same` pads with zeros, `circular` wraps around, and `valid` does not pad.
    """

    window: Window = eqx.field(static=True)
    needs_positions = True

    def __init__(
        self,
        window: int | Sequence[int],
        weight_var: Setting,
        bias_var: Setting,
        *,
        strides: int | Sequence[int] = 1,
        padding: str = "same",
    ) -> None:
        super().__init__(weight_var, bias_var)
        self.window = Window.checked(window, strides, padding)

    def __repr__(self) -> str:
        size, strides, padding = self.window
        variances = f"{numbers_of(self.weight_var)}, {numbers_of(self.bias_var)}"
        return f"Conv({size}, {variances}, strides={strides}, padding={padding!r})"

    def described(self) -> dict[str, object]:
        return {**super().described(), **self.window.described(), "padding": self.window.padding}

    @property
    def keeps_shape(self) -> bool:
        return self.window.padding != "valid" and self.window.strides in (1, (1,), (1, 1))

    def shape_after(self, shape: Shape, width: int) -> Shape:
        return (*self.window.positions_after(shape[:-1]), width)

    def weight_shapes(self, size: Size) -> list[Shape]:
        window = [slide.size for slide in self.window.slides(size.entering[:-1])]
        return [(*window, size.fan_in, size.width), (size.width,)]

    def seen(self, features: Inputs) -> Inputs:
        slides = list(enumerate(self.window.slides(features.shape[1:-1]), 1))
        for axis, slide in reversed(slides):
            features = jnp.concatenate(slide.taps(features, (axis,)), axis=-1)
        return features

    def _outputs(self, weights: Parameters, features: Inputs, in_chain: bool) -> Inputs:
        w, b = weights
        seen = self.seen(features)
        fan_in, multiply = seen.shape[-1], product if in_chain else dot
        scaled = safe_sqrt(self.weight_var / fan_in) * w.reshape(fan_in, len(b))
        sums = multiply(seen.reshape(-1, fan_in), scaled).reshape(*seen.shape[:-1], len(b))
        return sums + safe_sqrt(self.bias_var) * b

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return self._outputs(weights, features, in_chain=False)

    def apply_latent(self, latent: Parameters, features: Inputs) -> Inputs:
        return self._outputs(latent, features, in_chain=True)

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        positions, crossed = moments.layout

        def covariance(entries: Array) -> Array:
            for axis, slide in enumerate(self.window.slides(positions)):
                entries = slide.total(
                    entries, (axis, axis + len(positions)) if crossed else (axis,)
                )
            return self.weight_var / self.window.area(positions) * entries + self.bias_var

        after = moments.layout._replace(positions=self.window.positions_after(positions))
        return moments.mapped(covariance, after)

    def work(self, size: Size, points: Points) -> Work:
        fan_in = self.window.area(size.entering[:-1]) * size.fan_in
        weights, positions = (fan_in + 1) * size.width, math.prod(size.leaving[:-1])
        each_point = positions * (0.125 * weights + 4 * fan_in)
        gradient = 12 * weights + points.train * each_point
        return Work(
            draw=20 * weights + points.total * each_point / 2,
            latent_gradient=gradient,
            weight_gradient=gradient,
            control=20 * weights + points.total * each_point,
        )

    def count_held(self, size: Size) -> int:
        seen = self.window.area(size.entering[:-1]) * size.fan_in
        return math.prod(size.leaving[:-1]) * (size.width + seen // 4)

    def extend(self, key: Key, site: Site, signal: Features, points: Points) -> Features:
        sigma = self.limit(signal.moments, Integration())
        values = self.apply(site.latent, signal.values)
        if site.gradient is None:
            return Drawn(sigma, values)
        nearby = self.apply(mixed_with_prior(key, site.latent), signal.values)
        return Pulled(sigma, values, nearby, pull=self.apply(site.gradient, signal.values))


class Pointwise(Conv):
    """A `Dense` layer on inputs that have positions. It acts at each alike."""

    def __init__(self) -> None:
        super().__init__(1, 1.0, 1.0)

    def weight_shapes(self, size: Size) -> list[Shape]:
        return [(size.fan_in, size.width), (size.width,)]
