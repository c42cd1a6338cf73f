"""Cells as a Slurm job array, through submitit."""

import contextlib
import math
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from jaxtp._options.sweeps import SlurmOptions
from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.stopping import uninterrupted

if TYPE_CHECKING:
    import submitit

Returned = TypeVar("Returned")
_QUEUE_SECONDS = 5.0
_GRACE_SECONDS = 15.0  # A shared file system may show a result some time after the job has gone.


def minutes_of(limit: int | str) -> int:
    """A time limit in minutes, from minutes or `[days-]hours:minutes:seconds`."""
    if isinstance(limit, int) and limit > 0:
        return limit
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(limit))):
        raise JaxtpError(f'slurm.time must be minutes, or like "02:30:00", got {limit!r}.')
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return max(1440 * days + 60 * hours + minutes + math.ceil(seconds / 60), 1)


class _Requeued:
    """A call that submitit puts back in the queue when it is pre-empted or runs out of time."""

    def __call__(self, fn: Callable[..., Returned], *args: object) -> Returned:
        return fn(*args)

    def checkpoint(self, *args: object) -> "submitit.helpers.DelayedSubmission":
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *args)


class _Job(Generic[Returned]):
    """A submitit job as a future. Without accounting, submitit never sees a job vanish."""

    def __init__(self, job: "submitit.Job[Returned]", array: "SlurmArray") -> None:
        self._job = job
        self._array = array
        self._last_seen = time.monotonic()

    def done(self) -> bool:
        if self._job.paths.result_pickle.exists():
            return True
        if self._array.may_be_queued(self._job.job_id):
            self._last_seen = time.monotonic()
        return time.monotonic() - self._last_seen > _GRACE_SECONDS

    def result(self) -> Returned:
        if not self._job.paths.result_pickle.exists():
            raise JaxtpError(
                f"Slurm job {self._job.job_id} ended without a result: it was cancelled, or ran "
                f"out of time or memory. See {self._job.paths.stderr}."
            )
        return self._job.result()

    def cancel(self) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):  # It may never have been submitted.
            self._job.cancel(check=False)


class SlurmArray:
    """An executor whose calls, submitted inside `batch()`, become one job array."""

    def __init__(self, logs: Path, options: SlurmOptions) -> None:
        try:
            import submitit
        except ImportError:
            raise JaxtpError(
                "Slurm needs submitit: install jaxtp with its extra, [slurm]."
            ) from None
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise JaxtpError("Slurm's commands are not on the PATH. Run this on the cluster.")
        self._executor = submitit.SlurmExecutor(logs, max_num_timeout=100)
        given = {
            "partition": options.partition,
            "account": options.account,
            "mem": options.memory,
            "gres": f"gpu:{options.gpus}" if options.gpus else None,
        }
        self._executor.update_parameters(
            job_name="jaxtp",
            time=minutes_of(options.time),
            # Slurm warns this long before the limit, and submitit then requeues the job.
            signal_delay_s=20,
            cpus_per_task=options.cpus,
            array_parallelism=options.max_parallel,
            **{name: value for name, value in given.items() if value},
        )
        self._queued: set[str] | None = None
        self._asked = -_QUEUE_SECONDS

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Gather submissions into one array."""
        from submitit.core.utils import FailedJobError

        try:
            # Until Slurm has answered, the jobs have no numbers to be cancelled by.
            with uninterrupted(), self._executor.batch():
                yield
        except FailedJobError as error:
            raise JaxtpError(
                f"Slurm refused the job array: {' '.join(str(error).split())}"
            ) from None

    def submit(self, fn: Callable[..., Returned], *args: object) -> _Job[Returned]:
        """Add a call to the array."""
        return _Job(self._executor.submit(_Requeued(), fn, *args), self)

    def may_be_queued(self, job_id: str) -> bool:
        """Whether a job is pending or running. If Slurm does not answer, it may be."""
        if time.monotonic() - self._asked > _QUEUE_SECONDS:
            command = ["squeue", "--me", "--all", "--noheader", "--array", "--format=%i"]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
            self._queued = None if answer.returncode else set(answer.stdout.split())
            self._asked = time.monotonic()
        return self._queued is None or job_id in self._queued
