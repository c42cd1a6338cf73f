"""The 1/n term of a finite network's posterior, from the limit alone."""

import bisect
import dataclasses
import warnings

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import as_key
from jaxtp._core.errors import JaxtpError, SamplerWarning, TooLargeError, check_limit
from jaxtp._core.memory import available_memory, require_memory
from jaxtp._core.options.expansion import (
    KERNEL_ROWS,
    MOST_DEPTH,
    MOST_TEST_POINTS,
    ExpansionOptions,
)
from jaxtp._core.options.option import takes
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import cast, driver_precision, in_float64, to_host
from jaxtp._core.progress import Report, show_progress
from jaxtp._core.types import Key
from jaxtp._distributions.uncertain import priors_of
from jaxtp._numerics.random import random_source
from jaxtp.distance.paired.measure import no_mean
from jaxtp.distance.reference import count_axes
from jaxtp.distance.to_limit import limit_of
from jaxtp.expansion.closed_form import ClosedGauge
from jaxtp.expansion.cost import GROUPS, KEPT_PROBES, Tiled, Way, way_of
from jaxtp.expansion.driver import draw_to_precision
from jaxtp.expansion.moving import MovingGauge
from jaxtp.expansion.paired import PairedGauge
from jaxtp.expansion.results import Expansion
from jaxtp.finite.problem import Problem, build_problem
from jaxtp.model.model import Model, check_model
from jaxtp.nn.architecture import listed
from jaxtp.nn.network import is_tied

_SHARE_OF_MEMORY = 0.6


def check_expandable(model: Model) -> None:
    """Refuse a model whose 1/n term cannot be computed."""
    layers = [each.layer for each in listed(model.net.layers)]
    if is_tied(model.net) and priors_of(model):
        what = "Residual or LayerNorm together with priors on the variances"
    elif any(each.normalises for each in layers) and not all(each.is_continuous for each in layers):
        what = "LayerNorm together with an activation that jumps"
    else:
        return
    raise JaxtpError(
        f"The 1/n term is not known for {what}. Sample the network instead, with "
        "distance_to_limit or a sweep."
    )


def _keeps_kernels(problem: Problem, asked: bool | None) -> bool:
    if problem.is_paired or is_tied(problem.model.net):
        # A stand-in's tilt would give the wrong kernels, and a twin follows the readout's alone.
        return False
    return len(problem.x) <= KERNEL_ROWS if asked is None else asked


def _check_size(problem: Problem, way: Way) -> None:
    if len(problem.x_test) > MOST_TEST_POINTS:
        raise TooLargeError(
            f"The 1/n term takes at most {MOST_TEST_POINTS:,} test points, and there are "
            f"{len(problem.x_test):,}. Use some of them, or a part at a time."
        )
    depth = problem.model.net.depth
    check_limit(depth, MOST_DEPTH, "The depth for the 1/n term", "Sample the network instead.")
    require_memory(
        way.peak_bytes,
        f"The 1/n term of {depth} hidden layers on {len(problem.x):,} rows",
        ("Use fewer rows" if problem.x.ndim == 2 else "Use fewer rows or positions")
        + (", or keep_kernels=False." if way.keep_kernels else "."),
    )


def expansion_bytes(problem: Problem) -> float:
    """The memory of an expansion without its kernels, with the probes that it keeps."""
    depth = problem.model.net.depth
    probes = depth * GROUPS * KEPT_PROBES
    of_probes = 16 * probes * count_axes(problem, probes) ** 2
    return way_of(problem).peak_bytes + of_probes


def most_rows(model: Model, x_test: np.ndarray, rows: int) -> int:
    """How many of these training `rows` fit well in memory, without `keep_kernels`."""
    problem = problem_of(model, None, None, x_test, x_test.dtype, ExpansionOptions())

    def needed(train: int) -> float:
        return way_of(problem, train=train).peak_bytes

    return bisect.bisect(range(1, rows + 1), _SHARE_OF_MEMORY * available_memory(), key=needed)


def problem_of(
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    dtype: np.dtype,
    options: ExpansionOptions,
    noise_scale: ArrayLike | None = None,
) -> Problem:
    """Check the arguments of `expand`."""
    check_model(model)
    check_expandable(model)
    sampler = SamplerOptions(out_size=options.out_size)
    return build_problem(model, x, y, x_test, 2, dtype, sampler, noise_scale=noise_scale)


def expansion_of(
    key: Key, problem: Problem, options: ExpansionOptions, report: Report
) -> Expansion:
    """The 1/n term of a checked problem, whose widths are ignored."""
    check_expandable(problem.model)
    problem = dataclasses.replace(problem, joint=True)
    way = way_of(problem, _keeps_kernels(problem, options.keep_kernels))
    _check_size(problem, way)
    random = random_source(key)
    if (limit := limit_of(problem)) is not None:
        seed = int(random.spawn(1)[0].integers(2**63))
        gauge = ClosedGauge(seed, problem, limit, isinstance(way, Tiled), report)
        return Expansion(draw_to_precision(random, problem, gauge, way, options, report))
    if (reason := no_mean(problem)) is not None:
        raise JaxtpError(reason)
    # Its differences need float64.
    with in_float64():
        problem = to_host(cast(problem, np.dtype(np.float64)))
        paired = (PairedGauge if problem.whitening is None else MovingGauge)(
            random, problem, report
        )
        return Expansion(draw_to_precision(random, problem, paired, way, options, report))


@takes(ExpansionOptions)
def expand(
    key: Key,
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    *,
    noise_scale: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    progress: bool = True,
    **options: object,
) -> Expansion:
    """How a wide network's posterior differs from the limit, without sampling that posterior.

    The difference is c/n plus smaller terms. This finds c by drawing single neurons of the limit.
    If `budget` is spent before `rtol` is met, it warns and `resolved` is false.

    Args:
        key: The random key.
        model: The network and its prior.
        x: Training inputs. `x=None, y=None` means the prior.
        y: Training targets.
        x_test: Where to compare the two laws of f: at most 1,024 points.
        noise_scale: Multiplies each training row's noise variance.
        dtype: `float64`, or `float32`, which is the default on a TPU.
        progress: Whether to show progress.
        **options: Those of `ExpansionOptions`.

    Example:
        ```python
        expansion = jaxtp.expand(key, model, x, y, x_test)
        expansion.marginal, expansion.at([128, 512]).mean_shift, expansion.width_for(0.001)
        ```
    """
    key = as_key(key)
    checked = ExpansionOptions.of(options)
    with driver_precision(dtype) as dtype, show_progress("Expanding", progress) as report:
        problem = problem_of(model, x, y, x_test, dtype, checked, noise_scale)
        expansion = expansion_of(key, problem, checked, report)
    for reason in expansion.reasons:
        warnings.warn(reason, SamplerWarning, stacklevel=2)
    return expansion
