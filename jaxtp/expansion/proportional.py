"""The proportional limit, in which the rows grow with the width and only rescale the kernel."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import scipy.linalg
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import Data, Width, as_widths
from jaxtp._core.errors import JaxtpError, NumericalError
from jaxtp._core.memory import require_memory
from jaxtp._core.precision import cast, driver_precision, is_traced
from jaxtp._core.types import Array
from jaxtp.limit.kernels.kernel import kernel
from jaxtp.limit.process import Process, condition
from jaxtp.limit.rows import training_data
from jaxtp.model.model import Model, check_closed_form, check_model, check_noisy, noise_of
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.network import limit_stack

Scales = Float[np.ndarray, " *cases depth"]
_LOG_SCALES = np.linspace(-25, 25, 1001)


class ProportionalProcess(Process):
    """The result of `proportional_limit`: a `Process` whose last hidden kernel is rescaled.

    Attributes:
        scales: The factor Q_l of each hidden layer. `update` keeps them as they are.
    """

    scales: Float[Array, " depth"]


@jax.jit
def _log_marginal(prior: ScalePrior, count: float, quadratic: Array) -> Array:
    return prior.log_marginal(count, quadratic)


class _Action:
    """Σ n_l (Q_l − ln Q_l) / 2 − ln Z, but for a constant.

    At a given product of the Q_l it is least where every n_l (Q_l − 1) is the same. So it is a
    function of one number, the logarithm of the narrowest layer's Q.
    """

    def __init__(self, model: Model, data: Data, widths: tuple[int, ...], dtype: np.dtype) -> None:
        net, rows = model.net, len(data.x)
        unbiased = eqx.tree_at(lambda net: net.readout_bias_var, net, np.zeros(()))
        rescaled = np.asarray(kernel(unbiased, data.x.astype(dtype)), np.float64)
        fixed = net.readout_bias_var + noise_of(model) * np.eye(rows)
        # In this basis A = Q × rescaled + fixed is diagonal for every Q.
        try:
            values, vectors = scipy.linalg.eigh(rescaled, fixed)
        except np.linalg.LinAlgError:
            raise NumericalError(
                "The noise is smaller than the kernel's rounding. Raise noise_ratio or noise_var."
            ) from None
        self._values = values.clip(0)
        self._squares = (vectors.T @ data.y[:, 0]) ** 2
        self._count = rows / model.likelihood.temperature
        self._prior = cast(model.prior, dtype)
        self._widths = np.array(widths, float)

    def scales(self, log_scale: np.ndarray) -> Scales:
        shares = self._widths.min() / self._widths
        return 1 - shares + np.exp(log_scale)[..., None] * shares

    def __call__(self, log_scale: np.ndarray) -> np.ndarray:
        scales = self.scales(log_scale)
        log_product = np.log(scales).sum(axis=-1).clip(-300, 300)
        diagonal = 1 + np.exp(log_product)[..., None] * self._values
        quadratic = np.sum(self._squares / diagonal, axis=-1)
        log_evidence = np.asarray(_log_marginal(self._prior, self._count, quadratic), float)
        log_evidence = log_evidence - np.log(diagonal).sum(axis=-1) / 2
        return (scales - 1 - np.log(scales)) @ self._widths / 2 - log_evidence


def _best_scales(action: _Action) -> Scales:
    # There may be two minima, one of which explains the data as noise. So search before refining.
    best = int(np.argmin(action(_LOG_SCALES)))
    if best in (0, len(_LOG_SCALES) - 1):
        raise NumericalError("The data need a scale beyond e^±25. Standardise x and y.")
    bounds = _LOG_SCALES[best - 1], _LOG_SCALES[best + 1]
    found = scipy.optimize.minimize_scalar(action, bounds=bounds, options={"xatol": 1e-12})
    return action.scales(found.x)


def proportional_limit(
    model: Model, x: ArrayLike | None, y: ArrayLike | None, *, width: Width
) -> ProportionalProcess:
    """The approximation for about as many rows as neurons (Li and Sompolinsky; Pacelli et al.).

    It is the limit with its last hidden kernel multiplied by ∏ Q_l, where the Q_l minimise
    Σ n_l (Q_l − ln Q_l) / 2 − ln Z. That is a saddle point of the exact answer only for a linear
    network without biases. Its `log_evidence` is ln Z at those Q_l, without their cost.

    Args:
        model: The network and its prior.
        x: Training inputs.
        y: Training targets, with one output.
        width: One width, or one per hidden layer.

    Example:
        ```python
        rival = jaxtp.proportional_limit(model, x, y, width=32)
        rival.scales, rival.predict(x_test).mean
        ```
    """
    check_model(model, "proportional_limit")
    check_closed_form(model, "proportional_limit")
    if is_traced(model, x, y):
        raise JaxtpError("proportional_limit runs on the host, and cannot be traced.")
    if not limit_stack(model.net, model.net.depth).is_plain:
        raise JaxtpError(
            "The proportional limit is for networks of Dense layers and activations alone."
        )
    widths = as_widths(width, model.net.depth, drawn=False)
    data = training_data(x, y, out_size=None)
    if data.y.shape[1] != 1:
        raise JaxtpError(
            f"The proportional limit is for one output, and y has {data.y.shape[1]}. expand() "
            "takes several."
        )
    scales = np.ones(len(widths))
    if rows := len(data.x):
        check_noisy(model)
        remedy = "Use a subset of the rows."
        require_memory(48 * rows**2, f"The proportional limit on {rows:,} rows", remedy, host=True)
        with driver_precision() as dtype:
            scales = _best_scales(_Action(model, data, widths, dtype))
    readout_var = np.asarray(model.net.readout_weight_var * scales.prod())
    process = condition(eqx.tree_at(lambda m: m.net.readout_weight_var, model, readout_var), x, y)
    fields = {field.name: vars(process)[field.name] for field in dataclasses.fields(process)}
    return ProportionalProcess(**fields, scales=scales)
