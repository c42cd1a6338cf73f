"""Running a sweep's 1/n terms, here or on its executor, and storing them."""

import contextlib
from collections.abc import Iterator

from jaxtp._core.progress import Report, part_of, silent
from jaxtp.sweeps.executors.base import Submitter, run_on
from jaxtp.sweeps.store.folder import Folder
from jaxtp.sweeps.term import Predictions, Term


def _stored(term: Term, folder: Folder | None) -> Predictions | None:
    """The term's predictions, if the folder has them all. One that failed is tried again."""
    if folder is None:
        return None
    found = {family: folder.prediction(family, term.digest) for family in term.families}
    sound = {family: each for family, each in found.items() if each and each.reason is None}
    return sound if len(sound) == len(found) else None


def run_term(term: Term, folder: Folder | None, report: Report = silent) -> Predictions:
    """Compute a term and store it, unless another process does so first."""
    if folder is None:
        return term.compute(report)
    with folder.lock(term.job_name):
        if (predictions := _stored(term, folder)) is None:
            predictions = term.compute(report)
            folder.write_predictions(predictions, term.digest)
    return predictions


def predict(
    terms: list[Term], executor: Submitter | None, folder: Folder | None, report: Report
) -> Iterator[tuple[Term, Predictions]]:
    """The terms that the folder lacks, computed where the cells are."""
    lacking = [term for term in terms if _stored(term, folder) is None]
    if executor is None or not lacking:
        for index, term in enumerate(lacking):
            own = part_of(report, index / len(lacking), (index + 1) / len(lacking))
            yield term, run_term(term, folder, own)
        return

    def waiting(left: list[Term]) -> None:
        report(1 - len(left) / len(lacking), f"{len(left)} to go")

    with contextlib.closing(run_on(executor, run_term, lacking, folder, waiting)) as answers:
        for term, answer in answers:
            predictions = term.missing(answer) if isinstance(answer, Exception) else answer
            # A network file system may not show this machine the job's own copy yet.
            if folder is not None and _stored(term, folder) is None:
                folder.write_predictions(predictions, term.digest)
            yield term, predictions
