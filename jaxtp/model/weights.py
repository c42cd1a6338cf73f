"""A finite network in weight space: its prior, forward pass and log density."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import Array, cast, dot, float_dtype
from jaxtp._runtime.random import streams
from jaxtp.model.checks import as_count, as_data, as_inputs, as_key, as_widths
from jaxtp.model.model import Model, check_model, check_net, check_noisy
from jaxtp.model.network import MLP, Affine, affines, check_features, count_activations
from jaxtp.model.special import safe_sqrt

Layer = tuple[Array, Array]


class Weights(NamedTuple):
    """The parameters of a finite network, whitened: under the prior each is standard normal.

    Attributes:
        layers: `(w, b)` of each hidden layer and then the readout, with shapes
            (fan_in, fan_out) and (fan_out,).
        log_sigma2: ln σ².
    """

    layers: tuple[Layer, ...]
    log_sigma2: Array


def layer_shapes(in_size: int, widths: Sequence[int], out_size: int) -> list[tuple[int, int]]:
    """(fan_in, fan_out) of each hidden layer and the readout."""
    return list(itertools.pairwise([in_size, *widths, out_size]))


def count_weights(in_size: int, widths: Sequence[int], out_size: int) -> int:
    """The number of weights and biases."""
    return sum((rows + 1) * columns for rows, columns in layer_shapes(in_size, widths, out_size))


def sample_weights(
    key: Array, model: Model, *, width: Any, in_size: int, out_size: int = 1
) -> Weights:
    """Draw the whitened weights and ln σ² of a finite network from the prior.

    Example:
        ```python
        weights = jaxtp.sample_weights(key, model, width=32, in_size=1)
        f = jaxtp.apply(model.net, weights, x)
        ```
    """
    check_model(model)
    widths = as_widths(width, model.net.depth)
    sizes = as_count(in_size, "in_size"), widths, as_count(out_size, "out_size")
    dtype = float_dtype()
    require_memory(
        dtype.itemsize * count_weights(*sizes),
        f"The weights at width {max(widths):,}",
        "sample_kernel and sample_posterior need no weights, and reach any width.",
    )
    prior_key, *keys = streams(as_key(key), len(widths) + 2)
    layers = tuple(
        split_bias(jax.random.normal(layer_key, (fan_in + 1, fan_out), dtype))
        for layer_key, (fan_in, fan_out) in zip(keys, layer_shapes(*sizes), strict=True)
    )
    return Weights(layers, cast(model.prior, dtype).sample_log(prior_key))


def split_bias(matrix: Array) -> Layer:
    """`(w, b)` from a matrix whose last row is the bias."""
    return matrix[:-1], matrix[-1]


def design(affine: Affine, features: Array) -> Array:
    """The matrix that takes whitened weights, with the bias as last row, to pre-activations."""
    bias = jnp.full((len(features), 1), safe_sqrt(affine.bias_var))
    return jnp.hstack([safe_sqrt(affine.weight_var / features.shape[1]) * features, bias])


def pre_activations(affine: Affine, layer: Layer, features: Array) -> Array:
    """One layer's outputs. Leading axes of the weights are batch axes."""
    w, b = layer
    gain = safe_sqrt(affine.weight_var / w.shape[-2])
    return gain * dot(features, w) + safe_sqrt(affine.bias_var) * b[..., None, :]


def hidden_features(net: MLP, layers: Sequence[Layer], x: Array) -> Array:
    """The activations after as many hidden layers as `layers` has."""
    features = x * net.input_scale
    for activation, affine, layer in zip(net.activation, affines(net), layers, strict=False):
        features = activation(pre_activations(affine, layer, features))
    return features


def forward(net: MLP, layers: Sequence[Layer], x: Array) -> Array:
    """The pre-activations of the last of `layers`: the readout g, when all are given."""
    features = hidden_features(net, layers[:-1], x)
    return pre_activations(affines(net)[len(layers) - 1], layers[-1], features)


def log_likelihood(model: Model, weights: Weights, x: Array, y: Array) -> Array:
    """ln p(y | weights, σ²), for checked matrices."""
    noise = model.prior.noise_ratio
    misfit = y * jnp.exp(-weights.log_sigma2 / 2) - forward(model.net, weights.layers, x)
    log_noise = jnp.log(2 * math.pi * noise) + weights.log_sigma2
    return -0.5 * (jnp.sum(misfit**2) / noise + y.size * log_noise)


def log_weight_prior(layers: Any) -> Array:
    """The standard normal log density of every entry of a tree."""
    leaves = jax.tree.leaves(layers)
    return -0.5 * sum(jnp.sum(leaf**2) + leaf.size * math.log(2 * math.pi) for leaf in leaves)


def _check_weights(net: MLP, weights: Weights, x: Array) -> None:
    if len(weights.layers) != net.depth + 1:
        raise JaxtpError(
            f"weights has {len(weights.layers)} layers, but a network of depth {net.depth} "
            f"needs {net.depth + 1}, the readout included."
        )
    check_features(net, x)
    first = weights.layers[0][0]
    if first.shape[-2] != x.shape[1]:
        raise JaxtpError(
            f"x has shape {x.shape}, but the first weights have shape {first.shape}, so x must "
            f"be (rows, {first.shape[-2]})."
        )


def apply(net: MLP, weights: Weights, x: Any, *, layer: int | None = None) -> jax.Array:
    """The network's output f = σ g(x), or the pre-activations of hidden layer `layer`.

    Returns:
        f with shape (rows,) for one output and (rows, outputs) for several; pre-activations
        with shape (rows, width). Leading axes of the weights, such as those of
        `sample_posterior(..., keep_weights=True).weights`, come first.
    """
    check_net(net)
    x = as_inputs(x, "x")
    _check_weights(net, weights, x)
    net, weights, x = cast((net, weights, x), float_dtype(x, weights.layers[0][0]))
    z = forward(net, weights.layers[: count_activations(net, layer) + 1], x)
    if layer is not None:
        return z
    f = jnp.exp(weights.log_sigma2 / 2)[..., None, None] * z
    return f[..., 0] if f.shape[-1] == 1 else f


def log_density(model: Model, weights: Weights, x: Any, y: Any) -> jax.Array:
    """The normalised log joint density of the whitened weights, ln σ² and `y`.

    With `x=None, y=None` it is the prior's. Under `Fixed`, `weights.log_sigma2` is not a
    parameter: keep it at ln(variance), where `sample_weights` puts it.
    """
    check_model(model)
    data = None
    if x is not None or y is not None:
        check_noisy(model)
        data = x, y = as_data(x, y)[:2]
        _check_weights(model.net, weights, x)
        outputs = weights.layers[-1][0].shape[-1]
        if y.shape[1] != outputs:
            raise JaxtpError(f"y has {y.shape[1]} outputs, but the weights have {outputs}.")
    model, weights, data = cast((model, weights, data), float_dtype(x, weights.layers[0][0]))
    total = log_weight_prior(weights.layers) + model.prior.log_prob_log(weights.log_sigma2)
    return total if data is None else total + log_likelihood(model, weights, *data)
