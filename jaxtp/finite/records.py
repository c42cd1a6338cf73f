"""What is kept of one draw of the hidden layers: the law of f given them, and a draw from it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxtp._core.devices import map_batch
from jaxtp._core.errors import JaxtpError, NumericalError
from jaxtp._core.precision import dot, or_float64
from jaxtp._core.trees import count_rows
from jaxtp._core.types import Array, Inputs, Key, PerDraw, Scalar
from jaxtp._numerics.random import normals, split
from jaxtp._numerics.roots import cholesky
from jaxtp.finite.diagnostics import watched_points
from jaxtp.finite.observables import (
    Common,
    ControlVariate,
    Held,
    HiddenDraw,
    Kept,
    KeptLayers,
    LayerDraw,
    Observable,
)
from jaxtp.finite.problem import Problem
from jaxtp.model.conditioning.observations import Conditional, Factorised, Shared
from jaxtp.model.unknowns.unknowns import Values
from jaxtp.nn.finite_network import StackedWeights
from jaxtp.nn.layers.base import Parameters
from jaxtp.nn.moments import Gram, jitter
from jaxtp.nn.stack import PerLayer, Stack

CHUNK_POINTS = 1024
_MOST_WATCHED = 128


class Steps(NamedTuple):
    """Of the iterations that made a chain's records: the target's evaluations, and divergences."""

    evaluations: Int[np.ndarray, " draws"]
    diverged: Bool[np.ndarray, " draws"]


class Record(NamedTuple):
    """One draw, or several on a first axis.

    Attributes:
        log_evidence: ln p(y | hidden layers).
        loc: The location of f given the hidden layers.
        scale: Its scale.
        noise_scale: The scale of an observation's noise, given the same.
        sigma2: A draw of σ².
        observed: What each observable kept, by its name.
        f: A draw of f; `None` with `marginals_only`.
        weights: The network's weights, if they are kept.
        own_shape: The shape of its standard law, as in `Shapes`, unless all draws share one law.
        unknowns: The values of the fields that have priors.
        steps: For a chain's draws, once they are on the host.
    """

    log_evidence: Float[Array, "*draws"]
    loc: Float[Array, "*draws points outputs"]
    scale: Float[Array, "*draws points"]
    noise_scale: Float[Array, "*draws"]
    sigma2: Float[Array, "*draws"]
    observed: dict[str, Kept]
    f: Float[Array, "*draws points outputs"] | None = None
    weights: StackedWeights | None = None
    steps: Steps | None = None
    own_shape: Float[Array, "*draws"] | None = None
    unknowns: Values | None = None


class Batch(NamedTuple):
    """Records on the host, with their weights. Copies of one hidden draw have the same `source`."""

    records: Record
    log_weight: PerDraw
    source: Int[np.ndarray, " draws"]


class ReadoutDraw(NamedTuple):
    """The whitened readout, and ln σ²."""

    weights: Parameters
    log_sigma2: Scalar


def log_unknowns(problem: Problem, records: Record) -> Float[np.ndarray, "draws unknowns"]:
    """The logarithms of the records' values that have priors."""
    if problem.whitening is None or records.unknowns is None:
        return np.zeros((len(records.sigma2), 0))
    return np.log(problem.whitening.unknowns.by_score(records.unknowns))


def watched_unknowns(problem: Problem, records: Record) -> Float[np.ndarray, "draws watched"]:
    """Those of them that diagnostics cover: all, but for a spread of very many features' scales."""
    logs = log_unknowns(problem, records)
    if logs.shape[1] <= _MOST_WATCHED:
        return logs
    assert problem.whitening is not None
    is_scale = np.char.startswith(problem.whitening.unknowns.labels, "input_scale")
    is_scale[watched_points(len(is_scale))] = False
    return logs[:, ~is_scale]


def not_finite(problem: Problem) -> NumericalError:
    """The error for a draw that holds NaN or infinity."""
    other = problem.model.prior.failure()
    return NumericalError(
        f"A draw is not finite in {problem.x.dtype}: its kernel is singular or overflows, or σ² "
        "does. Standardise x and y, or raise `noise_ratio` or the prior's shape `a`"
        f"{or_float64(problem.x.dtype)}." + (f" Otherwise: {other}" if other else "")
    )


def _observe(observable: Observable, key: Key, draw: HiddenDraw) -> Kept:
    value = observable.observe(key, draw)
    if not observable.is_figure:
        return value
    if not isinstance(value, Array | np.generic | int | float):
        raise JaxtpError(
            f"The observable {observable.name!r} must return one array, got {type(value).__name__}."
        )
    points = len(draw.x_test)
    if observable.per_point and jnp.shape(value)[:1] != (points,):
        raise JaxtpError(
            f"The observable {observable.name!r} is per_point, so its first axis must be the "
            f"{points} test points, but its shape is {jnp.shape(value)}."
        )
    return jnp.asarray(value)


