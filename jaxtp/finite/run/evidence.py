"""The log evidence of a finished run: its own where that is sound, or else from annealing."""

from typing import NamedTuple

import jax

from jaxtp._core.errors import TooLargeError
from jaxtp._core.progress import Report
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.types import Key
from jaxtp._numerics.estimate import Estimate
from jaxtp.finite.run.annealing import anneal
from jaxtp.finite.run.driver import AnyRun

_ANNEALING_STREAM = 2**31 + 1  # Far beyond the keys of any split, which the run uses.


class FoundEvidence(NamedTuple):
    """ln p(y | x), if it could be had, and any reason not to trust it."""

    estimate: Estimate | None
    problems: Reasons = ()


def evidence_of(key: Key, run: AnyRun, report: Report) -> FoundEvidence:
    """`key` may be the one that the run started from."""
    sampler = run.sampler
    own = sampler.finish(run.state, run.store)
    if own.log_evidence is not None and (own.diagnostics.ok or not len(run.problem.x)):
        return FoundEvidence(own.log_evidence)
    own_key = jax.random.fold_in(key, _ANNEALING_STREAM)
    try:
        annealed = anneal(own_key, sampler.target, sampler.options, report)
    except TooLargeError as error:  # The draws should not be lost for it.
        return FoundEvidence(own.log_evidence, (Reason(Cause.TOO_LARGE, str(error)),))
    return FoundEvidence(annealed.log_evidence, annealed.problems)
