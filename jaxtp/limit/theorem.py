"""The hypotheses of the convergence theorem (Caporali, Favaro and Trevisan, Theorem 3.4)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_data
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import driver_precision
from jaxtp.limit.kernels.kernel import kernel
from jaxtp.model.likelihoods.noise import Gaussian
from jaxtp.model.model import Model, check_model, check_noisy, noise_of
from jaxtp.model.priors.conjugate import InverseGamma


class TheoremConditions(NamedTuple):
    """Whether the theorem's conditions hold. They are sufficient, not necessary.

    Attributes:
        holds: Whether both do.
        min_b: The infimum of the values of b that satisfy condition (14).
        a_holds: Whether a > 1/2.
        b_holds: Whether b > min_b.
    """

    holds: bool
    min_b: float
    a_holds: bool
    b_holds: bool

    def __str__(self) -> str:
        if self.holds:
            return f"the theorem's conditions hold (a > 1/2 and b > {self.min_b:.4g})"
        needs = []
        if not self.a_holds:
            needs.append("a > 1/2")
        if not self.b_holds:
            needs.append(f"b > {self.min_b:.4g}")
        return (
            f"the theorem's conditions do not hold (they need {' and '.join(needs)}); "
            "they are sufficient, not necessary"
        )


def theorem_conditions(model: Model, x: ArrayLike, y: ArrayLike) -> TheoremConditions:
    """Check a > 1/2 and b > (1 + (ε + 2) / (2ε + 2)) ‖y‖², at ε = 1/‖K′‖.

    The theorem has unit noise ratio, so for a ratio τ this uses y/√τ and K′/τ.
    """
    check_model(model, "theorem_conditions")
    if not isinstance(model.prior, InverseGamma):
        raise JaxtpError("The conditions concern an InverseGamma prior, and no other.")
    if model.likelihood != Gaussian():
        raise JaxtpError("The conditions concern Gaussian noise at a temperature of one.")
    check_noisy(model)
    x, y, _, _ = as_data(x, y)
    with driver_precision() as dtype:
        matrix = np.asarray(kernel(model.net, x.astype(dtype)))
    noise = float(noise_of(model))
    norm = np.linalg.eigvalsh(matrix).max(initial=0) / noise
    min_b = float((1 + (1 + 2 * norm) / (2 + 2 * norm)) * np.sum(y**2) / noise)
    a_holds, b_holds = bool(model.prior.a > 0.5), bool(model.prior.b > min_b)
    return TheoremConditions(a_holds and b_holds, min_b, a_holds, b_holds)
