"""`jaxtp sweep`: from its settings to a finished folder."""

import contextlib
from pathlib import Path
from typing import Any

import jax

from jaxtp import datasets
from jaxtp._runtime.errors import JaxtpError, unknown
from jaxtp._runtime.memory import format_bytes
from jaxtp._runtime.progress import say
from jaxtp.cli.report import TOLERANCE, show
from jaxtp.distance.limit import DistanceOptions
from jaxtp.finite.choice import estimate_bytes
from jaxtp.model.checks import as_count, as_parameter
from jaxtp.sweeps.cell import digest
from jaxtp.sweeps.experiment import build_experiment
from jaxtp.sweeps.folder import Folder
from jaxtp.sweeps.plan import Plan, make_plan
from jaxtp.sweeps.runner import run_plan
from jaxtp.sweeps.schema import Settings
from jaxtp.sweeps.slurm import SlurmArray
from jaxtp.sweeps.workers import Workers

WIDTHS, SINE_SAMPLES = [2**power for power in range(13)], 8000
_RUNTIME_BYTES = 6e8  # Python, JAX and the compiled programs.


def _list_cells(plan: Plan, folder: Folder) -> None:
    folder.merged(plan.settings)
    for task in plan.tasks:
        size = format_bytes(_RUNTIME_BYTES + sum(estimate_bytes(task.problem, task.options)))
        print(f"{task.cell}: memory about {size}{', done' if folder.result(task.cell) else ''}")
    print(f"{len(plan.tasks)} cells, for {folder.path}. Nothing was run.")


def launch(settings: Settings, shard: tuple[int, int] | None, dry_run: bool) -> None:
    """Run a sweep and print its report."""
    top, run = settings[""], settings["run"]
    kind, workers = run.get("executor", "local"), as_count(run.get("workers", 1), "workers")
    if kind not in ("local", "slurm"):
        raise unknown("executor", kind, ["local", "slurm"])
    if kind == "slurm" and workers > 1:
        raise JaxtpError("workers is for this machine. On Slurm, set max_parallel in [slurm].")
    if kind == "slurm" or workers > 1 or dry_run or run.get("device") == "cpu":
        jax.config.update("jax_platforms", "cpu")  # This process must not hold a GPU's memory.
    tolerance = float(as_parameter(top.get("tolerance", TOLERANCE), "tolerance", positive=True))

    models, data, about = build_experiment(settings)
    defaults: dict[str, Any] = {"num_samples": SINE_SAMPLES} if data is None else {}
    plan = make_plan(
        jax.random.key(0),
        models,
        data or datasets.sine(),
        top.get("widths", WIDTHS),
        top.get("seeds", [0]),
        DistanceOptions(**defaults | settings["sampler"]),
        shard=shard,
        device=run.get("device"),
        dtype=run.get("dtype"),
    )
    folder = Folder(Path(top.get("out", f"sweep-{digest(plan.settings).hex()[:8]}")).absolute())
    say(about or "The built-in sine problem.")
    if dry_run:
        return _list_cells(plan, folder)
    with contextlib.ExitStack() as stack:
        executor: Any = None
        if kind == "slurm":
            executor = SlurmArray(folder.path / "slurm", **settings["slurm"])
        elif workers > 1:
            executor = stack.enter_context(Workers(workers, run.get("device")))
        study = run_plan(plan, executor, folder, progress=True)
    show(study, folder.path, tolerance)
    if failed := [task for task in plan.tasks if task.cell in study.failures]:
        raise JaxtpError(f"{len(failed)} cells failed. Run the same command to try them again.")
