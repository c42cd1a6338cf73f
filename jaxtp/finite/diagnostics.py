"""Whether a sampler's draws can be trusted, and what to change if not."""

import dataclasses
import warnings

import numpy as np
from jaxtyping import Float, Int

from jaxtp._core.errors import SamplerWarning
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.types import PerDraw
from jaxtp._numerics.mixing import mixing, nested_mixing
from jaxtp._numerics.statistics import normalised
from jaxtp.model.conditioning.stand_in import Doubts
from jaxtp.model.unknowns.scores import reach_of

MIN_ESS = 100
MAX_R_HAT = 1.05
MAX_PARETO_K = 0.7
MAX_DIVERGENT_SHARE = 0.01
MIN_CHAINS = 4
BUDGET_SPENT = Reason(
    Cause.BUDGET_SPENT,
    "The budget of work was spent before the draws were complete. Raise budget. For a wide "
    "network, `jaxtp expand` needs no draws.",
    remedies=("budget",),
)
_FEWEST_DRAWS = 4
_MOST_NEAR_CUT_OFF = 0.01
_WATCHED_POINTS = 32


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """A sampler's account of its own draws.

    Attributes:
        method: The method that was used.
        ess: The effective size of the draws returned.
        r_hat: The largest rank-normalised split R-hat. With 32 chains or more it is nested.
        divergences: The divergent transitions after warm-up.
        pareto_k: The shape of the tail of the importance weights; `None` without weights.
        problems: Each check that failed, with what to change.
    """

    method: str
    ess: float
    r_hat: float
    divergences: int = 0
    pareto_k: float | None = None
    problems: Reasons = ()

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def noting(self, *problems: Reason) -> "Diagnostics":
        """The same with more problems."""
        return dataclasses.replace(self, problems=self.problems + problems)

    def warn(self) -> None:
        """Warn the caller of a driver of any problems."""
        if self.problems:
            warnings.warn(f"{self.method}: {' '.join(self.problems)}", SamplerWarning, stacklevel=3)


def with_cause(diagnostics: Diagnostics, cause: Reason) -> Diagnostics:
    """The same with a problem that explains the others, and so comes first."""
    others = (problem for problem in diagnostics.problems if problem.code is not cause.code)
    return dataclasses.replace(diagnostics, problems=(cause, *others))


def watched_points(count: int) -> np.ndarray:
    """The test points that diagnostics cover: all, or an even spread of them."""
    return np.unique(np.linspace(0, count - 1, _WATCHED_POINTS).round().astype(int))


def diagnose_chains(
    method: str,
    series: Float[np.ndarray, "chains draws quantities"],
    divergences: int = 0,
    superchains: Int[np.ndarray, " chains"] | None = None,
) -> Diagnostics:
    """Judge chains by some quantities of their draws, and by their `superchains` if given."""
    ess, r_hat = mixing(series) if superchains is None else nested_mixing(series, superchains)
    problems = []
    if np.isinf(r_hat) and series.shape[1] < _FEWEST_DRAWS:
        problems.append(
            Reason(
                Cause.UNJUDGED_CHAINS,
                "The chains are too short for R-hat to judge. "
                "Raise num_samples, or lower num_chains.",
                remedies=("num_samples",),
            )
        )
    elif r_hat > MAX_R_HAT:
        problems.append(
            Reason(
                Cause.CHAINS_DISAGREE,
                f"R-hat is {r_hat:.4g}, above {MAX_R_HAT}: the chains disagree. Raise "
                "num_warmup and num_samples; a very narrow network may have several modes.",
                remedies=("num_warmup", "num_samples"),
            )
        )
    if ess < MIN_ESS:
        problems.append(
            Reason(
                Cause.FEW_DRAWS,
                f"Only {ess:.0f} draws are effective, fewer than {MIN_ESS}. Raise num_samples.",
                remedies=("num_samples",),
            )
        )
    if divergences > MAX_DIVERGENT_SHARE * series[..., 0].size:
        problems.append(
            Reason(
                Cause.DIVERGED,
                f"{divergences} transitions diverged. Raise num_warmup or the noise.",
                remedies=("num_warmup",),
            )
        )
    return Diagnostics(method, ess, r_hat, divergences, problems=tuple(problems))


def mode_problems(doubts: Doubts, is_chain: bool) -> Reasons:
    """The reason not to trust draws of a posterior with several modes, if there is one."""
    if doubts.row < 0 or (doubts.is_covered and not is_chain):
        return ()
    otherwise = "Use method='importance', or raise" if doubts.is_covered else "Raise"
    return (
        Reason(
            Cause.MISSED_MASS,
            f"Training row {doubts.row:.0f} (counting from 0) may be signal or an outlier, so the "
            f"posterior has modes too far apart for these draws. {otherwise} the noise or df, or "
            "standardise y.",
        ),
    )


def cut_off_problems(
    logs: Float[np.ndarray, "draws unknowns"], log_weights: PerDraw, labels: list[str]
) -> Reasons:
    """Any reason not to trust draws whose hyperparameters have these logarithms."""
    reach = reach_of(logs.dtype)
    shares = normalised(log_weights) @ (np.abs(logs) > 0.9 * reach)
    if shares.max() <= _MOST_NEAR_CUT_OFF:
        return ()
    return (
        Reason(
            Cause.MISSED_MASS,
            f"The posterior of {labels[shares.argmax()]} reaches 10^±{reach / np.log(10):.0f}, "
            "where its prior is cut off. Give it a less vague prior, such as a log-normal.",
        ),
    )


def weight_problems(
    ess: float, count: int, shape: float, remedy: str = "Use method='hmc', or more draws."
) -> Reasons:
    """What is wrong with `count` weighted or resampled draws."""
    problems = []
    if ess < min(MIN_ESS, count / 4):
        problems.append(
            Reason(
                Cause.UNEVEN_WEIGHTS,
                f"The importance weights have collapsed: {ess:.0f} of {count} draws are effective. "
                f"{remedy}",
                remedies=("num_samples",),
            )
        )
    if shape > MAX_PARETO_K:
        problems.append(
            Reason(
                Cause.UNEVEN_WEIGHTS,
                f"The importance weights have a heavy tail (Pareto k is {shape:.2f}, above "
                f"{MAX_PARETO_K}). {remedy}",
                remedies=("num_samples",),
            )
        )
    return tuple(problems)
