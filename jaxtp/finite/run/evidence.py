"""The log evidence of a finished run: its own where that is sound, or else from annealing."""

import jax

from jaxtp._core.errors import TooLargeError
from jaxtp._core.progress import Report
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.types import Key
from jaxtp._numerics.statistics import normalised
from jaxtp.finite.run.annealing import FoundEvidence, anneal
from jaxtp.finite.run.driver import AnyRun

_ANNEALING_STREAM = 2**31 + 1  # Far beyond the keys of any split, which the run uses.


def evidence_of(key: Key, run: AnyRun, report: Report) -> FoundEvidence:
    """`key` may be the one that the run started from."""
    sampler = run.sampler
    own = sampler.finish(run.state, run.store)
    if own.log_evidence is not None and (own.diagnostics.ok or not len(run.problem.x)):
        return FoundEvidence(own.log_evidence)
    own_key = jax.random.fold_in(key, _ANNEALING_STREAM)
    log_evidences = run.column(lambda record: record.log_evidence)
    typical = float(normalised(run.log_weights) @ log_evidences)
    try:
        return anneal(own_key, sampler.target, typical, sampler.options, report)
    except TooLargeError as error:  # The draws should not be lost for it.
        return FoundEvidence(None, (Reason(Cause.TOO_LARGE, str(error)),))