def record_draw(
    key: Key,
    problem: Problem,
    factorised: Factorised,
    shared: Shared,
    kernel: Gram,
    layers: PerLayer[LayerDraw | None],
    stack: Stack,
    change: Gram | None = None,
    design: Inputs | None = None,
) -> tuple[Record, Conditional]:
    """The record of a draw of the hidden layers, and the posterior that it is from.

    The last arguments are as in `HiddenDraw`.
    """
    sigma2_key, noise_key, *observer_keys, choice_key = split(key, 3 + len(problem.observables))
    given = factorised.conditional(choice_key, shared)
    sigma2 = jnp.exp(given.sigma2.sample_log(sigma2_key))
    f = None
    if given.spread is not None:
        train = len(problem.x)
        root = cholesky(given.spread, jitter(kernel.diagonal, train)[train:])
        noise = dot(root, normals(noise_key, given.loc.shape, given.loc.dtype))
        f = given.loc + jnp.sqrt(sigma2) * noise
    draw = HiddenDraw(
        problem.x_test,
        problem.inputs,
        problem.points,
        problem.observations(),
        kernel,
        given,
        sigma2,
        layers,
        stack,
        problem.chosen,
        change,
        design,
    )
    observed = {
        observable.name: _observe(observable, own_key, draw)
        for observable, own_key in zip(problem.observables, observer_keys, strict=True)
    }
    noise_scale = jnp.sqrt(given.sigma2.scale * problem.model.prior.noise_ratio)
    record = Record(given.log_evidence, given.loc, given.scale, noise_scale, sigma2, observed, f)
    if (chosen := problem.chosen) is not None:
        log_weight = record.log_evidence + chosen.log_weight
        record = record._replace(log_evidence=log_weight, unknowns=chosen.values)
    return record._replace(own_shape=given.sigma2.own_shape), given


def _control(shared: tuple[ControlVariate, Problem, Stack], held: Held) -> Kept:
    control, problem, stack = shared
    if held.chosen is not None and held.stack is not None:
        problem, stack = problem.with_values(held.chosen), held.stack
    common = Common(problem.inputs, problem.points, problem.observations(), stack)
    return control.of_layers(common, held)


def _controlled(compute: Callable[[Problem], Record], problem: Problem, stack: Stack) -> Record:
    """`compute(problem)` on the host. Its own program knows of no control but for the layers."""
    observables = problem.observables
    record = compute(
        problem.observing(
            [KeptLayers() if isinstance(each, KeptLayers) else each for each in observables]
        )
    )
    held = cast(Held, record.observed.pop(KeptLayers.name, ()))
    bare = dataclasses.replace(problem, observables=(), kept_widths=None)
    for each in observables:
        if isinstance(each, ControlVariate):
            at_once = None if problem.is_paired else count_rows(held)
            shared = each, bare, stack
            record.observed[each.name] = map_batch(_control, shared, held, at_once)
    return jax.device_get(record)


def record_in_chunks(
    compute: Callable[[Problem], Record], problem: Problem, stack: Stack
) -> Record:
    """`compute(problem)` with its controls, taking marginals a chunk of test points at a time."""
    count = len(problem.x_test)
    if problem.joint or count <= CHUNK_POINTS:
        return _controlled(compute, problem, stack)
    # The last chunk is filled up with the first points again, so that all have one shape.
    chunks = np.arange(count + -count % CHUNK_POINTS).reshape(-1, CHUNK_POINTS) % count

    def at(rows: np.ndarray) -> Problem:
        some = dataclasses.replace(problem, x_test=problem.x_test[rows])
        return some.observing([each.at_points(rows) for each in problem.observables])

    parts = [_controlled(compute, at(rows), stack) for rows in chunks]
    names = parts[0].observed.keys()
    return parts[0]._replace(
        loc=np.concatenate([part.loc for part in parts], axis=1)[:, :count],
        scale=np.concatenate([part.scale for part in parts], axis=1)[:, :count],
        observed={
            each.name: each.joined([part.observed[each.name] for part in parts], count)
            for each in problem.observables
            if each.name in names
        },
    )


def count_recorded_points(problem: Problem) -> int:
    """The most points that one call of `record_in_chunks`'s function sees."""
    tests = len(problem.x_test) if problem.joint else min(len(problem.x_test), CHUNK_POINTS)
    return len(problem.x) + tests
