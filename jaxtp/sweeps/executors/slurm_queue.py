"""Slurm's time limits, and questions to its controller, which many users share."""

import math
import re
import subprocess
import time

from jaxtp._core.errors import JaxtpError
from jaxtp.sweeps.executors.slurm_environment import for_questions

JOB_NAME = "jaxtp"
_USUAL_ARRAY_SIZE = 1001
_PATIENCE_SECONDS = 60
_TIME_FORMATS = (
    r"(?P<minutes>\d+)(?::(?P<seconds>\d+))?",
    r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)",
    r"(?P<days>\d+)-(?P<hours>\d+)(?::(?P<minutes>\d+)(?::(?P<seconds>\d+))?)?",
)
_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def minutes_of(limit: int | str) -> int:
    """A time limit in any of Slurm's forms, in whole minutes. Zero means none."""
    text = str(limit).strip()
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    for form in _TIME_FORMATS:
        if match := re.fullmatch(form, text):
            parts = match.groupdict("0").items()
            return math.ceil(sum(int(value) * _SECONDS[unit] for unit, value in parts) / 60)
    raise JaxtpError(
        'slurm.time must be minutes, or one of "mm:ss", "hh:mm:ss", "days-hh", "days-hh:mm", '
        f'"days-hh:mm:ss" and "UNLIMITED", got {limit!r}.'
    )


def _ask(*command: str) -> str | None:
    """What one of Slurm's commands prints, if it answers."""
    try:
        answer = subprocess.run(
            command,
            capture_output=True,
            text=True,
            check=True,
            timeout=_PATIENCE_SECONDS,
            env=for_questions(),
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout


def largest_array() -> int:
    """The most jobs that this cluster takes in one array."""
    settings = _ask("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", settings)
    return max(min(map(int, limits), default=_USUAL_ARRAY_SIZE), 1)


def queued_jobs() -> set[str] | None:
    """The numbers of this user's jaxtp jobs that are pending or running, if Slurm answers."""
    options = "--me", "--all", "--noheader", "--array", f"--name={JOB_NAME}", "--format=%i"
    answer = _ask("squeue", *options)
    return None if answer is None else set(answer.split())


def cancel_job(job_id: str) -> None:
    """Take a job out of the queue."""
    _ask("scancel", job_id)


def requeue_unless_cancelled(job_id: str) -> None:
    """Put back a job that got SIGTERM. Slurm sends that to cancel a job, and to pre-empt one."""
    account = _ask("scontrol", "show", "job", job_id) or ""
    is_ending = re.search(r"\bJobState=(COMPLETING|CANCELLED)", account)
    is_preempted = re.search(r"\bPreemptTime=(?!None)", account)
    if is_preempted or not is_ending:
        _ask("scontrol", "requeue", job_id)


class BackOff:
    """Says when to look again. Each wait is half as long again as the last, up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._wait, self._longest = first, longest
        self._next = time.monotonic() + first

    def is_due(self) -> bool:
        """Whether it is time to look. If so, the next wait begins."""
        if time.monotonic() < self._next:
            return False
        self._wait = min(1.5 * self._wait, self._longest)
        self._next = time.monotonic() + self._wait
        return True
