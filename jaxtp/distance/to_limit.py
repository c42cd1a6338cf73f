"""The distance from a finite network's posterior to its infinite-width limit."""

from collections.abc import Sequence

from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import Width, as_key, is_listed
from jaxtp._core.errors import JaxtpError
from jaxtp._core.memory import require_memory
from jaxtp._core.options.option import takes
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.progress import Report, show_progress, silent
from jaxtp._core.types import Key
from jaxtp.distance import closed_form
from jaxtp.distance.gap import DISTANCES, Gap
from jaxtp.distance.joint.bounds import LIGHTER_TAIL
from jaxtp.distance.measurement import Measurement
from jaxtp.distance.observables import Roots, Tangents
from jaxtp.distance.paired import measure as paired
from jaxtp.distance.paired.observables import Pairs, PairTangents
from jaxtp.distance.reference import count_axes
from jaxtp.finite.cost.choice import first_method
from jaxtp.finite.cost.job import Job
from jaxtp.finite.cost.shortfall import warn_of_budget
from jaxtp.finite.observables import Observable
from jaxtp.finite.own_shapes import check_describable
from jaxtp.finite.problem import Problem, build_problem
from jaxtp.finite.run.checkpoint import Checkpoint
from jaxtp.limit.process import Process, condition
from jaxtp.model.model import Model


def check_has_mean(problem: Problem) -> None:
    """Refuse laws so heavy-tailed that W₁ is not defined."""
    check_describable(problem)
    if problem.whitening is not None:  # Its gap says that the distance is absent.
        return
    with driver_precision():
        df = problem.tail_order
    if df <= 1:
        raise JaxtpError(
            f"With {df:g} degrees of freedom there is no mean, and so no W₁. {LIGHTER_TAIL}"
        )


def check_finite_width(problem: Problem) -> None:
    """Refuse the distance from the limit to itself."""
    if not len(problem.widths):
        raise JaxtpError("The width must be finite: at infinite width the distance is zero.")


def as_observables(values: Sequence[Observable]) -> tuple[Observable, ...]:
    """A caller's observables, each with a name that no other figure has."""
    if not is_listed(values) or not all(isinstance(each, Observable) for each in values):
        raise JaxtpError(f"observables must be a list of Observable instances, got {values!r}.")
    taken = {*DISTANCES, Roots.name, Tangents.name, Pairs.name, PairTangents.name}
    for each in values:
        if each.name in taken:
            raise JaxtpError(f"Another figure is named {each.name!r}. Rename the observable.")
        taken.add(each.name)
    return tuple(values)


def limit_of(problem: Problem) -> Process | None:
    """The limit that a problem's distances are measured to, if it has a closed form."""
    check_has_mean(problem)
    if problem.is_paired:
        return None
    return condition(problem.model, problem.x, problem.y, noise_scale=problem.noise_scale)


def measuring_bytes(problem: Problem, options: DistanceOptions) -> float:
    """The memory that the distances need, at any width."""
    count = options.num_samples
    if problem.is_paired:
        return count * paired.bytes_a_draw(problem)
    return count * closed_form.bytes_a_draw(problem, count_axes(problem, count))


def require_room_for_draws(problem: Problem, options: DistanceOptions) -> None:
    """Refuse more draws than the distances can be taken on."""
    require_memory(
        measuring_bytes(problem, options),
        f"Distances from {options.num_samples:,} draws at {len(problem.x_test):,} points",
        "Use fewer test points or draws.",
        host=True,
    )


def measure(
    key: Key,
    problem: Problem,
    limit: Process | None,
    options: DistanceOptions,
    observables: Sequence[Observable] = (),
    report: Report = silent,
    checkpoint: Checkpoint | None = None,
) -> Measurement:
    """Draw what is needed for the gap between a checked problem and its `limit_of`."""
    require_room_for_draws(problem, options)
    if limit is None:
        return paired.measure_paired(key, problem, options, observables, report, checkpoint)
    return closed_form.measure_to_closed_form(
        key, problem, limit, options, observables, report, checkpoint
    )


@takes(DistanceOptions)
def distance_to_limit(
    key: Key,
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    *,
    width: Width,
    noise_scale: ArrayLike | None = None,
    observables: Sequence[Observable] = (),
    dtype: DTypeLike | None = None,
    progress: bool = True,
    **options: object,
) -> Gap:
    """The Wasserstein distances from the posterior at a finite width to the limit, at `x_test`.

    With `rtol` it gives up, with a warning and `resolved` false, when `budget` is spent, at
    256 × `num_samples` draws, or at 2 GB of draws.

    Args:
        key: The random key.
        model: The network and its prior.
        x: Training inputs. `x=None, y=None` means the prior.
        y: Training targets.
        x_test: Where to compare the two laws of f.
        width: One width, or one per hidden layer.
        noise_scale: Multiplies each training row's noise variance.
        observables: Quantities of your own, whose posterior means become `Gap.observed`.
        dtype: `float64`, or `float32`, which is the default on a TPU.
        progress: Whether to show progress.
        **options: Those of `DistanceOptions`.

    Example:
        ```python
        gap = jaxtp.distance_to_limit(key, model, x, y, x_test, width=128)
        gap.marginal.value, gap.marginal.se, gap.resolved
        ```
    """
    checked = DistanceOptions.of(options)
    observables = as_observables(observables)
    first_method(checked)  # Refuse an unknown method before anything compiles.
    with driver_precision(dtype) as dtype, show_progress("Measuring", progress) as report:
        key = as_key(key)
        problem = build_problem(model, x, y, x_test, width, dtype, checked, noise_scale=noise_scale)
        check_finite_width(problem)
        warn_of_budget(Job.of(problem, checked, for_distance=True))
        report(0, "the limit")
        gap = measure(key, problem, limit_of(problem), checked, observables, report).gap()
    gap.diagnostics.warn()
    return gap
