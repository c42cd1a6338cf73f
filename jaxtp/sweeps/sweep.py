"""The distance to the limit over a range of widths."""

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtp._runtime.errors import SamplerWarning
from jaxtp._runtime.precision import Array
from jaxtp.distance.clouds import NUM_TRANSPORT_SAMPLES
from jaxtp.distance.limit import DistanceOptions
from jaxtp.finite.problem import NUM_CHAINS, NUM_SAMPLES
from jaxtp.model.model import Model

if TYPE_CHECKING:
    from jaxtp.sweeps.study import Study


def sweep(
    key: Array,
    model: Model | Mapping[str, Model],
    x: Any,
    y: Any,
    x_test: Any,
    *,
    widths: Iterable[Any],
    seeds: Iterable[int] = (0,),
    executor: Executor | None = None,
    out: str | os.PathLike[str] | None = None,
    shard: tuple[int, int] | None = None,
    method: str = "auto",
    num_samples: int = NUM_SAMPLES,
    num_chains: int = NUM_CHAINS,
    num_warmup: int | None = None,
    marginals_only: bool = False,
    out_size: int | None = None,
    layer: int | None = None,
    budget: float = 1.0,
    rtol: float | None = None,
    num_transport_samples: int = NUM_TRANSPORT_SAMPLES,
    device: str | None = None,
    dtype: Any = None,
    progress: bool = True,
) -> "Study":
    """`distance_to_limit` for each setting, width and seed, with the rates that they show.

    `model` may be a dict of named settings; a lone one is named `default`. Each entry of `widths`
    is one width, or one per hidden layer. A cell that fails does not stop the others: it is
    listed in `failures`, with a warning.

    `out` is a folder for the results. Running again with it resumes, and returns all the cells
    that it holds. `executor` is any `concurrent.futures.Executor`; processes must be started by
    `spawn`. `shard=(i, n)` computes every n-th cell, from the i-th. `device` is `cpu`, `gpu` or
    `tpu`. The other arguments are those of `distance_to_limit`.

    Example:
        ```python
        study = jaxtp.sweep(key, model, x, y, x_test, widths=[16, 64, 256])
        study.rates["default"]["marginal"].slope, study.width_for(0.001)
        ```
    """
    # These bring in pandas, which loads on first use.
    from jaxtp.sweeps.folder import Folder
    from jaxtp.sweeps.plan import make_plan
    from jaxtp.sweeps.runner import run_plan

    options = DistanceOptions(
        method, num_samples, num_chains, num_warmup, budget, rtol, num_transport_samples
    )
    plan = make_plan(
        key,
        model,
        (x, y, x_test),
        widths,
        seeds,
        options,
        shard=shard,
        device=device,
        dtype=dtype,
        marginals_only=marginals_only,
        out_size=out_size,
        layer=layer,
    )
    study = run_plan(
        plan, executor, None if out is None else Folder(Path(out).absolute()), progress
    )
    trouble = [f"{cell} failed: {reason}" for cell, reason in study.failures.items()]
    trouble += [
        f"{cell} is not resolved: {' '.join(figures['reasons'])}"
        for cell, figures, _ in study.results
        if figures["reasons"]
    ]
    if trouble:
        warnings.warn("\n".join(trouble), SamplerWarning, stacklevel=2)
    return study
