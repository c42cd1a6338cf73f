"""The random kernel of a finite network drawn from the prior. An MLP's neurons are streamed."""

import functools

import jax
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_inputs, as_key, as_widths
from jaxtp._core.memory import require_memory
from jaxtp._core.precision import cast, float_dtype, fresh
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Inputs, Key, Square
from jaxtp.finite.observables import LayerDraw
from jaxtp.limit.kernels.kernel import check_kernel
from jaxtp.nn.layers.base import Layer, Points, Streamed
from jaxtp.nn.moments import Gram, gram_of
from jaxtp.nn.network import (
    Sequential,
    check_features,
    check_net,
    check_shape,
    count_activations,
    finite_stack,
    scaled_inputs,
)
from jaxtp.nn.signals import Features, Noise, Signal
from jaxtp.nn.stack import PerLayer, Place, count_entries, sample_parameters


def random_kernel(
    train_keys: Key,
    test_keys: Key,
    net: Sequential,
    widths: tuple[int, ...] | Array,
    inputs: Inputs,
    points: Points,
    rough: bool,
) -> tuple[Gram, PerLayer[LayerDraw | None]]:
    """The covariance after `len(widths)` random hidden layers, and those layers' moments.

    There is a key of each kind for each layer. The result on the training points depends on
    `train_keys` alone. `rough` is as in `Noise`.
    """

    def step(
        layer: Layer, signal: Signal, place: Place, _: None
    ) -> tuple[Signal, LayerDraw | None]:
        assert isinstance(layer, Streamed)
        noise = Noise(train_keys[place.number], test_keys[place.number], points.train, rough)
        drawn = layer.draw(signal, noise, place.width(widths))
        return drawn, LayerDraw(signal.moments, drawn.moments) if layer.averages else None

    stack = finite_stack(net, widths)
    first: Signal = Features(gram_of(inputs, points.anchors), inputs)
    last, layers = stack.fold(step, first, stack.no_items)
    return stack.readout.covariance(last.moments), layers


@functools.partial(jax.jit, static_argnames="widths")
@usual_promotion()
def _sample_kernel(key: Key, net: Sequential, x: Inputs, widths: tuple[int, ...]) -> Square:
    net, x = cast((net, x), float_dtype(x))
    stack = finite_stack(net, widths)
    if not stack.is_plain:
        latent = sample_parameters(key, stack.latent_shapes(x.shape[1:], widths, len(x)), x.dtype)
        features = stack.latent_features(latent, scaled_inputs(net, x))
        return stack.readout.covariance(gram_of(features, len(x)).matrix)
    keys = jax.random.split(key, net.depth)
    points = Points(total=len(x), anchors=len(x), train=len(x))
    # Widths that are not traced give loops of known length, which `grad` needs.
    kernel, _ = random_kernel(keys, keys, net, widths, scaled_inputs(net, x), points, rough=False)
    return kernel.matrix


def sample_kernel(
    key: Key, net: Sequential, x: ArrayLike, *, width: Width, layer: int | None = None
) -> jax.Array:
    """What `kernel` gives, for one finite network whose hidden layers are drawn from the prior.

    Given its hidden layers, that network's readout g is Gaussian with this covariance.

    Example:
        ```python
        noise = jaxtp.sample_kernel(key, net, x, width=1000) - jaxtp.kernel(net, x)
        ```
    """
    check_net(net, "sample_kernel")
    x = as_inputs(x, "x")
    check_features(net, x)
    widths = as_widths(width, net.depth)
    check_shape(net, x.shape[1:], widths)
    widths = widths[: count_activations(net, layer)]
    stack, numbers, remedy = finite_stack(net, widths), 4 * len(x) ** 2, "Use fewer rows."
    if not stack.is_plain:
        numbers += 2 * count_entries(stack.latent_shapes(x.shape[1:], widths, len(x)))
        numbers += 3 * len(x) * stack.count_held(x.shape[1:], widths)
        remedy = "Use fewer rows, or a smaller width."
    require_memory(numbers * float_dtype(x).itemsize, f"A kernel on {len(x):,} rows", remedy)
    return check_kernel(_sample_kernel(as_key(key), fresh(net), x, widths))
