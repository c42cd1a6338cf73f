"""The 1/n term of a model whose fields have priors, so that the limit's kernel moves.

Each probe takes one draw of the limit's shared latents. A few neurons of one layer give a change δ
in its moments, with a single neuron's covariance. Half the second difference along δ, of the
particles' weights times any figure of them, is on average that layer's term.
"""

import dataclasses
import math
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from jaxtp._core.devices import count_lanes, map_batch
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.precision import dot, to_host
from jaxtp._core.progress import Report
from jaxtp._core.trees import count_rows, join_rows, take_rows
from jaxtp._core.types import Count, Key, Square
from jaxtp._numerics.random import KeyWords, key_of, normals
from jaxtp._numerics.roots import cholesky
from jaxtp.distance.paired.limit import in_the_limit
from jaxtp.distance.paired.measure import count_particles
from jaxtp.distance.paired.tallies import Cloud
from jaxtp.expansion.cost import GROUPS, way_of
from jaxtp.expansion.paired import STEP, PairedTerms, ProbingGauge, as_closed_form
from jaxtp.expansion.preparation import prepare
from jaxtp.expansion.terms import LayerShares
from jaxtp.finite.limit_target import limit_kernel_work
from jaxtp.finite.observables import HiddenDraw, Kept, Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.run.driver import start_run
from jaxtp.model.conditioning.observations import Shared, Weighted
from jaxtp.model.unknowns.whitening import Chosen
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.moments import Gram, gram_of, jitter
from jaxtp.nn.network import limit_stack
from jaxtp.nn.stack import Place
from jaxtp.nn.twin import limit_after, moments_like

_NEURONS = 32
_LEAST_PROBES = 32  # Of a group in a round.


class _Drawn(NamedTuple):
    """A draw of the limit."""

    chosen: Chosen
    shared: Shared


class _KeptLatents(Observable):
    name = "shared latents"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> Kept:
        assert draw.given.particles is not None and draw.chosen is not None
        return cast(Kept, _Drawn(draw.chosen, draw.given.particles.shared))


class _Probing(eqx.Module):
    problem: Problem
    layer: Count


class _Probe(NamedTuple):
    key: KeyWords
    drawn: _Drawn


def _fluctuation(key: Key, layer: Layer, before: Gram, after: Gram) -> Gram:
    """A change in an activation's moments, with mean zero and one neuron's covariance."""
    layout, (points, _) = before.layout, before.matrix.shape[-2:]
    (sigma,) = layout.to_matrices(before.matrix)
    root = cholesky(sigma, jitter(jnp.diag(sigma), len(sigma)))
    neurons = dot(root, normals(key, (len(sigma), _NEURONS), sigma.dtype, row=2))
    features = layer.apply((), jnp.moveaxis(neurons.reshape(*layout.positions, points, -1), -2, 0))
    drawn = moments_like(before, features)
    return jax.tree.map(lambda own, mean: math.sqrt(_NEURONS) * (own - mean), drawn, after)


def _moved_kernels(key: Key, problem: Problem, moved: Count) -> Gram:
    """The limit's, and those with one layer's moments moved each way, on a first axis."""
    stack = limit_stack(problem.model.net, problem.model.net.depth)
    steps = jnp.array([0, STEP, -STEP])

    def step(layer: Layer, before: Gram, place: Place) -> Gram:
        after = jax.vmap(lambda each: limit_after(layer, each))(before)
        if not layer.averages:
            return after
        change = jax.lax.cond(
            place.number == moved,
            lambda: _fluctuation(key, layer, take_rows(before, 0), take_rows(after, 0)),
            lambda: jax.tree.map(jnp.zeros_like, take_rows(after, 0)),
        )
        return jax.tree.map(lambda own, by: own + jnp.tensordot(steps, by, 0), after, change)

    inputs = gram_of(problem.inputs, problem.points.total, crossed=True)
    first = jax.tree.map(lambda leaf: jnp.stack([leaf] * len(steps)), inputs)
    return stack.readout.covariance(stack.carry(step, first))


