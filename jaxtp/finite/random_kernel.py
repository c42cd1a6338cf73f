"""The random kernel of a finite network drawn from the prior, at a cost linear in the width."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import Array, cast, dot, float_dtype, fresh
from jaxtp._runtime.random import stream
from jaxtp.finite.gram_space import Gram, cholesky_root, covariance, gram_of
from jaxtp.finite.noise import normal_block
from jaxtp.kernels.kernel import check_kernel
from jaxtp.model.activations import Activation
from jaxtp.model.checks import as_inputs, as_key, as_widths
from jaxtp.model.model import check_net
from jaxtp.model.network import MLP, affines, check_features, count_activations
from jaxtp.model.weights import design

# Neurons are summed in blocks of this size, so one compilation and one memory serve all widths.
BLOCK = 64
_FEW_FEATURES = 32


class LayerDraw(NamedTuple):
    """The covariance that a layer's neurons were drawn with, and their activations' moments."""

    sigma: Gram
    moments: Gram


def _sum_blocks(
    activation: Activation, block: Callable[[Array], Array], like: Gram, width: Array
) -> Gram:
    size = width.astype(like.diagonal.dtype)

    def add(index: Array, total: Gram) -> Gram:
        present = index * BLOCK + jnp.arange(BLOCK) < width
        features = jnp.where(present, activation(block(index)), 0)
        return jax.tree.map(jnp.add, total, gram_of(features, like.matrix.shape[1], size))

    zeros = jax.tree.map(jnp.zeros_like, like)
    return jax.lax.fori_loop(0, (width + BLOCK - 1) // BLOCK, add, zeros)


def _weight_block(key: Array, inputs: Array, index: Array) -> Array:
    noise = normal_block(stream(key, index), inputs.shape[1], BLOCK, inputs.dtype)
    return dot(inputs, noise)


def _gram_block(keys: tuple[Array, Array], root: Any, train: int, index: Array) -> Array:
    noise = [
        normal_block(stream(key, index), rows, BLOCK, root.shared.dtype)
        for key, rows in zip(keys, (train, root.noise_rows - train), strict=True)
    ]
    return root.neurons(jnp.vstack(noise))


def random_kernel(
    keys: tuple[Array, Array], net: MLP, widths: Any, points: Array, train: int, anchors: int
) -> tuple[Gram, list[LayerDraw]]:
    """The covariance after `len(widths)` random hidden layers, and those layers.

    The result on the first `train` points depends on the first key alone, so test points can be
    added to a draw afterwards.
    """
    priors, inputs = affines(net), points * net.input_scale
    sigma, layers = covariance(priors[0], gram_of(inputs, anchors)), []
    for index, width in enumerate(widths):
        own = stream(keys[0], index), stream(keys[1], index)
        if index == 0 and points.shape[1] < max(train, _FEW_FEATURES):
            block = functools.partial(_weight_block, own[0], design(priors[0], inputs))
        else:
            root, sigma = cholesky_root(sigma, train)
            block = functools.partial(_gram_block, own, root, train)
        layers.append(LayerDraw(sigma, _sum_blocks(net.activation[index], block, sigma, width)))
        sigma = covariance(priors[index + 1], layers[-1].moments)
    return sigma, layers


@functools.partial(jax.jit, static_argnums=3)
def _sample_kernel(key: Array, net: MLP, x: Array, widths: tuple[int, ...]) -> Array:
    net, x = cast((net, x), float_dtype(x))
    # Widths that are not traced give loops of known length, which `grad` needs.
    return random_kernel((key, key), net, np.array(widths), x, len(x), len(x))[0].matrix


def sample_kernel(key: Array, net: MLP, x: Any, *, width: Any, layer: int | None = None) -> Array:
    """What `kernel` gives, for one finite network whose hidden layers are drawn from the prior.

    Given its hidden layers, that network's readout g is Gaussian with this covariance.

    Example:
        ```python
        noise = jaxtp.sample_kernel(key, net, x, width=1000) - jaxtp.kernel(net, x)
        ```
    """
    check_net(net)
    x = as_inputs(x, "x")
    check_features(net, x)
    widths = as_widths(width, net.depth)[: count_activations(net, layer)]
    require_memory(
        4 * len(x) ** 2 * float_dtype(x).itemsize, f"A kernel on {len(x):,} rows", "Use fewer rows."
    )
    return check_kernel(_sample_kernel(as_key(key), fresh(net), x, widths))
