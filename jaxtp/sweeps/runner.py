"""Running a plan's cells, here or on an executor, so that one failure does not stop the rest."""

import collections
import contextlib
import functools
from collections.abc import Generator
from typing import NamedTuple

import filelock

from jaxtp._core.devices import use_platform
from jaxtp._core.errors import JaxtpError, reason_of
from jaxtp._core.options.sweeps import SINE_SAMPLES
from jaxtp._core.progress import Report, say, show_progress, silent
from jaxtp.distance.to_limit import require_room_for_draws
from jaxtp.limit.theorem import theorem_conditions
from jaxtp.model.priors.base import check_named
from jaxtp.model.priors.conjugate import InverseGamma
from jaxtp.sweeps.cell import Cell, Limits, Result, Task, compute
from jaxtp.sweeps.executors.base import Batching, Submitter, run_on
from jaxtp.sweeps.executors.workers import Workers
from jaxtp.sweeps.plan.effort import ran_out
from jaxtp.sweeps.plan.plan import Plan
from jaxtp.sweeps.plan.timing import TimeLeft, shares_of_time, shortfalls
from jaxtp.sweeps.predictions import predict
from jaxtp.sweeps.report.files import write_report
from jaxtp.sweeps.store.folder import Folder
from jaxtp.sweeps.study import Study
from jaxtp.sweeps.term import Predictions, terms_of

_NOTE_ROWS = 2000


class Failure(NamedTuple):
    """A cell that could not be computed."""

    cell: Cell
    reason: str


Outcomes = Generator[Result | Failure, None, None]


def run_task(
    task: Task,
    folder: Folder | None,
    report: Report = silent,
    wait: bool = True,
    limits: Limits | None = None,
) -> Result:
    """Compute a cell and store it, unless another process does so first."""
    limits = limits or Limits()
    if folder is None:
        return compute(task, report, None, limits, picture=False)
    with folder.lock(task.cell.name, wait):
        result = earlier = folder.result(task.cell)
        # An earlier result stays until the one that tops it up replaces it.
        for needed in folder.left_to_do([task]):
            result = compute(needed, report, folder.checkpoint(needed), limits, picture=True)
            if earlier is not None and ran_out(result.figures) and not ran_out(earlier.figures):
                raise JaxtpError(
                    "The budget of work was spent before the top-up was complete, so the earlier "
                    "result is kept. Raise budget, or ask for less."
                )
            # Where locks do not reach across machines, another may have stored as good a one.
            if folder.left_to_do([needed]):
                folder.write_result(result)
    assert result is not None
    return result


def _run_here(tasks: list[Task], folder: Folder | None, report: Report) -> Outcomes:
    queue = collections.deque((task, False) for task in tasks)
    shares, limits, done = shares_of_time(tasks), Limits(), 0.0
    time_left = TimeLeft()

    def overall(cell: Cell, fraction: float, note: str) -> None:
        whole = done + fraction * shares[cell]
        report(whole, time_left.after(f"{cell}: {note}"))

    while queue:
        task, wait = queue.popleft()
        outcome: Result | Failure
        try:
            outcome = run_task(task, folder, functools.partial(overall, task.cell), wait, limits)
        except filelock.Timeout:  # Another process has it. Come back when the rest are done.
            queue.append((task, True))
            continue
        except OSError:  # A full disk would fail every later cell too.
            raise
        except Exception as error:
            outcome = Failure(task.cell, reason_of(error))
        done += shares[task.cell]
        time_left.reach(done)
        yield outcome


def _run_on(
    executor: Submitter, tasks: list[Task], folder: Folder | None, report: Report
) -> Outcomes:
    # The widest go first, so that no worker is left with a long cell at the end.
    tasks = sorted(tasks, key=lambda task: -sum(task.cell.widths))
    shares, done, time_left = shares_of_time(tasks), 0.0, TimeLeft()

    def waiting(left: list[Task]) -> None:
        report(done, time_left.after(f"{len(left)} cells to go"))

    with contextlib.closing(run_on(executor, run_task, tasks, folder, waiting)) as answers:
        for task, answer in answers:
            done += shares[task.cell]
            time_left.reach(done)
            if isinstance(answer, Exception):
                yield Failure(task.cell, reason_of(answer))
                continue
            # A network file system may not show this machine the job's own copy yet.
            if folder is not None and folder.left_to_do([task]):
                folder.write_result(answer)
            yield answer


