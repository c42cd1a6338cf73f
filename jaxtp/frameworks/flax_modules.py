"""Flax NNX, whose modules take rows with their channels last, as jaxtp does."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxtp._core.types import Array, Inputs, Shape
from jaxtp.frameworks.base import (
    Framework,
    Group,
    Linear,
    Module,
    Pads,
    centred_pads,
    refuse_options,
    window_of,
)
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.windows import Window


class Residual(nnx.Module):
    """The input, plus what `branch` makes of it."""

    def __init__(self, branch: nnx.Sequential) -> None:
        self.branch = branch

    def __call__(self, x: Inputs) -> Inputs:
        return x + self.branch(x)


@dataclasses.dataclass(frozen=True)
class Applied:
    """A pool, `Flatten` or `LayerNorm`. Equal ones share a compilation."""

    layer: Layer

    def __call__(self, x: Inputs) -> Inputs:
        return self.layer.apply((), jnp.asarray(x))


@dataclasses.dataclass(frozen=True)
class Wrapped:
    """Circular padding for a window with strides. Flax's own would put it elsewhere."""

    window: Window

    def __call__(self, x: Inputs) -> Inputs:
        pads = jax.lax.padtype_to_pads(x.shape[1:-1], self.window.size, self.window.strides, "SAME")  # type: ignore[arg-type]
        return jnp.pad(x, [(0, 0), *pads, (0, 0)], "wrap")


def _for_each_axis(value: int | Sequence[int] | None, size: Shape) -> Shape:
    return tuple(np.broadcast_to(value or 1, len(size)).tolist())


def _padding(conv: nnx.Conv) -> str | Pads:
    size, padding = conv.kernel_size, conv.padding
    if isinstance(padding, str):
        return centred_pads(size) if padding == "CIRCULAR" else padding.upper()
    each_axis = [padding] * len(size) if isinstance(padding, int) else padding
    return [np.broadcast_to(each, 2).tolist() for each in each_axis]


def _linear(layer: nnx.Linear | nnx.Conv, window: Window | None) -> Linear:
    sizes = layer.in_features, layer.out_features
    return Linear(*sizes, layer.use_bias, window, parameters=id(layer.kernel))


def _holding(kind: Module, w: Array, b: Array | None) -> Any:
    """A layer with these arrays, in place of random ones."""
    layer = kind(
        *w.shape[-2:],
        use_bias=b is not None,
        param_dtype=w.dtype,
        kernel_init=nnx.initializers.zeros,
        rngs=nnx.Rngs(0),
    )
    layer.kernel = nnx.Param(w)
    if b is not None:
        layer.bias = nnx.Param(b)
    return layer


class Flax(Framework):
    """Types are matched exactly, since a subclass may compute something else."""

    name = "flax"
    plain_norm = "use_scale=False, use_bias=False"

    def group(self, module: Any) -> Group | None:
        if type(module) is nnx.Sequential:
            return Group.of(list(module.layers), ".layers")
        if type(module) is Residual:
            return Group.of(list(module.branch.layers), ".branch.layers", is_residual=True)
        return None

    def linear(self, module: Any) -> Linear | None:
        if type(module) is nnx.Linear:
            return _linear(module, None)
        if type(module) is not nnx.Conv:
            return None
        size = module.kernel_size
        refuse_options(
            kernel_dilation=max(_for_each_axis(module.kernel_dilation, size)) > 1,
            input_dilation=max(_for_each_axis(module.input_dilation, size)) > 1,
            feature_group_count=module.feature_group_count > 1,
            mask=module.mask is not None,
        )
        strides, wraps = _for_each_axis(module.strides, size), module.padding == "CIRCULAR"
        window = window_of(size, strides, _padding(module), wraps)
        return _linear(module, window)

    def has_state(self, module: Module) -> bool:
        if not isinstance(module, nnx.Module):
            return False
        parts = (part for _, part in nnx.iter_graph(module))
        return any(isinstance(part, nnx.Variable | nnx.Dropout) for part in parts)

    def run(self, module: Module, x: Inputs) -> Inputs:
        return jnp.asarray(module(jnp.asarray(x)))

    def dense(self, w: Array, b: Array | None, on_positions: bool) -> Module:
        return _holding(nnx.Linear, w, b)

    def conv(self, w: Array, b: Array | None, window: Window) -> Module:
        kind = functools.partial(nnx.Conv, kernel_size=window.size, strides=window.strides)
        if window.padding == "circular" and np.max(window.strides) > 1:
            unpadded = _holding(functools.partial(kind, padding="VALID"), w, b)
            return nnx.Sequential(Wrapped(window), unpadded)
        return _holding(functools.partial(kind, padding=window.padding.upper()), w, b)

    def function(self, layer: Layer) -> Module:
        return layer.activation.fn if isinstance(layer, Elementwise) else Applied(layer)

    def sequence(self, modules: Sequence[Module]) -> nnx.Sequential:
        return nnx.Sequential(*modules)

    def residual(self, modules: Sequence[Module]) -> Module:
        return Residual(self.sequence(modules))