def _probed(probing: _Probing, probe: _Probe) -> Weighted:
    """The particles under those three kernels. The first one's weights sum to one."""
    key, problem = key_of(probe.key), probing.problem.with_values(probe.drawn.chosen)
    shape = (problem.particles // 2, len(problem.x_test), problem.outputs)
    half = normals(key, shape, problem.x.dtype, row=1)

    def particles(kernel: Gram) -> Weighted:
        factorised = problem.observations().on_kernel(kernel, problem.joint).settled()
        return factorised.at_test_points(probe.drawn.shared, jnp.concatenate([half, -half]))

    log_weights, f = jax.lax.map(particles, _moved_kernels(key, problem, probing.layer))
    return Weighted(log_weights - logsumexp(log_weights[0]), f)


class MovingGauge(ProbingGauge):
    """The neurons that the driver draws, at typical values, serve `min_width` alone."""

    def __init__(self, random: np.random.Generator, problem: Problem, report: Report) -> None:
        super().__init__(random, dataclasses.replace(problem, particles=count_particles(problem)))
        whitener = np.zeros((1, len(problem.x_test)))
        self.prepared = prepare(problem, as_closed_form(problem), whitener, report)
        way = way_of(problem)
        total, values = (
            problem.points.total,
            self._problem.particles * problem.points.total * problem.outputs,
        )
        each = limit_kernel_work(problem) + total**2 * (0.3 * total + 60) + 300 * values
        self._probe_work = 4 * each + way.root_work
        self._at_once = count_lanes() * 2 ** int(np.clip(math.log2(2e7 / self._probe_work), 0, 4))
        self._block_work = way.work
        self.work_factor = 1 + max(8 * self._probe_work / self._block_work, 8)
        self._count = 0
        self._pool: _Drawn | None = None

    def _draw_limit(self, count: int) -> _Drawn:
        """That many, with chains end to end."""
        problem = self._problem
        limit = dataclasses.replace(problem, widths=problem.widths[:0], x_test=problem.x_test[:1])
        run = start_run(
            self._new_key(), limit, DistanceOptions(num_samples=count), [_KeptLatents()]
        )
        run.draw()
        self._note(in_the_limit(run.summary().diagnostics.problems))
        return cast(_Drawn, run.column(lambda record: record.observed[_KeptLatents.name]))

    def _probe(self, layer: int, rows: np.ndarray) -> Weighted:
        """At least one probe of each of these draws of the pool."""
        assert self._pool is not None
        probing = _Probing(self._problem, np.array(layer, np.int32))
        batches = np.resize(rows, (math.ceil(len(rows) / self._at_once), self._at_once))
        keys = self._random.integers(2**32, size=(*batches.shape, 2), dtype=np.uint32)
        probes = map(_Probe, keys, (take_rows(self._pool, each) for each in batches))
        return to_host(join_rows([map_batch(_probed, probing, each) for each in probes]))

    def prepare_round(self, layer: int, blocks: int) -> None:
        affordable = (self.work_factor - 1) * blocks * self._block_work / self._probe_work
        self._count = max(math.ceil(affordable), _LEAST_PROBES)
        self._pool = self._draw_limit(GROUPS * min(self._count, 8 * _LEAST_PROBES))
        if self._ruler is None:
            log_weights, f = self._probe(layer, np.arange(0, count_rows(self._pool), 2))
            self._rule(Cloud(np.exp(log_weights[:, 0]), np.asarray(f[:, 0])), self._problem.joint)

    def take(self, layer: int, group: int, mean: Square) -> None:
        own = np.array_split(np.arange(count_rows(self._pool)), GROUPS)[group]
        log_weights, f = map(np.asarray, self._probe(layer, np.resize(own, self._count)))
        weights = np.exp(log_weights)
        moved = Cloud(
            weights[:, 1:].reshape(len(f), -1) / 2, f[:, 1:].reshape(len(f), -1, *f.shape[3:])
        )
        self._add(layer, group, Cloud(weights[:, 0], f[:, 0]), moved)

    def terms(self, drawn: LayerShares) -> PairedTerms:
        # The probes have the whole shift in the evidence, so the neurons must add none.
        terms = super().terms(drawn)
        changes = [
            change._replace(weight=change.weight - share.effects.log_evidence)
            for change, share in zip(terms.changes, drawn.shares, strict=True)
        ]
        return dataclasses.replace(terms, changes=changes)
