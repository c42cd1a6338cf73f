"""Whether the working precision is enough for a problem."""

import numpy as np

from jaxtp._core.precision import or_float64
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import kernel_diag
from jaxtp.nn.moments import relative_jitter

_MAX_ROUNDING = 5e-3


def rounding_error(problem: Problem) -> float:
    """Roughly the relative change in the posterior from an error of jitter's size in each layer."""
    error = relative_jitter(problem.x.dtype) * problem.model.net.depth
    if not len(problem.x):
        return error
    # With the test points, it is the program that the distances' reference takes.
    diagonal = kernel_diag(problem.model.net, np.concatenate([problem.x, problem.x_test]))
    largest = np.asarray(diagonal)[: len(problem.x)].max()
    return error * max(float(largest / problem.observations().least_noise), 1.0)


def rounding_problems(error: float, problem: Problem) -> Reasons:
    """The reason not to trust a result with this `rounding_error`, if there is one."""
    if error <= _MAX_ROUNDING:
        return ()
    dtype, has_noise = problem.x.dtype, problem.model.likelihood._needs_noise
    remedy = "Raise noise_ratio or noise_var" if has_noise else "Lower the prior's variance"
    return (
        Reason(
            Cause.ROUNDING,
            f"The noise is too small beside the kernel for {dtype}, so rounding biases the result. "
            f"{remedy}, or standardise x{or_float64(dtype)}.",
        ),
    )
