"""A finite network in weight space: its prior, forward pass and log density."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_count, as_data, as_inputs, as_key, as_widths, is_listed
from jaxtp._core.errors import JaxtpError
from jaxtp._core.memory import require_memory
from jaxtp._core.precision import cast, float_dtype
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Inputs, Key
from jaxtp.model.likelihoods.base import check_targets
from jaxtp.model.model import (
    Model,
    check_model,
    check_noisy,
    count_outputs,
    log_likelihoods,
    outputs_wanted,
)
from jaxtp.nn.finite_network import FiniteNetwork, unstack
from jaxtp.nn.layers.base import Parameters
from jaxtp.nn.network import Sequential, check_net, check_shape, count_activations


class Weights(NamedTuple):
    """The parameters of a finite network, whitened: under the prior each is standard normal.

    Attributes:
        layers: `(w, b)` of each hidden layer and then the readout, with shapes
            (fan_in, fan_out) and (fan_out,). A `Conv` has the axes of its window before those of w.
        log_sigma2: ln σ².
    """

    layers: tuple[Parameters, ...]
    log_sigma2: Array


@usual_promotion()
def sample_weights(
    key: Key, model: Model, *, width: Width, in_size: int | Sequence[int], out_size: int = 1
) -> Weights:
    """Draw the whitened weights and ln σ² of a finite network from the prior.

    `in_size` is the number of features or, for sequences and images, the shape of one row. A
    `Categorical` likelihood sets `out_size`.

    Example:
        ```python
        weights = jaxtp.sample_weights(key, model, width=32, in_size=1)
        f = jaxtp.apply(model.net, weights, x)
        ```
    """
    check_model(model, "sample_weights")
    widths = as_widths(width, model.net.depth)
    shape = tuple(
        as_count(each, "in_size") for each in (in_size if is_listed(in_size) else [in_size])
    )
    check_shape(model.net, shape, widths)
    network = FiniteNetwork(model.net, shape, widths, outputs_wanted(model, out_size))
    dtype = float_dtype()
    require_memory(
        dtype.itemsize * network.count_weights(),
        f"The weights at width {max(widths):,}",
        "sample_kernel and sample_posterior need no weights, and reach any width.",
    )
    weights_key, prior_key = jax.random.split(as_key(key))
    layers = unstack(network.sample(weights_key, dtype))
    return Weights(layers, cast(model.prior, dtype).sample_log(prior_key))


def _widths(layers: tuple[Parameters, ...]) -> tuple[int, ...]:
    return tuple(b.shape[-1] for _, b in layers)


@functools.partial(jax.jit, static_argnames="depth")
def _forward(net: Sequential, layers: tuple[Parameters, ...], x: Inputs, depth: int) -> jax.Array:
    """The outputs of the layer that follows `depth` hidden ones."""
    *widths, out_size = _widths(layers[: depth + 1])
    network = FiniteNetwork(net, x.shape[1:], tuple(widths), out_size)

    def forward(layers: tuple[Parameters, ...]) -> jax.Array:
        return jnp.asarray(network.forward(network.stack(layers), x))

    if x.ndim > 2:  # Positions could not be told from the weights' leading axes.
        _, readout_bias = layers[-1]
        for _ in readout_bias.shape[:-1]:
            forward = jax.vmap(forward)
    return forward(layers)


def _first_weights(weights: Weights) -> Array:
    w, _ = weights.layers[0]
    return w


def check_depth(net: Sequential, weights: Weights) -> None:
    """Refuse weights with too many layers, or too few."""
    if len(weights.layers) != net.depth + 1:
        raise JaxtpError(
            f"weights has {len(weights.layers)} layers, but a network of depth {net.depth} "
            f"needs {net.depth + 1}, the readout included."
        )


def _check_weights(net: Sequential, weights: Weights, x: Inputs) -> None:
    check_depth(net, weights)
    *widths, out_size = _widths(weights.layers)
    check_shape(net, x.shape[1:], widths)
    first = _first_weights(weights)
    if x.ndim == 2 and first.shape[-2] != x.shape[1]:
        raise JaxtpError(
            f"x has shape {x.shape}, but the first weights have shape {first.shape}, so x must "
            f"be (rows, {first.shape[-2]})."
        )
    shapes = FiniteNetwork(net, x.shape[1:], tuple(widths), out_size).layer_shapes()
    for number, ((w, b), (needed, _)) in enumerate(zip(weights.layers, shapes, strict=True), 1):
        if w.shape[-len(needed) :] != needed or (x.ndim > 2 and w.ndim - b.ndim != len(needed) - 1):
            raise JaxtpError(
                f"The weights of layer {number} have shape {w.shape}, but x of shape {x.shape} "
                f"needs {needed}."
            )


@usual_promotion()
def apply(
    net: Sequential, weights: Weights, x: ArrayLike, *, layer: int | None = None
) -> jax.Array:
    """The network's output f = σ g(x), or the pre-activations of hidden layer `layer`.

    Returns:
        f with shape (rows,) for one output and (rows, outputs) for several; pre-activations
        with shape (rows, *positions, width). Leading axes of the weights, such as those of
        `sample_posterior(..., keep_weights=True).weights`, come first.
    """
    check_net(net, "apply")
    x = as_inputs(x, "x")
    _check_weights(net, weights, x)
    net, weights, x = cast((net, weights, x), float_dtype(x, _first_weights(weights)))
    z = _forward(net, weights.layers, x, count_activations(net, layer, vectors_only=False))
    if layer is not None:
        return z
    f = jnp.exp(weights.log_sigma2 / 2)[..., None, None] * z
    return f[..., 0] if f.shape[-1] == 1 else f


def _log_standard_normal(layers: tuple[Parameters, ...]) -> jax.Array:
    leaves = jax.tree.leaves(layers)
    squares = jnp.stack([jnp.sum(leaf**2) for leaf in leaves]).sum()
    return -0.5 * (squares + sum(leaf.size for leaf in leaves) * math.log(2 * math.pi))


@usual_promotion()
def log_density(
    model: Model, weights: Weights, x: ArrayLike | None, y: ArrayLike | None
) -> jax.Array:
    """The normalised log joint density of the whitened weights, ln σ² and `y`.

    With `x=None, y=None` it is the prior's. Under `Fixed`, `weights.log_sigma2` is not a
    parameter: keep it at ln(variance), where `sample_weights` puts it.
    """
    check_model(model, "log_density")
    inputs = targets = None
    if x is not None or y is not None:
        check_noisy(model)
        inputs, targets, _, _ = as_data(x, y)
        _check_weights(model.net, weights, inputs)
        _, readout_bias = weights.layers[-1]
        check_targets(model.likelihood, targets)
        if (outputs := count_outputs(model, targets)) != readout_bias.shape[-1]:
            raise JaxtpError(
                f"y has {outputs} outputs, but the weights have {readout_bias.shape[-1]}."
            )
    dtype = float_dtype(inputs, _first_weights(weights))
    model, weights, inputs, targets = cast((model, weights, inputs, targets), dtype)
    total = _log_standard_normal(weights.layers) + model.prior.log_prob_log(weights.log_sigma2)
    if inputs is not None and targets is not None:
        g = _forward(model.net, weights.layers, inputs, model.net.depth)
        f, sigma2 = jnp.exp(weights.log_sigma2 / 2) * g, jnp.exp(weights.log_sigma2)
        total += log_likelihoods(model, targets, f, sigma2).sum()
    return jnp.asarray(total)
