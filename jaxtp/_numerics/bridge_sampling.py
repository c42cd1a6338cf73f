"""A ratio of normalising constants from runs between two laws, by Bennett's acceptance ratio."""

import numpy as np
import scipy
from jaxtyping import Float
from scipy import special

from jaxtp._numerics.estimate import Estimate, jackknife_se

PerRun = Float[np.ndarray, " runs"]


def _balance(forward: PerRun, backward: PerRun) -> float:
    def excess(log_ratio: float) -> float:
        up = special.logsumexp(special.log_expit(forward - log_ratio))
        down = special.logsumexp(special.log_expit(log_ratio - backward))
        return float(up - down)

    both = np.concatenate([forward, backward])
    return float(scipy.optimize.brentq(excess, both.min() - 1, both.max() + 1))


def bridged_log_ratio(forward: PerRun, backward: PerRun) -> Estimate:
    """ln Z, where exp(forward) has mean Z and exp(−backward) has mean 1 / Z.

    The two values of one run may depend on each other, so the jackknife leaves out whole runs.
    """
    runs = range(len(forward))
    left_out = [_balance(np.delete(forward, run), np.delete(backward, run)) for run in runs]
    return Estimate(_balance(forward, backward), jackknife_se(np.array(left_out)))