def _theorem_notes(plan: Plan) -> dict[str, str]:
    problems = {task.cell.setting: task.problem for task in plan.tasks if not task.is_scaled}
    notes = {}
    for name, problem in problems.items():
        is_plain = problem.noise_scale is None and problem.whitening is None
        if (
            is_plain
            and isinstance(problem.model.prior, InverseGamma)
            and 0 < len(problem.x) <= _NOTE_ROWS
        ):
            with contextlib.suppress(JaxtpError):  # The cells will fail too, and say why.
                notes[name] = str(theorem_conditions(problem.model, problem.x, problem.y))
    return notes


def _check_device(task: Task, folder: Folder | None = None) -> None:
    with use_platform(task.platform):
        pass


def _check_machine(task: Task, executor: Submitter | None) -> None:
    """Refuse once, before the folder is claimed, what would fail in every cell."""
    may_use_gpu = task.platform != "cpu" and (task.platform or isinstance(executor, Workers))
    if executor is None:
        _check_device(task)
    elif may_use_gpu and not isinstance(executor, Batching):
        executor.submit(_check_device, task, None).result()  # Only a worker can tell.
    # With the usual draws, a lack of memory is the machine's: cells record it, to be tried again.
    asks_for_more = task.options.num_samples > SINE_SAMPLES
    if asks_for_more and (executor is None or isinstance(executor, Workers)):
        require_room_for_draws(task.problem, task.options)


def run_plan(
    plan: Plan, executor: Submitter | None, folder: Folder | None, progress: bool, expansion: bool
) -> Study:
    """Compute the cells that are missing or fall short, and return all that the folder holds."""
    tasks = plan.tasks
    if tasks:
        _check_machine(tasks[0], executor)
    if folder is not None:
        activations = {each for task in tasks for each in task.problem.model.net.activation}
        if any(activation.name is None for activation in activations):
            raise JaxtpError(
                "A sweep with a folder needs named activations, to know them when it resumes. "
                "Use Activation(fn, name=...)."
            )
        for task in tasks:
            check_named(task.problem.model.prior)
        folder.merged(plan.settings)
    plan = plan._replace(settings=plan.settings | {"notes": _theorem_notes(plan)})
    with contextlib.nullcontext() if folder is None else folder.running(plan.settings):
        return _run_claimed(plan, executor, folder, progress, expansion)


def _run_claimed(
    plan: Plan, executor: Submitter | None, folder: Folder | None, progress: bool, expansion: bool
) -> Study:
    tasks = plan.tasks
    tell = say if progress else lambda message: None
    if folder is not None:
        tasks = folder.left_to_do(tasks)
        if len(tasks) < len(plan.tasks):
            tell(f"Resuming: {len(plan.tasks) - len(tasks)} of {len(plan.tasks)} cells are done.")
        if short := sum(folder.result(task.cell) is not None for task in tasks):
            tell(f"Topping up {short} of {len(plan.tasks)} cells, which fall short.")
        for task in tasks:
            folder.set_aside_if_unusable(task.cell)

    if progress:
        for cell, shortfall in shortfalls(tasks):
            say(f"{cell}: {shortfall}")

    results, failures = [], {}
    with show_progress("Sweep", progress, timed=False) as report:
        if executor is None:
            outcomes = _run_here(tasks, folder, report)
        else:
            outcomes = _run_on(executor, tasks, folder, report)
        with contextlib.closing(outcomes):
            for count, outcome in enumerate(outcomes, 1):
                if isinstance(outcome, Result):
                    results.append(outcome)
                    status = f"{outcome.figures['method']}, {outcome.figures['seconds']:.1f} s"
                else:
                    failures[outcome.cell] = outcome.reason
                    status = f"failed: {outcome.reason}"
                    if folder is not None:
                        folder.write_failure(outcome.cell, outcome.reason)
                tell(f"[{count}/{len(tasks)}] {outcome.cell}: {status}")
    predictions: Predictions = {}
    if expansion:
        finished = [task for task in plan.tasks if task.cell not in failures]
        # The term is for one model at every width.
        terms = list(terms_of([task for task in finished if not task.is_scaled], plan.tables))
        with show_progress("The 1/n term", progress, timed=False) as report:
            for term, found in predict(terms, executor, folder, report):
                if term.table is None:
                    predictions |= found
    if folder is None:
        return Study(plan.settings, results, failures, predictions)
    folder.claim(plan.settings)  # A claim on another machine may have crossed with the first.
    study = write_report(folder)
    study.failures |= failures  # A cell whose top-up failed still has its earlier result.
    return study
