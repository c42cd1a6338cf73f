"""The finite network as a NumPyro model."""

from collections.abc import Callable

import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_data, as_inputs, as_widths
from jaxtp._core.errors import JaxtpError
from jaxtp.model.likelihoods.base import check_targets
from jaxtp.model.model import (
    Model,
    check_model,
    check_noisy,
    count_outputs,
    log_likelihoods,
    outputs_wanted,
)
from jaxtp.model.weights import Weights, apply
from jaxtp.nn.finite_network import FiniteNetwork
from jaxtp.nn.network import check_shape


def numpyro_model(model: Model, width: Width, *, out_size: int = 1) -> Callable[..., None]:
    """A NumPyro model, `fn(x, y=None)`, of the network at this width.

    Its sites are `sigma2`, the whitened `w1`, `b1`, … (the readout is last), the deterministic
    `f` and the observed `y`. `out_size` is the number of outputs when `y` is not given. Under a
    `ScaleMixture` on σ, the site that is sampled is `sigma`, and `sigma2` is deterministic.
    Under a likelihood that does not define `to_numpyro`, `y` is a factor, and must be given.
    """
    check_model(model)
    check_noisy(model)
    widths = as_widths(width, model.net.depth)
    out_size, likelihood = outputs_wanted(model, out_size), model.likelihood

    def network(x: ArrayLike, y: ArrayLike | None = None) -> None:
        import numpyro

        normal = numpyro.distributions.Normal
        if y is None:
            inputs, observed = as_inputs(x, "x"), None
            outputs, outputs_axis = out_size, out_size > 1
        else:
            inputs, observed, _, outputs_axis = as_data(x, y)
            check_targets(likelihood, observed)
            outputs = count_outputs(model, observed)
        shape = (len(inputs), outputs) if outputs_axis or outputs > 1 else (len(inputs),)
        sigma2 = model.prior.numpyro_site("sigma2")
        layers = []
        check_shape(model.net, inputs.shape[1:], widths)
        shapes = FiniteNetwork(model.net, inputs.shape[1:], widths, outputs).layer_shapes()
        for number, (of_w, of_b) in enumerate(shapes, 1):
            w = numpyro.sample(f"w{number}", normal().expand(of_w).to_event(len(of_w)))
            b = numpyro.sample(f"b{number}", normal().expand(of_b).to_event(1))
            layers.append((w, b))
        f = apply(model.net, Weights(tuple(layers), jnp.log(sigma2)), inputs).reshape(shape)
        law = likelihood.to_numpyro(numpyro.deterministic("f", f), sigma2 * model.prior.noise_ratio)
        if observed is None and law is None:
            raise JaxtpError(f"To draw y, {type(likelihood).__name__} must define to_numpyro.")
        if observed is None:
            numpyro.sample("y", law)
        elif law is None:
            numpyro.factor("y", log_likelihoods(model, observed, f.reshape(-1, outputs), sigma2))
        else:
            targets = observed.reshape(law.batch_shape)
            with numpyro.handlers.scale(scale=1 / likelihood.temperature):
                numpyro.sample("y", law, obs=targets.astype(int) if law.is_discrete else targets)

    return network
