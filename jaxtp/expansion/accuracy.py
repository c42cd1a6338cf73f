"""Whether the kernel's derivatives are accurate enough. No number of neurons makes up for them."""

import numpy as np

from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp.finite.problem import Problem
from jaxtp.finite.rounding import rounding_error, rounding_problems
from jaxtp.limit.kernels.kernel import kernel

_CHECKED_POINTS = 32
# With a kink away from zero, an error of 2e-5 already spoils the second derivatives.
_MOST_QUADRATURE_ERROR = {"float64": 2e-6, "float32": 1e-5}


def _quadrature_problems(problem: Problem) -> Reasons:
    net = problem.model.net
    if all(activation.kernel is not None for activation in net.activation):
        return ()
    points = np.concatenate([problem.x, problem.x_test])
    some = points[:: len(points) // _CHECKED_POINTS + 1]
    values, errors = map(np.asarray, kernel(net, some, return_error=True))
    varying = np.abs(values - net.readout_bias_var).max()
    if errors.max() <= _MOST_QUADRATURE_ERROR[problem.x.dtype.name] * varying:
        return ()
    return (
        Reason(
            Cause.ROUNDING,
            f"Quadrature has a relative error of {errors.max() / varying:.1g} in the kernel, too "
            "much for its derivatives. The activation may have a kink away from zero, or huge "
            "inputs. Give its closed form, with Activation(fn, kernel=...), or standardise x.",
        ),
    )


def biases(problem: Problem) -> Reasons:
    """The reasons why the 1/n term may be off by more than its errors."""
    # Differences err by about as much as the samplers' jitter.
    rounding = rounding_problems(rounding_error(problem), problem)
    return rounding + _quadrature_problems(problem)
