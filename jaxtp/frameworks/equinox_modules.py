"""Equinox, whose modules take one row at a time, with its channels first."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxtp._core.types import Array, Inputs, Key
from jaxtp.frameworks.base import Framework, Group, Linear, Module, refuse_options, window_of
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.windows import Window

_CONVOLUTIONS = (eqx.nn.Conv, eqx.nn.Conv1d, eqx.nn.Conv2d, eqx.nn.Conv3d)


class Residual(eqx.Module):
    """The input, plus what `branch` makes of it."""

    branch: eqx.nn.Sequential

    def __call__(self, x: Array, *, key: Key | None = None) -> Array:
        return x + self.branch(jnp.asarray(x))


class AtEachPosition(eqx.Module):
    """A dense layer on the channels of a sequence or an image."""

    linear: eqx.nn.Linear

    def __call__(self, x: Array, *, key: Key | None = None) -> Array:
        columns = jax.vmap(self.linear, 1, 1)(jnp.reshape(x, (len(x), -1)))
        return columns.reshape(-1, *x.shape[1:])


class ChannelsFirst(eqx.Module):
    """A pool, `Flatten` or `LayerNorm`. `Flatten` keeps each position's channels together."""

    layer: Layer = eqx.field(static=True)

    def __call__(self, x: Array, *, key: Key | None = None) -> Array:
        (row,) = self.layer.apply((), jnp.moveaxis(x, 0, -1)[None])
        return jnp.moveaxis(row, -1, 0)


def _spelt_out(mlp: eqx.nn.MLP) -> Group:
    members: list[tuple[str, Module]] = []
    for index, layer in enumerate(mlp.layers[:-1]):
        # With `scan`, one entry holds all the inner layers on a first axis.
        repeats = len(layer.weight) if layer.weight.ndim == 3 else 1
        for _ in range(repeats):
            members += [(f".layers[{index}]", layer), (".activation", mlp.activation)]
    members.append((f".layers[{len(mlp.layers) - 1}]", mlp.layers[-1]))
    return Group([*members, (".final_activation", mlp.final_activation)])


def _holding(kind: Module, w: Array, b: Array | None, *sizes: object, **options: object) -> Any:
    """A layer with these arrays, in place of random ones."""
    blank = eqx.filter_eval_shape(
        lambda: kind(*sizes, **options, use_bias=b is not None, key=jax.random.key(0))
    )
    layer = eqx.tree_at(lambda own: own.weight, blank, w)
    if b is None:
        return layer
    return eqx.tree_at(lambda own: own.bias, layer, b.reshape(blank.bias.shape))


class Equinox(Framework):
    """Types are matched exactly, since a subclass may compute something else."""

    name = "equinox"
    plain_norm = "use_weight=False, use_bias=False"

    def group(self, module: Module) -> Group | None:
        if type(module) is eqx.nn.MLP:
            return _spelt_out(module)
        if type(module) is eqx.nn.Sequential:
            return Group.of(module.layers, ".layers")
        if type(module) is Residual:
            return Group.of(module.branch.layers, ".branch.layers", is_residual=True)
        return None

    def unwrapped(self, module: Module) -> Module:
        return module.fn if type(module) is eqx.nn.Lambda else module

    def linear(self, module: Any) -> Linear | None:
        if type(module) in (eqx.nn.Linear, AtEachPosition):
            own = getattr(module, "linear", module)
            width, fan_in = own.weight.shape[-2:]
            return Linear(fan_in, width, own.bias is not None, takes_positions=own is not module)
        if type(module) not in _CONVOLUTIONS:
            return None
        refuse_options(
            dilation=max(module.dilation) > 1,
            groups=module.groups > 1,
            padding_mode=module.padding_mode not in ("ZEROS", "CIRCULAR"),
        )
        wraps = module.padding_mode == "CIRCULAR"
        window = window_of(module.kernel_size, module.stride, module.padding, wraps)
        return Linear(module.in_channels, module.out_channels, module.bias is not None, window)

    def has_state(self, module: Module) -> bool:
        def is_state(part: object) -> bool:
            return eqx.is_array(part) or isinstance(part, eqx.nn.Dropout | eqx.nn.StateIndex)

        return any(map(is_state, jax.tree.leaves(module, is_leaf=is_state)))

    def run(self, module: Module, x: Inputs) -> Inputs:
        rows = jnp.stack([module(row) for row in jnp.moveaxis(x, -1, 1)])
        return jnp.moveaxis(rows, 1, -1) if rows.ndim > 1 else rows

    def dense(self, w: Array, b: Array | None, on_positions: bool) -> Module:
        layer = _holding(eqx.nn.Linear, w.T, b, *w.shape)
        return AtEachPosition(layer) if on_positions else layer

    def conv(self, w: Array, b: Array | None, window: Window) -> Module:
        *size, fan_in, width = w.shape
        return _holding(  # type: ignore[no-any-return]
            eqx.nn.Conv1d if len(size) == 1 else eqx.nn.Conv2d,
            jnp.moveaxis(w, (-1, -2), (0, 1)),
            b,
            *(fan_in, width, size, window.strides),
            padding="VALID" if window.padding == "valid" else "SAME",
            padding_mode="CIRCULAR" if window.padding == "circular" else "ZEROS",
        )

    def function(self, layer: Layer) -> Module:
        if isinstance(layer, Elementwise):
            return eqx.nn.Lambda(layer.activation.fn)
        return ChannelsFirst(layer)

    def sequence(self, modules: Sequence[Module]) -> eqx.nn.Sequential:
        return eqx.nn.Sequential(modules)

    def residual(self, modules: Sequence[Module]) -> Module:
        return Residual(self.sequence(modules))
