"""The finite network as a NumPyro model."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxtp.model.checks import as_count, as_data, as_inputs, as_widths
from jaxtp.model.model import Model, check_model, check_noisy
from jaxtp.model.weights import Weights, apply, layer_shapes


def numpyro_model(model: Model, width: Any, *, out_size: int = 1) -> Callable[..., None]:
    """A NumPyro model, `fn(x, y=None)`, of the network at this width.

    Its sites are `sigma2`, the whitened `w1`, `b1`, … (the readout is last), the deterministic
    `f` and the observed `y`. `out_size` is the number of outputs when `y` is not given.
    """
    check_model(model)
    check_noisy(model)
    widths = as_widths(width, model.net.depth)
    out_size = as_count(out_size, "out_size")

    def network(x: Any, y: Any = None) -> None:
        import numpyro
        from numpyro.distributions import Normal

        if y is None:
            x, outputs, outputs_axis = as_inputs(x, "x"), out_size, out_size > 1
        else:
            x, y, _, outputs_axis = as_data(x, y)
            outputs = y.shape[1]
        shape = (len(x), outputs) if outputs_axis else (len(x),)
        sigma2 = model.prior.numpyro_site("sigma2")
        layers = tuple(
            (
                numpyro.sample(f"w{index}", Normal().expand(size).to_event(2)),
                numpyro.sample(f"b{index}", Normal().expand(size[1:]).to_event(1)),
            )
            for index, size in enumerate(layer_shapes(x.shape[1], widths, outputs), 1)
        )
        f = apply(model.net, Weights(layers, jnp.log(sigma2)), x).reshape(shape)
        noise = Normal(numpyro.deterministic("f", f), jnp.sqrt(model.prior.noise_ratio * sigma2))
        numpyro.sample("y", noise, obs=None if y is None else y.reshape(shape))

    return network
