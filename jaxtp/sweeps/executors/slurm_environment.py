"""Slurm's variables. They outrank a job's script, and narrow what `squeue` and `scancel` see."""

import contextlib
import os
from collections.abc import Iterator

from jaxtp._core.options.sweeps import SlurmOptions

# Filters, and the account that an enclosing job gives of its own tasks, memory and CPUs.
_MISLEADING = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SRUN_", "SLURM_", "SLURMD_")
# How to reach the controller, and the few options of `sbatch` that go by this prefix.
_NEEDED = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK", "SLURM_HINT", "SLURM_UMASK")
# Options that jaxtp always sets or relies on.
_OWN = (
    "SBATCH_ARRAY_INX",
    "SBATCH_CPUS_PER_",
    "SBATCH_ERROR",
    "SBATCH_EXPORT",
    "SBATCH_JOB_NAME",
    "SBATCH_NO_REQUEUE",
    "SBATCH_OPEN_MODE",
    "SBATCH_OUTPUT",
    "SBATCH_REQUEUE",
    "SBATCH_SIGNAL",
    "SBATCH_TIMELIMIT",
)


def _is_misleading(name: str) -> bool:
    return name.startswith(_MISLEADING) and not name.startswith(_NEEDED)


def _is_overruled(name: str, options: SlurmOptions) -> bool:
    """Whether it is a variable of `sbatch` for something that jaxtp or `[slurm]` decides."""
    if name.startswith(("SBATCH_GPUS", "SBATCH_TRES_PER_TASK")) or name == "SBATCH_GRES":
        return options.gpus > 0
    if name.startswith("SBATCH_MEM_PER_"):
        return bool(options.memory)
    if name == "SBATCH_PARTITION":
        return bool(options.partition)
    if name == "SBATCH_ACCOUNT":
        return bool(options.account)
    return name.startswith(_OWN) or name == "SBATCH_WAIT"


def for_questions() -> dict[str, str]:
    """The environment in which Slurm's commands see every job, on the cluster that has them."""
    environment = {name: value for name, value in os.environ.items() if not _is_misleading(name)}
    if clusters := environment.get("SBATCH_CLUSTERS"):
        environment["SLURM_CLUSTERS"] = clusters
    return environment


@contextlib.contextmanager
def for_submitting(options: SlurmOptions) -> Iterator[None]:
    """Hide what would change a job from `sbatch`, which submitit gives this process's variables."""
    names = [name for name in os.environ if _is_misleading(name) or _is_overruled(name, options)]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)
