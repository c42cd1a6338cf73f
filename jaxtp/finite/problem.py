"""A checked request for draws from a finite network's posterior."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.precision import Array, fresh, is_traced
from jaxtp.model.checks import as_count, as_data, as_inputs, as_parameter, as_widths
from jaxtp.model.model import Model, check_model, check_noisy
from jaxtp.model.network import MLP, check_features, count_activations
from jaxtp.model.priors import Fixed
from jaxtp.process.process import training_data

METHODS = ("auto", "importance", "hmc", "gibbs")
NUM_SAMPLES, NUM_CHAINS = 4000, 4
MIN_SAMPLES = 16  # The fewest draws that an error can be estimated from.
# One unit of `budget`. A unit of work is roughly a nanosecond of one CPU core, but it is
# counted from array sizes, so that no result depends on the clock.
WORK = 8e11


@dataclasses.dataclass(frozen=True)
class Options:
    """How to sample: the arguments of `sample_posterior` with these names."""

    method: str = "auto"
    num_samples: int = NUM_SAMPLES
    num_chains: int = NUM_CHAINS
    num_warmup: int | None = None
    budget: float = 1.0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown("method", self.method, METHODS)
        checked = {
            "num_samples": as_count(self.num_samples, "num_samples"),
            "num_chains": as_count(self.num_chains, "num_chains"),
            "budget": float(as_parameter(self.budget, "budget", positive=True)),
        }
        if self.num_warmup is not None:
            checked["num_warmup"] = as_count(self.num_warmup, "num_warmup", 0)
        vars(self).update(checked)


class Problem(eqx.Module):
    """The model, the data as matrices, and what to record of each draw.

    `widths` is a leaf, so that `importance` compiles once for all widths. `kept_widths` repeats
    it when the weights are kept, since their shapes must be known. `observer`, if there is one,
    adds entries to each draw's record.
    """

    model: Model
    x: Array
    y: Array
    x_test: Array
    widths: Array
    observer: Any = None
    joint: bool = eqx.field(static=True, default=True)
    kept_widths: tuple[int, ...] | None = eqx.field(static=True, default=None)
    outputs_axis: bool = eqx.field(static=True, default=True)

    @property
    def points(self) -> Array:
        """The training and then the test inputs."""
        return jnp.concatenate([self.x, self.x_test])

    @property
    def anchors(self) -> int:
        """How many of the points are drawn jointly."""
        return len(self.x) + self.joint * len(self.x_test)

    @property
    def width_tuple(self) -> tuple[int, ...]:
        """The widths, outside `jit`."""
        return tuple(self.widths.tolist())

    def at(self, x_test: Array) -> "Problem":
        """The same problem at other test points, with no observer."""
        return dataclasses.replace(self, x_test=x_test, observer=None)

    def training(self) -> "Problem":
        """The same problem with no test points."""
        return dataclasses.replace(self.at(self.x_test[:0]), joint=True, outputs_axis=True)

    def shaped(self, values: Array) -> Array:
        """Results with their last axis, the outputs, just when `y` came with one."""
        return values if self.outputs_axis else values[..., 0]


def _hidden_layer_model(net: MLP, layer: int) -> Model:
    """The model whose outputs have the law of this hidden layer's pre-activations."""
    depth = count_activations(net, layer)
    if depth == 0:
        raise JaxtpError(
            "Hidden layer 1 is exactly Gaussian at every width, with covariance "
            "kernel(net, x, layer=1). Choose a later layer."
        )
    weight_var, bias_var = (np.broadcast_to(v, net.depth) for v in (net.weight_var, net.bias_var))
    below = MLP(
        depth,
        net.activation[:depth],
        weight_var[:depth],
        bias_var[:depth],
        readout_weight_var=weight_var[depth],
        readout_bias_var=bias_var[depth],
        input_scale=net.input_scale,
    )
    return Model(below, Fixed(1.0, 1.0))


def build_problem(
    model: Model,
    x: Any,
    y: Any,
    x_test: Any,
    width: Any,
    dtype: Any,
    *,
    keep_weights: bool = False,
    marginals_only: bool = False,
    out_size: int | None = None,
    layer: int | None = None,
) -> Problem:
    """Check a driver's arguments."""
    check_model(model)
    if is_traced(model, x, y, x_test):
        raise JaxtpError("The samplers run on the host, and cannot be used under grad or vmap.")
    features = as_inputs(x_test, "x_test").shape[1]
    x, y, _, outputs_axis = as_data(*training_data(x, y, out_size, features))
    x_test = as_inputs(x_test, "x_test", like=x)
    if not len(x_test):
        raise JaxtpError("x_test has no rows: give at least one test point.")
    check_features(model.net, x)
    widths = as_widths(width, model.net.depth)
    if len(x):
        check_noisy(model)
    if layer is not None:
        if len(x) or keep_weights:
            raise JaxtpError("layer= is for the prior (x=None, y=None), without keep_weights.")
        model = _hidden_layer_model(model.net, layer)
        widths = widths[: model.net.depth]
    return Problem(
        fresh(model),
        x.astype(dtype),
        y.astype(dtype),
        x_test.astype(dtype),
        widths=np.array(widths, np.int32),
        joint=not marginals_only,
        kept_widths=widths if keep_weights else None,
        outputs_axis=outputs_axis,
    )
