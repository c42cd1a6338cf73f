"""From one draw of a network's whitened weights to a module."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import cast, float_dtype, is_traced, namespace
from jaxtp._core.types import Array
from jaxtp.frameworks.base import Framework, Module
from jaxtp.model.weights import Weights, check_depth
from jaxtp.nn.architecture import listed
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.conv import Conv
from jaxtp.nn.layers.residual import Part, Residual
from jaxtp.nn.network import Sequential, check_net


class _Actual(NamedTuple):
    """A layer's weights as it uses them. One whose biases have no variance has none."""

    w: Array
    b: Array | None
    on_positions: bool


def _check_one_draw(net: Sequential, weights: object) -> None:
    if not isinstance(weights, Weights):
        raise JaxtpError(
            f"weights must be a jaxtp.Weights, got {type(weights).__name__}. sample_posterior "
            "gives them as draws.weights, with keep_weights=True."
        )
    if shape := np.shape(weights.log_sigma2):
        raise JaxtpError(
            f"weights holds {math.prod(shape):,} draws, and a module holds one. For the first, "
            "give jax.tree.map(lambda each: each[0], weights)."
        )
    check_depth(net, weights)


def _actual_weights(net: Sequential, weights: Weights) -> Iterator[_Actual]:
    """With each layer's variances, the inputs' scales and σ multiplied in."""
    xp = namespace(net, weights)
    layers = [layer for layer, _ in listed(net.layers)]
    last_with_positions = max(
        (i for i, each in enumerate(layers) if each.ends_positions), default=0
    )
    affine = [(index, each) for index, each in enumerate(layers) if isinstance(each, Affine)]
    for number, ((index, layer), (w, b)) in enumerate(zip(affine, weights.layers, strict=True)):
        if (w.ndim > 2) != isinstance(layer, Conv):
            raise JaxtpError(
                f"The weights of layer {number + 1} have shape {w.shape}, which does not suit a "
                f"{layer.label}. They are from another network."
            )
        sigma = xp.exp(weights.log_sigma2 / 2) if number == net.depth else 1.0
        w = sigma * xp.sqrt(layer.weight_var / math.prod(w.shape[:-1])) * w
        if number == 0:
            scales = xp.reshape(net.input_scale, (-1, 1))
            w = (scales * w.reshape(-1, len(scales), len(b))).reshape(w.shape)
        has_bias = is_traced(layer.bias_var) or layer.bias_var > 0
        bias = jnp.asarray(sigma * xp.sqrt(layer.bias_var) * b) if has_bias else None
        yield _Actual(jnp.asarray(w), bias, on_positions=index < last_with_positions)


def _modules(
    framework: Framework, parts: Sequence[Part], weights: Iterator[_Actual]
) -> list[Module]:
    def module(part: Part) -> Module:
        if isinstance(part, Residual):
            return framework.residual(_modules(framework, part.layers, weights))
        if not part.has_weights:
            return framework.function(part)
        w, b, on_positions = next(weights)
        if not isinstance(part, Conv):
            return framework.dense(w, b, on_positions)
        strides = tuple(np.broadcast_to(part.window.strides, w.ndim - 2).tolist())
        return framework.conv(w, b, part.window._replace(size=w.shape[:-2], strides=strides))

    return list(map(module, parts))


def write(framework: Framework, net: Sequential, weights: Weights) -> Module:
    """The module that computes f with these weights."""
    check_net(net, f"to_{framework.name}")
    _check_one_draw(net, weights)
    with jax.ensure_compile_time_eval():  # Which layers have biases is then known under `jit`.
        net, weights = cast((net, weights), float_dtype(*jax.tree.leaves(weights.layers)))
        actual = list(_actual_weights(net, weights))
    return framework.sequence(_modules(framework, net.layers, iter(actual)))
