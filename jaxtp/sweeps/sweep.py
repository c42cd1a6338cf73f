"""The distance to the limit over a range of widths."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import Width
from jaxtp._core.errors import SamplerWarning
from jaxtp._core.options.option import takes
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.types import Key
from jaxtp.finite.observables import Observable
from jaxtp.sweeps.plan.scaling import ModelLike

if TYPE_CHECKING:
    from jaxtp.sweeps.study import Study


@takes(DistanceOptions)
def sweep(
    key: Key,
    model: ModelLike | Mapping[str, ModelLike],
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    *,
    widths: Iterable[Width],
    seeds: Iterable[int] = (0,),
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    shard: tuple[int, int] | None = None,
    held_out: tuple[ArrayLike, ArrayLike] | None = None,
    noise_scale: ArrayLike | None = None,
    log_evidence: bool = False,
    observables: Sequence[Observable] = (),
    expansion: bool = True,
    device: str | None = None,
    dtype: DTypeLike | None = None,
    progress: bool = True,
    **options: object,
) -> "Study":
    """`distance_to_limit` for each setting, width and seed, with the rates that they show.

    A cell that fails does not stop the others: it is listed in `failures`, with a warning.

    Args:
        key: The random key.
        model: A model, which is the setting `default`, or a dict of named settings. In place of a
            model, a function from an entry of `widths` to one gives each width its own, with its
            own limit.
        x: Training inputs. `x=None, y=None` means the prior.
        y: Training targets.
        x_test: Where to compare the two laws of f.
        widths: Each entry is one width, or one per hidden layer.
        seeds: Each is an independent repeat of every cell.
        executor: Any `concurrent.futures.Executor`. Processes must be started by `spawn`.
        out: A folder for the results. Running again with it resumes, and returns all the cells
            that it holds. Raising `num_samples`, `budget` or the precision tops it up.
        shard: `(i, n)` computes every n-th cell, from the i-th.
        held_out: Rows `(x, y)` that it does not train on. They give the columns `nll`, `rmse` and
            `coverage`, beside the limit's. Labels have `nll`, `error_rate` and `calibration_error`.
        noise_scale: Multiplies each training row's noise variance.
        log_evidence: Also estimate each cell's log evidence. That may double the time.
        observables: Quantities of your own, whose posterior means become columns of the table.
        expansion: Also compute the 1/n term of each setting, as `Study.predicted`.
        device: `cpu`, `gpu` or `tpu`.
        dtype: `float64`, or `float32`, which is the default on a TPU.
        progress: Whether to show progress.
        **options: Those of `DistanceOptions`.

    Example:
        ```python
        study = jaxtp.sweep(key, model, x, y, x_test, widths=[16, 64, 256])
        study.rates["default"]["marginal"].slope, study.width_for(0.001)
        ```
    """
    # These bring in pandas, which loads on first use.
    from jaxtp.sweeps.plan.plan import make_plan
    from jaxtp.sweeps.plan.rows import Split
    from jaxtp.sweeps.runner import run_plan
    from jaxtp.sweeps.store.folder import Folder
    from jaxtp.sweeps.store.identity import SCALED

    folder = None if out is None else Folder(Path(out).absolute())
    plan = make_plan(
        key,
        model,
        Split(x, y, x_test, held_out, noise_scale=noise_scale),
        widths,
        seeds,
        DistanceOptions.of(options),
        stored=None if folder is None else folder.settings_so_far().get(SCALED),
        log_evidence=log_evidence,
        observables=observables,
        shard=shard,
        device=device,
        dtype=dtype,
    )
    study = run_plan(plan, executor, folder, progress, expansion)
    trouble = [f"{cell} failed: {reason}" for cell, reason in study.failures.items()]
    trouble += [
        f"{cell} is not resolved: {' '.join(figures['reasons'])}"
        for cell, figures, _ in study.results
        if figures["reasons"]
    ]
    trouble += [
        f"The log evidence at {cell} is not resolved: {' '.join(reasons)}"
        for cell, figures, _ in study.results
        if (reasons := figures["unresolved"].get("log_evidence"))
    ]
    if trouble:
        warnings.warn("\n".join(trouble), SamplerWarning, stacklevel=2)
    return study
