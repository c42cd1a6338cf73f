"""`jaxtp sweep`: from its settings to a finished folder."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import jax

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.memory import format_bytes
from jaxtp._core.options.sampling import AUTO, DistanceOptions
from jaxtp._core.options.sweeps import (
    HELD_OUT_ROWS,
    SINE_SAMPLES,
    TOP,
    WIDTHS,
    RunOptions,
    SlurmOptions,
    SweepOptions,
    Tables,
)
from jaxtp._core.progress import format_seconds, say
from jaxtp._core.stopping import said_on_stop
from jaxtp.cli.report import show
from jaxtp.io.upgrades import Kept, earlier_features, was_begun_with
from jaxtp.sweeps.executors.base import Submitter
from jaxtp.sweeps.executors.slurm import SlurmArray
from jaxtp.sweeps.executors.slurm_queue import minutes_of
from jaxtp.sweeps.executors.workers import Workers
from jaxtp.sweeps.plan.experiment import Experiment, build_experiment
from jaxtp.sweeps.plan.fitted import with_fitted_models
from jaxtp.sweeps.plan.plan import Plan, make_plan, with_advice
from jaxtp.sweeps.plan.scaling import named_scaling
from jaxtp.sweeps.plan.timing import Outlook, outlook_of, peak_bytes
from jaxtp.sweeps.report.answer import model_lines
from jaxtp.sweeps.runner import run_plan
from jaxtp.sweeps.store.folder import Folder
from jaxtp.sweeps.store.identity import data_shape, folder_name


def _list_cells(plan: Plan, folder: Folder) -> None:
    folder.merged(plan.settings)
    total, left = 0.0, {task.cell: task for task in folder.left_to_do(plan.tasks)}
    outlooks: dict[object, Outlook] = {}
    for name in plan.settings["models"]:
        lines = model_lines(plan.settings, name)
        print(*(lines if name == "default" else [name, *lines]), sep="\n")
    for task in plan.tasks:
        size = format_bytes(peak_bytes(task))
        if task.cell not in left:
            print(f"{task.cell}: memory about {size}, done")
            continue
        needed = left[task.cell]
        alike = task.cell.setting, task.cell.widths, needed.options, needed.log_evidence
        if alike not in outlooks:
            outlooks[alike] = outlook_of(needed)
        outlook = outlooks[alike]
        total += outlook.seconds
        print(f"{task.cell}: memory about {size}, {outlook.text}", flush=True)
    cells = "1 cell" if len(plan.tasks) == 1 else f"{len(plan.tasks)} cells"
    print(f"{cells}, for {folder.path}. Nothing was run.")
    if total:
        print(f"One after another on this machine's CPU, they take about {format_seconds(total)}.")


def _device(tables: Tables) -> str | None:
    """A job that asks Slurm for a GPU must fail without one, and not fall back on the CPU."""
    run = RunOptions.of(tables["run"])
    if run.device is None and run.executor == "slurm" and SlurmOptions.of(tables["slurm"]).gpus:
        return "gpu"
    return run.device


class _Planned(NamedTuple):
    experiment: Experiment
    plan: Plan
    folder: Folder


def _planned(
    tables: Tables,
    shard: tuple[int, int] | None,
    usual_held_out: int = HELD_OUT_ROWS,
    kept: Kept = Kept(),  # noqa: B008 (It cannot be changed.)
) -> _Planned:
    experiment = build_experiment(tables, usual_held_out=usual_held_out, kept=kept)
    top, plan = SweepOptions.of(tables[TOP]), _plan_of(experiment, tables, shard)
    if top.fit:
        plan = plan._replace(settings=plan.settings | {"fitted_from": plan.settings["models"]})
    folder = Folder(Path(folder_name(plan.settings) if top.out is None else top.out).absolute())
    return _Planned(experiment, plan, folder)


def _plan_of(experiment: Experiment, tables: Tables, shard: tuple[int, int] | None) -> Plan:
    top, run = SweepOptions.of(tables[TOP]), RunOptions.of(tables["run"])
    sampler = {"num_chains": AUTO, **tables["sampler"]}
    if experiment.is_built_in:
        sampler.setdefault("num_samples", SINE_SAMPLES)
    plan = make_plan(
        jax.random.key(0),
        {
            name: named_scaling(experiment.scalings[name], model)
            for name, model in experiment.models.items()
        },
        experiment.data,
        top.widths or WIDTHS,
        top.seeds or [0],
        DistanceOptions.of(sampler),
        axes=experiment.axes,
        log_evidence=top.log_evidence,
        shard=shard,
        device=_device(tables),
        dtype=run.dtype,
    )
    return with_advice(plan, experiment.whole, experiment.table_rows)


def _fitted(planned: _Planned, tables: Tables, shard: tuple[int, int] | None) -> _Planned:
    """The plan of the fitted models. A folder that has begun keeps its own."""
    starts = planned.plan.settings["fitted_from"]
    experiment = with_fitted_models(planned.experiment, planned.folder.fits_from(starts))
    plan = _plan_of(experiment, tables, shard)
    plan = plan._replace(settings=plan.settings | {"fitted_from": starts})
    return _Planned(experiment, plan, planned.folder)


def _features(planned: _Planned) -> dict[str, int]:
    return data_shape(planned.plan.settings).features


def _planned_as_stored(tables: Tables, shard: tuple[int, int] | None) -> _Planned:
    """The plan, with the features and the held-out rows of its folder, if that has begun."""
    planned, kept = _planned(tables, shard), Kept()
    experiment = planned.experiment
    for columns, names in earlier_features(experiment.left_out, experiment.constant):
        with contextlib.suppress(JaxtpError):
            other = _planned(tables, shard, kept=columns)
            begun = other.folder.data_shape()
            if begun and was_begun_with(begun.features, _features(other), _features(planned)):
                say(
                    f"But {other.folder.path} was begun with {', '.join(names)} among its "
                    "features, and stays so. For a sweep without, choose another --out."
                )
                planned, kept = other, columns
                break
    stored = planned.folder.data_shape()
    if stored is None or "held_out" in tables["data"]:
        return planned
    if stored.held_out == data_shape(planned.plan.settings).held_out:
        return planned
    return _planned(tables, shard, stored.held_out, kept)


def launch(
    tables: Tables, shard: tuple[int, int] | None, dry_run: bool, details: bool = False
) -> None:
    """Run a sweep and print its report."""
    top = SweepOptions.of(tables[TOP])
    run = RunOptions.of(tables["run"])
    if run.executor not in ("local", "slurm"):
        raise unknown("executor", run.executor, ["local", "slurm"])
    on_slurm = run.executor == "slurm"
    if on_slurm and run.workers > 1:
        raise JaxtpError("workers is for this machine. On Slurm, set max_parallel in [slurm].")
    if on_slurm:
        minutes_of(SlurmOptions.of(tables["slurm"]).time)  # A dry run must refuse these too.
    if on_slurm or run.workers > 1 or dry_run or run.device == "cpu":
        jax.config.update("jax_platforms", "cpu")  # This process must not hold a GPU's memory.

    planned = _planned_as_stored(tables, shard)
    experiment, plan, folder = _fitted(planned, tables, shard) if top.fit else planned
    say(experiment.about)
    if experiment.whole and top.expansion:
        say(
            f"The advice on width will be for all {experiment.table_rows:,} rows that can train, "
            f"by the 1/n term. There {experiment.whole_unit}. Sampling on fewer rows is its check."
        )
    if dry_run:
        return _list_cells(plan, folder)
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            said_on_stop("The sweep keeps what it has finished: run the same command to resume.")
        )
        executor: Submitter | None = None
        if on_slurm:
            executor = SlurmArray(folder, SlurmOptions.of(tables["slurm"]))
        elif run.workers > 1:
            count = min(run.workers, len(plan.tasks) or 1)
            executor = stack.enter_context(Workers(count, run.device))
        study = run_plan(plan, executor, folder, progress=True, expansion=top.expansion)
    if not plan.tasks:
        return say("This shard has no cells: there are more shards than cells.")
    show(study, folder.path, top.tolerance, details)
    if failed := [task for task in plan.tasks if task.cell in study.failures]:
        raise JaxtpError(f"{len(failed)} cells failed. Run the same command to try them again.")
