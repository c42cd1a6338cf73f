"""Whether the working precision is enough for a problem."""

import numpy as np

from jaxtp._runtime.precision import or_float64
from jaxtp.finite.problem import Problem
from jaxtp.kernels.kernel import kernel_diag
from jaxtp.layers.moments import relative_jitter

_MAX_ROUNDING = 5e-3


def rounding_error(problem: Problem) -> float:
    """Roughly the relative change in the posterior from an error of jitter's size in each layer."""
    error = relative_jitter(problem.x.dtype) * problem.model.net.depth
    if not len(problem.x):
        return error
    largest = np.asarray(kernel_diag(problem.model.net, problem.x)).max()
    return error * max(float(largest / problem.model.prior.noise_ratio), 1.0)


def rounding_problems(error: float, dtype: np.dtype) -> tuple[str, ...]:
    """The reason not to trust a result with this `rounding_error`, if there is one."""
    if error <= _MAX_ROUNDING:
        return ()
    return (
        f"The noise is too small beside the kernel for {dtype}, so rounding biases the result. "
        f"Raise noise_ratio or noise_var, or standardise x{or_float64(dtype)}.",
    )
