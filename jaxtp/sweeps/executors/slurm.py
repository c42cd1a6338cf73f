"""Cells as Slurm job arrays, through submitit."""

import contextlib
import dataclasses
import functools
import json
import shutil
import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from jaxtp._core.compilation_cache import replace_damaged_entries
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sweeps import SlurmOptions
from jaxtp._core.progress import say
from jaxtp._core.stopping import on_stop, stop_on_signals, uninterrupted
from jaxtp.io.files import write_json
from jaxtp.sweeps.cell import Submittable
from jaxtp.sweeps.executors.slurm_environment import for_submitting
from jaxtp.sweeps.executors.slurm_jobs import CellJob, Watch
from jaxtp.sweeps.executors.slurm_queue import (
    JOB_NAME,
    largest_array,
    minutes_of,
    queued_jobs,
    requeue_unless_cancelled,
)
from jaxtp.sweeps.store.folder import Folder

if TYPE_CHECKING:
    import submitit

AnyWork = TypeVar("AnyWork", bound=Submittable)


def _requeue() -> None:
    import submitit

    # Slurm signals each process of the job again. `scontrol` inherits this thread's mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    requeue_unless_cancelled(submitit.JobEnvironment().job_id)


@dataclasses.dataclass(frozen=True)
class _Call:
    """A call that starts again when it is pre-empted. Out of time, it fails."""

    run: Callable[[], object]
    name: str

    def __call__(self) -> object:
        replace_damaged_entries()
        with on_stop(_requeue):
            stop_on_signals()  # submitit ignores SIGTERM, which is how most clusters pre-empt.
            return self.run()


class _Requeued(_Call):
    """A call that goes on from its checkpoint, and so is requeued when it runs out of time too."""

    def checkpoint(self) -> "submitit.helpers.DelayedSubmission":
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class _Wanted(NamedTuple):
    call: _Call
    future: CellJob


def _executor(folder: Folder, options: SlurmOptions) -> "submitit.SlurmExecutor":
    try:
        import submitit
    except ImportError:
        raise JaxtpError("Slurm needs submitit: install jaxtp with its extra, [slurm].") from None
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise JaxtpError("Slurm's commands are not on the PATH. Run this on the cluster.")
    executor = submitit.SlurmExecutor(folder.path / "slurm", max_num_timeout=100)
    given = {
        "partition": options.partition,
        "account": options.account,
        "mem": options.memory,
        "gres": f"gpu:{options.gpus}" if options.gpus else None,
    }
    executor.update_parameters(
        job_name=JOB_NAME,
        time=minutes_of(options.time),
        # Slurm warns this long before the limit, and submitit then requeues the job.
        signal_delay_s=20,
        additional_parameters={"requeue": True},  # A cluster may forbid it unless it is asked for.
        cpus_per_task=options.cpus,
        srun_args=[f"--cpus-per-task={options.cpus}"],  # Some versions do not pass sbatch's on.
        array_parallelism=options.max_parallel,
        **{name: value for name, value in given.items() if value},
    )
    return executor


class SlurmArray:
    """An executor whose calls, submitted inside `batch()`, become job arrays.

    The folder lists the jobs, so that a later run can adopt those that are still in the queue.
    """

    def __init__(self, folder: Folder, options: SlurmOptions) -> None:
        self._executor = _executor(folder, options)
        self._folder = folder
        self._logs = self._executor.folder
        self._listing = self._logs / "jobs.json"
        self._options = options
        self._watch = Watch(self._logs)
        self._wanted: list[_Wanted] = []

    def submit(
        self, fn: Callable[[AnyWork, Folder | None], object], work: AnyWork, folder: Folder | None
    ) -> CellJob:
        """Add a call to the batch."""
        future = CellJob(self._watch, self._options.file_delay)
        kind = _Requeued if work.has_checkpoints else _Call
        call = kind(functools.partial(fn, work, folder), work.job_name)
        self._wanted.append(_Wanted(call, future))
        return future

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Gather calls, and then find each a job: one that is still in the queue, or a new one."""
        # An earlier batch has ended, and the queue as it was seen then lacks the new jobs.
        self._executor.parameters.pop("dependency", None)
        self._watch = Watch(self._logs)
        yield
        wanted, self._wanted = self._wanted, []
        self._logs.mkdir(exist_ok=True)
        with self._folder.lock("slurm"):  # Two runs at once must not both submit a cell.
            listed = self._still_queued()
            new = [each for each in wanted if each.call.name not in listed]
            self._adopt([each for each in wanted if each.call.name in listed], listed)
            size = largest_array()
            for start in range(0, len(new), size):
                # Until Slurm has answered, the jobs have no numbers to be cancelled by.
                with uninterrupted():
                    listed |= self._submit_array(new[start : start + size], len(listed))
                    write_json(self._listing, listed)

    def _still_queued(self) -> dict[str, str]:
        """The numbers of earlier runs' jobs, by the names of their calls."""
        if not self._listing.exists():
            return {}
        if (queued := queued_jobs()) is None:
            raise JaxtpError(
                "squeue does not answer, so this folder's earlier jobs may still be in the queue. "
                "Nothing was submitted. Try again later."
            )
        try:
            listed = json.loads(self._listing.read_text())
        except ValueError:
            raise JaxtpError(
                f"{self._listing} is damaged. Delete it once no job of this sweep is in the queue."
            ) from None
        return {name: job_id for name, job_id in listed.items() if job_id in queued}

    def _adopt(self, adopted: list[_Wanted], listed: dict[str, str]) -> None:
        import submitit

        for call, future in adopted:
            future.job = submitit.SlurmJob(self._logs, listed[call.name])
        if adopted:
            say(f"Waiting for {len(adopted)} jobs that an earlier run left in the queue.")

    def _submit_array(self, wanted: list[_Wanted], queued: int) -> dict[str, str]:
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        try:
            with for_submitting(self._options):
                jobs = self._executor.submit_array([each.call for each in wanted])
        except FailedJobError as error:
            message = f"Slurm refused the job array: {' '.join(str(error).split())}"
            if queued:
                message += (
                    f"\nThis folder's jobs stay in the queue ({queued} in all). Run the same "
                    "command later, to collect them and submit the rest."
                )
            raise JaxtpError(message) from None
        except FailedSubmissionError:
            raise JaxtpError(
                "sbatch did not answer 'Submitted batch job NUMBER', so its jobs cannot be "
                f"followed. If it is a wrapper, bypass it. `scancel --name={JOB_NAME}` cancels "
                "all your jaxtp jobs, with any that it queued."
            ) from None
        # The next array waits for this one, so that max_parallel holds over them all.
        self._executor.update_parameters(dependency=f"afterany:{jobs[0].job_id.partition('_')[0]}")
        numbers = {}
        for (call, future), job in zip(wanted, jobs, strict=True):
            future.job, numbers[call.name] = job, job.job_id
        return numbers
