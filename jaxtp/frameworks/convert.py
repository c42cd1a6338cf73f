"""The converters."""

from collections.abc import Sequence

from jaxtp._core.checks import Width
from jaxtp._core.errors import JaxtpError
from jaxtp._core.promotion import usual_promotion
from jaxtp._distributions.uncertain import Setting
from jaxtp.frameworks.base import Framework, Module
from jaxtp.frameworks.equinox_modules import Equinox
from jaxtp.frameworks.reading import read
from jaxtp.frameworks.writing import write
from jaxtp.model.weights import Weights
from jaxtp.nn.network import Sequential


def _flax() -> Framework:
    try:
        from jaxtp.frameworks.flax_modules import Flax
    except ImportError as error:
        raise JaxtpError(
            f"Flax could not be imported ({error}). Install jaxtp with its extra, [flax], which "
            "also chooses a JAX that Flax works with."
        ) from error
    return Flax()


@usual_promotion()
def from_equinox(
    module: Module | Sequence[Module], *, weight_var: Setting, bias_var: Setting
) -> tuple[Sequential, Width]:
    """The network that has an Equinox module's layers, and the module's width.

    The module's own weights are not read. The network takes inputs with their channels last, as
    all of jaxtp's do. A layer that jaxtp does not have is refused.

    Args:
        module: An `eqx.nn.MLP`, an `eqx.nn.Sequential`, or a list of layers and functions.
        weight_var: Weights are N(0, weight_var / fan_in), the readout's included. One value, or
            one for each layer that has weights. A NumPyro distribution is a prior on it.
        bias_var: Biases are N(0, bias_var), in the layers that have any.

    Returns:
        The network, and one width or, if they differ, one for each hidden layer.

    Example:
        ```python
        import equinox as eqx

        module = eqx.nn.MLP(1, 1, width_size=64, depth=2, key=key)
        own_net, own_width = jaxtp.from_equinox(module, weight_var=2.0, bias_var=0.1)
        ```
    """
    return read(Equinox(), module, weight_var, bias_var)


@usual_promotion()
def from_flax(
    module: Module | Sequence[Module], *, weight_var: Setting, bias_var: Setting
) -> tuple[Sequential, Width]:
    """The same as `from_equinox`, for an `nnx.Sequential` or a list of NNX layers and functions."""
    return read(_flax(), module, weight_var, bias_var)


@usual_promotion()
def to_equinox(net: Sequential, weights: Weights) -> Module:
    """One draw as an `eqx.nn.Sequential` that gives the f of `apply`, with σ in its readout.

    As Equinox's modules do, it takes one row with its channels first, and gives a vector.

    Example:
        ```python
        drawn = jaxtp.sample_weights(key, model, width=32, in_size=1)
        jax.vmap(jaxtp.to_equinox(model.net, drawn))(np.ones((5, 1)))
        ```
    """
    return write(Equinox(), net, weights)


@usual_promotion()
def to_flax(net: Sequential, weights: Weights) -> Module:
    """The same as an `nnx.Sequential`. It takes rows as `apply` does, and gives (rows, outputs)."""
    return write(_flax(), net, weights)
