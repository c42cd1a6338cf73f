"""The random kernel of a finite network drawn from the prior, at a cost linear in the width."""

import functools

import jax
from numpy.typing import ArrayLike

from jaxtp._runtime.checks import Width, as_inputs, as_key, as_widths
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import cast, float_dtype, fresh
from jaxtp._runtime.promotion import usual_promotion
from jaxtp._runtime.types import Array, Inputs, Key, Square
from jaxtp.finite.observables import LayerDraw
from jaxtp.kernels.kernel import check_kernel
from jaxtp.layers.layer import Layer, Points
from jaxtp.layers.moments import Gram, gram_of
from jaxtp.layers.signals import Features, Noise, Signal
from jaxtp.layers.stack import PerLayer, Place
from jaxtp.model.model import check_net
from jaxtp.model.network import MLP, check_features, count_activations, finite_stack, scaled_inputs


def random_kernel(
    train_keys: Key,
    test_keys: Key,
    net: MLP,
    widths: tuple[int, ...] | Array,
    inputs: Inputs,
    points: Points,
) -> tuple[Gram, PerLayer[LayerDraw | None]]:
    """The covariance after `len(widths)` random hidden layers, and those layers' moments.

    There is a key of each kind for each layer. The result on the training points depends on
    `train_keys` alone.
    """

    def step(
        layer: Layer, signal: Signal, place: Place, _: None
    ) -> tuple[Signal, LayerDraw | None]:
        noise = Noise(train_keys[place.number], test_keys[place.number], points.train)
        drawn = layer.draw(signal, noise, place.width(widths))
        return drawn, LayerDraw(signal.moments, drawn.moments) if layer.averages else None

    stack = finite_stack(net, widths)
    first: Signal = Features(gram_of(inputs, points.anchors), inputs)
    last, layers = stack.fold(step, first, stack.no_items)
    return stack.readout.covariance(last.moments), layers


@functools.partial(jax.jit, static_argnames="widths")
@usual_promotion()
def _sample_kernel(key: Key, net: MLP, x: Inputs, widths: tuple[int, ...]) -> Square:
    net, x = cast((net, x), float_dtype(x))
    keys = jax.random.split(key, net.depth)
    points = Points(total=len(x), anchors=len(x), train=len(x))
    # Widths that are not traced give loops of known length, which `grad` needs.
    kernel, _ = random_kernel(keys, keys, net, widths, scaled_inputs(net, x), points)
    return kernel.matrix


def sample_kernel(
    key: Key, net: MLP, x: ArrayLike, *, width: Width, layer: int | None = None
) -> jax.Array:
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
