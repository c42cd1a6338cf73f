"""Whether a sampler's draws can be trusted, and what to change if not."""

import dataclasses
import warnings

import numpy as np

from jaxtp._runtime.errors import SamplerWarning
from jaxtp.finite.statistics import mixing

MIN_ESS, MAX_R_HAT, MAX_PARETO_K, MAX_DIVERGENT_SHARE, MIN_CHAINS = 100, 1.05, 0.7, 0.01, 4
_WATCHED_POINTS = 32


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """A sampler's account of its own draws.

    Attributes:
        method: The method that was used.
        ess: The effective size of the draws returned.
        r_hat: The largest rank-normalised split R-hat.
        divergences: The divergent transitions after warm-up.
        pareto_k: The shape of the tail of the importance weights; `None` without weights.
        problems: Each check that failed, with what to change.
    """

    method: str
    ess: float
    r_hat: float
    divergences: int = 0
    pareto_k: float | None = None
    problems: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def noting(self, *problems: str) -> "Diagnostics":
        """The same with more problems."""
        return dataclasses.replace(self, problems=self.problems + problems)

    def warn(self) -> None:
        """Warn the caller of a driver of any problems."""
        if self.problems:
            warnings.warn(f"{self.method}: {' '.join(self.problems)}", SamplerWarning, stacklevel=3)


def watched_points(count: int) -> np.ndarray:
    """The test points that diagnostics cover: all, or an even spread of them."""
    return np.unique(np.linspace(0, count - 1, _WATCHED_POINTS).round().astype(int))


def diagnose_chains(method: str, series: np.ndarray, divergences: int = 0) -> Diagnostics:
    """Judge chains from their (chains, draws, quantities)."""
    ess, r_hat = mixing(series)
    checks = {
        f"R-hat is {r_hat:.3g}, above {MAX_R_HAT}: the chains disagree. Raise num_warmup and "
        "num_samples; a very narrow network may have several modes.": r_hat > MAX_R_HAT,
        f"Only {ess:.0f} draws are effective, fewer than {MIN_ESS}. Raise num_samples.": (
            ess < MIN_ESS
        ),
        f"{divergences} transitions diverged. Raise num_warmup or the noise.": (
            divergences > MAX_DIVERGENT_SHARE * series[..., 0].size
        ),
    }
    problems = tuple(message for message, failed in checks.items() if failed)
    return Diagnostics(method, ess, r_hat, divergences, None, problems)


def weight_problems(ess: float, count: int, shape: float) -> tuple[str, ...]:
    """What is wrong with `count` weighted or resampled draws."""
    remedy = "Use method='hmc', or more draws."
    checks = {
        f"The importance weights have collapsed: {ess:.0f} of {count} draws are effective. "
        f"{remedy}": ess < min(MIN_ESS, count / 4),
        f"The importance weights have a heavy tail (Pareto k is {shape:.2f}, above "
        f"{MAX_PARETO_K}). {remedy}": shape > MAX_PARETO_K,
    }
    return tuple(message for message, failed in checks.items() if failed)
