"""The finite network as a NumPyro model."""

from collections.abc import Callable

import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxtp._core.checks import Width, as_data, as_inputs, as_widths
from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Array, Shape
from jaxtp._distributions.checks import is_distribution
from jaxtp._distributions.uncertain import Entry, Uncertain, filled, priors_of
from jaxtp.model.likelihoods.base import check_targets
from jaxtp.model.model import (
    Model,
    check_model,
    check_noisy,
    count_outputs,
    log_likelihoods,
    outputs_wanted,
    shape_of_field,
)
from jaxtp.model.weights import Weights, apply
from jaxtp.nn.finite_network import FiniteNetwork
from jaxtp.nn.network import check_shape


def _site(name: str, field: Uncertain, shape: Shape) -> Array:
    import numpyro

    def drawn(name: str, entry: Entry, shape: Shape = ()) -> Array:
        if not is_distribution(entry):
            return entry
        return numpyro.sample(name, entry.expand(shape).to_event(len(shape)))

    if not field.listed:
        return drawn(name, field.entries[0], shape)
    entries = [drawn(f"{name}_{index}", each) for index, each in enumerate(field.entries)]
    return numpyro.deterministic(name, jnp.stack(entries))


def _drawn(model: Model, features: int) -> Model:
    """The model with a site for each field that has a prior."""
    values = {
        name: _site(name, field, shape_of_field(model, name, features))
        for name, field in priors_of(model).items()
    }
    return filled(model, values)


def numpyro_model(model: Model, width: Width, *, out_size: int = 1) -> Callable[..., None]:
    """A NumPyro model, `fn(x, y=None)`, of the network at this width.

    Its sites are `sigma2`, the whitened `w1`, `b1`, … (the readout is last), the deterministic
    `f` and the observed `y`. `out_size` is the number of outputs when `y` is not given. Under a
    `ScaleMixture` on σ, the site that is sampled is `sigma`, and `sigma2` is deterministic.
    Under a likelihood that does not define `to_numpyro`, `y` is a factor, and must be given. A
    field that has a prior is a site of its name. In a list, each prior is a site such as
    `weight_var_0`.
    """
    check_model(model)
    check_noisy(model)
    widths = as_widths(width, model.net.depth)
    out_size, with_priors = outputs_wanted(model, out_size), model

    def network(x: ArrayLike, y: ArrayLike | None = None) -> None:
        import numpyro

        normal, features = numpyro.distributions.Normal, as_inputs(x, "x").shape[-1]
        model = _drawn(with_priors, features)
        likelihood = model.likelihood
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
            # This is `numpyro.factor`, which can fail after ArviZ has loaded NumPyro lazily.
            rows = log_likelihoods(model, observed, f.reshape(-1, outputs), sigma2)
            numpyro.sample("y", numpyro.distributions.Unit(rows), obs=jnp.zeros((len(rows), 0)))
        else:
            targets = observed.reshape(law.batch_shape)
            with numpyro.handlers.scale(scale=1 / likelihood.temperature):
                numpyro.sample("y", law, obs=targets.astype(int) if law.is_discrete else targets)

    return network
