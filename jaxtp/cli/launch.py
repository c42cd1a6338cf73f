"""`jaxtp sweep`: from its settings to a finished folder."""

import contextlib
from pathlib import Path

import jax

from jaxtp._options.sampling import DistanceOptions
from jaxtp._options.sweeps import (
    HELD_OUT_ROWS,
    SINE_SAMPLES,
    TOP,
    RunOptions,
    SlurmOptions,
    SweepOptions,
    Tables,
)
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.memory import format_bytes
from jaxtp._runtime.progress import format_seconds, say
from jaxtp.cli.report import show
from jaxtp.finite.samplers.choice import estimate_memory
from jaxtp.sweeps.experiment import Experiment, build_experiment
from jaxtp.sweeps.folder import Folder
from jaxtp.sweeps.identity import folder_name
from jaxtp.sweeps.outlook import outlook_of
from jaxtp.sweeps.plan import Plan, make_plan
from jaxtp.sweeps.runner import Submitter, run_plan
from jaxtp.sweeps.slurm import SlurmArray
from jaxtp.sweeps.workers import Workers

WIDTHS = [2**power for power in range(13)]
_RUNTIME_BYTES = 7e8  # Python, JAX and the compiled programs.


def _list_cells(plan: Plan, folder: Folder) -> None:
    folder.merged(plan.settings)
    total, left = 0.0, {task.cell: task for task in folder.left_to_do(plan.tasks)}
    for task in plan.tasks:
        memory = estimate_memory(task.method, task.problem, task.options)
        size = format_bytes(_RUNTIME_BYTES + memory.working + memory.results)
        if task.cell not in left:
            print(f"{task.cell}: memory about {size}, done")
            continue
        outlook = outlook_of(left[task.cell])
        total += outlook.seconds
        print(f"{task.cell}: memory about {size}, {outlook.text}", flush=True)
    print(f"{len(plan.tasks)} cells, for {folder.path}. Nothing was run.")
    if total:
        print(f"One after another on this machine's CPU, they take about {format_seconds(total)}.")


def _planned(
    tables: Tables, shard: tuple[int, int] | None, usual_held_out: int = HELD_OUT_ROWS
) -> tuple[Experiment, Plan]:
    top, run = SweepOptions.of(tables[TOP]), RunOptions.of(tables["run"])
    experiment = build_experiment(tables, usual_held_out=usual_held_out)
    sampler = dict(tables["sampler"])
    if experiment.is_built_in:
        sampler.setdefault("num_samples", SINE_SAMPLES)
    plan = make_plan(
        jax.random.key(0),
        experiment.models,
        experiment.data,
        top.widths or WIDTHS,
        top.seeds or [0],
        DistanceOptions.of(sampler),
        axes=experiment.axes,
        log_evidence=top.log_evidence,
        shard=shard,
        device=run.device,
        dtype=run.dtype,
    )
    return experiment, plan


def launch(tables: Tables, shard: tuple[int, int] | None, dry_run: bool) -> None:
    """Run a sweep and print its report."""
    top = SweepOptions.of(tables[TOP])
    run = RunOptions.of(tables["run"])
    if run.executor not in ("local", "slurm"):
        raise unknown("executor", run.executor, ["local", "slurm"])
    on_slurm = run.executor == "slurm"
    if on_slurm and run.workers > 1:
        raise JaxtpError("workers is for this machine. On Slurm, set max_parallel in [slurm].")
    if on_slurm or run.workers > 1 or dry_run or run.device == "cpu":
        jax.config.update("jax_platforms", "cpu")  # This process must not hold a GPU's memory.

    experiment, plan = _planned(tables, shard)
    folder = Folder(Path(folder_name(plan.settings) if top.out is None else top.out).absolute())
    # Unless others are asked for, a folder keeps its held-out rows, or its lack of them.
    if "held_out" not in tables["data"] and (kept := folder.count_held_out()) is not None:
        experiment, plan = _planned(tables, shard, usual_held_out=kept)
    say(experiment.about)
    if dry_run:
        return _list_cells(plan, folder)
    with contextlib.ExitStack() as stack:
        executor: Submitter | None = None
        if on_slurm:
            executor = SlurmArray(folder.path / "slurm", SlurmOptions.of(tables["slurm"]))
        elif run.workers > 1:
            executor = stack.enter_context(Workers(run.workers, run.device))
        study = run_plan(plan, executor, folder, progress=True, expansion=top.expansion)
    show(study, folder.path, top.tolerance)
    if failed := [task for task in plan.tasks if task.cell in study.failures]:
        raise JaxtpError(f"{len(failed)} cells failed. Run the same command to try them again.")
