"""Following Slurm jobs to their ends. Without accounting, submitit never sees a job vanish."""

import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtp._core.errors import JaxtpError
from jaxtp.sweeps.executors.slurm_queue import BackOff, cancel_job, queued_jobs

if TYPE_CHECKING:
    import submitit

_LONGEST_CAUSE = 500


class Watch:
    """What was last seen of the logs' folder and of the queue, for all the jobs together."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._files: set[str] = set()
        self._queued: set[str] | None = None
        self._for_files = BackOff(first=0.5, longest=15)
        self._for_queue = BackOff(first=2, longest=120)

    def has_file(self, path: Path) -> bool:
        """Whether a file is among the logs."""
        if self._for_files.is_due():
            self._files = set(os.listdir(self._logs))
        return path.name in self._files

    def may_be_queued(self, job_id: str) -> bool:
        """Whether a job is pending or running. If Slurm does not answer, it may be."""
        if self._for_queue.is_due():
            self._queued = queued_jobs()
        return self._queued is None or job_id in self._queued


def _cause(failure: str) -> str:
    """The last exception in submitit's account of a failure, without the frames before it."""
    last = failure.rpartition("Traceback (most recent call last):\n")[2]
    message = re.sub(r"\A(?: .*\n)*(?:jaxtp[\w.]*: )?", "", last).partition("\n-----")[0]
    return " ".join(message.split())[:_LONGEST_CAUSE].rstrip(".")


def _last_words(log: Path) -> str:
    """Slurm's own last complaint in a log, such as that the job ran out of memory."""
    text = log.read_text(errors="replace") if log.exists() else ""
    complaints = re.findall(r"(?:slurmstepd|srun)\S*: error: (.*)", text)
    if not complaints:
        return "it was cancelled, or ran out of time or memory"
    return "; ".join(complaints[-2:])[:_LONGEST_CAUSE].rstrip(".")


class CellJob:
    """A cell's job as a future. It has no `job` until Slurm has taken it."""

    def __init__(self, watch: Watch, file_delay: float) -> None:
        self.job: submitit.Job[Any] | None = None
        self._watch = watch
        self._file_delay = file_delay
        self._gone_since: float | None = None

    def done(self) -> bool:
        """Whether its result has come, or it has left the queue so long ago that none will."""
        assert self.job is not None
        if self._watch.has_file(self.job.paths.result_pickle):
            return True
        if self._watch.may_be_queued(self.job.job_id):
            self._gone_since = None
            return False
        self._gone_since = self._gone_since or time.monotonic()
        return time.monotonic() - self._gone_since > self._file_delay

    def result(self) -> Any:
        """What the call gave. An error gives the job's cause of failure, and its log."""
        from submitit.core.utils import FailedJobError

        assert self.job is not None
        name, log = f"Slurm job {self.job.job_id}", self.job.paths.stderr
        if not self.job.paths.result_pickle.exists():
            raise JaxtpError(f"{name} ended without a result: {_last_words(log)}. See {log}.")
        try:
            return self.job.result()
        except FailedJobError as error:
            raise JaxtpError(f"{name} failed: {_cause(str(error))}. See {log}.") from None

    def cancel(self) -> None:
        """Take it out of the queue."""
        if self.job is not None:
            cancel_job(self.job.job_id)
