"""The other options of `jaxtp sweep`, and the table of a settings file that each stands in."""

import dataclasses
from types import GenericAlias

from jaxtp._core.errors import MAX_PREDICTED_WIDTH
from jaxtp._core.options.limits import MAX_SEED, MAX_SLURM_COUNT, MAX_WORKERS
from jaxtp._core.options.models import (
    LAYERS,
    LIKELIHOOD,
    NETWORK,
    READOUT_SCALING,
    SAVED_MODEL,
    model_options,
)
from jaxtp._core.options.option import Option, Options, Value, option
from jaxtp._core.options.sampling import AUTO, DistanceOptions

TOP = ""  # The name of the keys that come before any table.
WIDTHS = [2**power for power in range(13)]
ROWS = 40
TEST_ROWS = 8
HELD_OUT_ROWS = 500
SINE_SAMPLES = 2 * DistanceOptions.num_samples

Tables = dict[str, dict[str, Value]]  # The values that were given, by table.


@dataclasses.dataclass(frozen=True)
class SweepOptions(Options):
    """The keys at the top of the file."""

    out: str | None = option(None, "The result folder. Default: named after the settings.")
    widths: list[int | list[int]] | None = option(
        None,
        "The widths, such as 4,16,64. Write 8x32 to give each layer its own. "
        "Default: 1,2,4 ... 4096.",
        most=MAX_PREDICTED_WIDTH,
    )
    seeds: list[int] | None = option(
        None, "The sampler's seeds. Default: 0.", flags=("--seed", "--seeds"), most=MAX_SEED
    )
    tolerance: float = option(
        0.01, "Report the width at which the distance falls to this value.", positive=True
    )
    expansion: bool = option(
        True,
        "Also compute the 1/n term, which predicts the distances of wide networks.",
        flags=("--expansion/--no-expansion",),
    )
    fit: bool = option(False, "Fit the model's hyperparameters on the training rows first.")
    log_evidence: bool = option(
        False, "Also estimate the log evidence at each width. That may double the time."
    )


@dataclasses.dataclass(frozen=True)
class DataOptions(Options):
    """`[data]`."""

    path: str | None = option(
        None,
        "A table, or an .npz file of arrays. Default: the built-in sine problem.",
        flags=("--data",),
    )
    target: str | None = option(None, "The column to predict.")
    features: list[str] | None = option(
        None, "The input columns, such as a,b,c. Default: all but the target."
    )
    rows: int | None = option(
        None, f"Training rows. Default: sample on up to {ROWS}, and advise on all.", least=2
    )
    test_rows: int | None = option(None, f"Test rows. Default: up to {TEST_ROWS}.", least=1)
    held_out: int | None = option(
        None, f"Other rows to score; 0 for none. Default: up to {HELD_OUT_ROWS}.", least=0
    )
    seed: int = option(0, "Chooses the training and test rows.", least=0, flags=("--data-seed",))
    decimal: str | None = option(None, "The decimal mark, '.' or ',', if the file is ambiguous.")
    drop_incomplete: bool = option(False, "Drop rows with a cell that is empty or not a number.")


@dataclasses.dataclass(frozen=True)
class RunOptions(Options):
    """`[run]`."""

    executor: str = option("local", "Where the sweep runs: local or slurm.")
    workers: int = option(1, "Worker processes on this machine.", least=1, most=MAX_WORKERS)
    device: str | None = option(None, "cpu, gpu or tpu. Default: JAX's choice.")
    dtype: str | None = option(None, "float64 or float32. Default: float64, but float32 on a TPU.")


@dataclasses.dataclass(frozen=True)
class SlurmOptions(Options):
    """`[slurm]`. These have no flags."""

    partition: str | None = option(None, "The partition to submit to.")
    account: str | None = option(None, "The account to charge.")
    gpus: int = option(
        0,
        "GPUs for each job. With any, the device is gpu by default.",
        least=0,
        most=MAX_SLURM_COUNT,
    )
    cpus: int = option(1, "CPUs for each job.", least=1, most=MAX_SLURM_COUNT)
    memory: str | None = option(None, 'Memory for each job, such as "8G".')
    time: int | str = option(
        60, "The time limit of a job, in any form that sbatch takes.", most=MAX_SLURM_COUNT
    )
    max_parallel: int = option(
        256, "The most jobs that run at once.", least=1, most=MAX_SLURM_COUNT
    )
    file_delay: float = option(
        90.0, "The seconds that a file system may take to show a job's result.", positive=True
    )


_DATA_AXES = (
    Option("rows", int, None, "Training rows."),
    Option("data_seed", int, None, "The seed of [data]."),
)


def names_in_use() -> set[str]:
    """The keys and flags that a prior's options must leave alone."""
    groups = (SweepOptions, DataOptions, DistanceOptions, RunOptions)
    options = [
        *NETWORK,
        LAYERS,
        READOUT_SCALING,
        *LIKELIHOOD,
        *(each for group in groups for each in group.described()),
    ]
    others = {"prior", "model", "data", "data_seed", "shard", "dry_run", "help"}
    return others | {each.name for each in options}


def _sampler_options() -> tuple[Option, ...]:
    """Those of Python, but the commands let the device choose the number of chains."""
    return tuple(
        dataclasses.replace(each, default=AUTO) if each.name == "num_chains" else each
        for each in DistanceOptions.described()
        if not each.python_only
    )


def file_options() -> dict[str, tuple[Option, ...]]:
    """The options that a settings file can hold, by table."""
    model = (*model_options(), READOUT_SCALING)
    varied = [*model, *_DATA_AXES]
    axes = [dataclasses.replace(each, kind=GenericAlias(list, each.kind)) for each in varied]
    return {
        TOP: SweepOptions.described(),
        "data": DataOptions.described(),
        "model": (*model, LAYERS, SAVED_MODEL),
        "grid": tuple(axes),
        "sampler": _sampler_options(),
        "run": RunOptions.described(),
        "slurm": SlurmOptions.described(),
    }
