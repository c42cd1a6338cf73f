"""The finite network as a NumPyro model."""

from collections.abc import Callable

import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_count, as_data, as_inputs, as_widths
from jaxtp.model.model import Model, check_model, check_noisy
from jaxtp.model.weights import Weights, apply
from jaxtp.nn.finite_network import FiniteNetwork
from jaxtp.nn.network import check_shape


def numpyro_model(model: Model, width: Width, *, out_size: int = 1) -> Callable[..., None]:
    """A NumPyro model, `fn(x, y=None)`, of the network at this width.

    Its sites are `sigma2`, the whitened `w1`, `b1`, … (the readout is last), the deterministic
    `f` and the observed `y`. `out_size` is the number of outputs when `y` is not given. Under a
    `ScaleMixture` on σ, the site that is sampled is `sigma`, and `sigma2` is deterministic.
    """
    check_model(model)
    check_noisy(model)
    widths = as_widths(width, model.net.depth)
    out_size = as_count(out_size, "out_size")

    def network(x: ArrayLike, y: ArrayLike | None = None) -> None:
        import numpyro

        normal = numpyro.distributions.Normal
        if y is None:
            inputs, observed = as_inputs(x, "x"), None
            outputs, outputs_axis = out_size, out_size > 1
        else:
            inputs, observed, _, outputs_axis = as_data(x, y)
            outputs = observed.shape[1]
        shape = (len(inputs), outputs) if outputs_axis else (len(inputs),)
        sigma2 = model.prior.numpyro_site("sigma2")
        layers = []
        check_shape(model.net, inputs.shape[1:], widths)
        shapes = FiniteNetwork(model.net, inputs.shape[1:], widths, outputs).layer_shapes()
        for number, (of_w, of_b) in enumerate(shapes, 1):
            w = numpyro.sample(f"w{number}", normal().expand(of_w).to_event(len(of_w)))
            b = numpyro.sample(f"b{number}", normal().expand(of_b).to_event(1))
            layers.append((w, b))
        f = apply(model.net, Weights(tuple(layers), jnp.log(sigma2)), inputs).reshape(shape)
        law = model.likelihood.to_numpyro(model.prior, numpyro.deterministic("f", f), sigma2)
        numpyro.sample("y", law, obs=None if observed is None else observed.reshape(shape))

    return network
