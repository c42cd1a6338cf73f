"""The 1/n term of a limit that has no closed form.

The neurons are drawn as for the likelihood's stand-in, whose evidence tilts the kernel to a mean
change M with a fluctuation Δ. What the likelihood adds to that is taken on draws of the limit's
shared latents: each is made again under the kernels K + ε² M ± ε Δ, and weighted as in a pair.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.devices import count_lanes, map_batch
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.precision import to_host
from jaxtp._core.progress import Report
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.trees import join_rows, take_rows
from jaxtp._core.types import Array, Key, Shape, Square
from jaxtp._numerics.random import KeyWords, key_of, normals
from jaxtp.distance.gap import Finding
from jaxtp.distance.joint.bracket import on_a_line
from jaxtp.distance.marginal.distance import MarginalDistance
from jaxtp.distance.paired.change import Change
from jaxtp.distance.paired.limit import in_the_limit
from jaxtp.distance.paired.tallies import (
    Cloud,
    Ruler,
    Tallies,
    means_of,
    pseudo_values,
    stacked,
    sums_of,
)
from jaxtp.expansion.accuracy import biases
from jaxtp.expansion.cost import GROUPS, way_of
from jaxtp.expansion.joint import coefficient
from jaxtp.expansion.layer_sums import Share, summed_effects, weighted_sum
from jaxtp.expansion.preparation import prepare
from jaxtp.expansion.sources import Request, draw_probe
from jaxtp.expansion.terms import Gauge, LayerShares, Summed, Terms, Weights
from jaxtp.finite.limit_target import LimitTarget
from jaxtp.finite.observables import HiddenDraw, Kept, Observable
from jaxtp.finite.problem import Problem
from jaxtp.finite.run.driver import start_run
from jaxtp.limit.kernels.kernel import kernel_diag
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.model.conditioning.observations import Shared, Weighted
from jaxtp.model.conditioning.stand_in import seen_targets
from jaxtp.model.conditioning.whitened import OnKernel
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.nn.moments import Gram

STEP = 1 / 256  # ε. The next term is smaller than this one by about min_width × ε².
_PARTICLES = 32  # Of each probe.
_MOST_JOINT_POINTS = 64
_POOL_RANGE = 128, 512  # The limit's draws for each group, in a round.
_NUGGET = (
    1e-6  # The kernel's derivatives are differences, whose errors must not make it indefinite.
)
_MOST_NUGGET = 1e-4  # Of the stand-in's noise.
_ROUNDING = 1e-4
_NO_UPPER = Reason(Cause.NOT_APPLICABLE, "Its 1/n term needs a limit in closed form.")


@dataclasses.dataclass(frozen=True)
class PairedTerms(Terms):
    """`drawn` has the stand-in's shares, and `changes` the tallies' change from each layer."""

    drawn: LayerShares
    likelihood: Likelihood
    ruler: Ruler
    limit: Tallies
    changes: list[Tallies]
    has_variance: bool
    shape: Shape
    biases: Reasons
    steepness: float

    def _change(self, weights: Weights) -> Change:
        groups = weighted_sum(self.changes, weights)
        return Change(self.likelihood, self.ruler, self.limit, groups, _ROUNDING)

    @property
    def scale(self) -> np.ndarray:
        return self._change(np.ones(len(self.changes))).limit_std.mean(axis=1, keepdims=True)

    def summed(self, weights: Weights) -> Summed:
        change = self._change(weights)
        of_stand_in = summed_effects(self.drawn.shares, weights).log_evidence
        mean, square = np.moveaxis(change.groups.powers, 1, 0)
        std = (square / 2 - self.limit.powers[0] * mean) / change.limit_std
        return Summed(
            change.marginal,
            np.asarray(of_stand_in + change.groups.weight),
            mean,
            std if self.has_variance else None,
            change.total_variation,
        )

    def joint(self, weights: Weights, marginal: MarginalDistance) -> dict[str, Finding]:
        if len(marginal.columns) == 1:
            both = coefficient(on_a_line(marginal)["joint_lower"], 1)
            return {"joint_lower": both, "joint_upper": both}
        lower = coefficient(self._change(weights).joint_lower(), 1)
        return {"joint_lower": lower, "joint_upper": Finding.absent(_NO_UPPER)}


class _SharedLatents(Observable):
    name = "shared latents"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> Kept:
        assert draw.given.particles is not None
        return draw.given.particles.shared


def as_closed_form(problem: Problem) -> ClosedForm:
    """Gaussian noise with the stand-in's evidence, or the problem's own if it needs none."""
    model, stand_in = problem.model, problem.stand_in
    if stand_in is None:
        return ClosedForm(model.prior, problem.y, problem.noise_scale, model.likelihood.temperature)
    y = seen_targets(model.likelihood, stand_in.precision, stand_in.slope)
    return ClosedForm(Fixed(stand_in.sigma2, 1.0), y, 1 / stand_in.precision)


class _Probing(eqx.Module):
    """What all the probes of a batch share. `kernel` is the limit's, on every pair of points."""

    request: Request
    kernel: Square
    mean: Square
    limit: OnKernel


class _Probe(NamedTuple):
    """One probe's key, and its draws of the limit on a first axis."""

    key: KeyWords
    shared: Shared


def _particles(factorised: OnKernel, shared: Shared, noise: Array) -> Weighted:
    """Each has a σ² of its own. The stand-in's evidence is left out of their weights."""
    made = jax.vmap(factorised.at_test_points)(shared, noise[:, None])
    return Weighted(made.log_weights[:, 0] - factorised.log_stand_in, made.f[:, 0])


def _noise(key: Key, limit: OnKernel, shared: Shared) -> Array:
    count, _, _, outputs = shared[1].shape
    return normals(key, (count, len(limit.testing), outputs), shared[1].dtype, row=1)


def _in_limit(limit: OnKernel, probe: _Probe) -> Array:
    return _particles(limit, probe.shared, _noise(key_of(probe.key), limit, probe.shared)).f


def _probed(probing: _Probing, probe: _Probe) -> tuple[Array, Weighted]:
    """The limit's particles, and those under the two kernels with their log weights over those."""
    key, limit = key_of(probe.key), probing.limit
    noise, fluctuation = _noise(key, limit, probe.shared), draw_probe(probing.request, key)
    own = _particles(limit, probe.shared, noise)

    def moved(step: Array) -> Weighted:
        kernel = probing.kernel + STEP**2 * probing.mean + step * fluctuation
        gram = Gram(kernel, jnp.diag(kernel))
        factorised = limit.observations.on_kernel(gram, joint=limit.spread is not None)
        log_weights, f = _particles(factorised.settled(), probe.shared, noise)
        return Weighted(log_weights - own.log_weights, f)

    return own.f, jax.lax.map(moved, jnp.array([STEP, -STEP]))


class _Sums(NamedTuple):
    """Over the limit's particles, and over the same under the moved kernels."""

    still: Tallies
    moved: Tallies


class ProbingGauge(Gauge):
    """It sums the limit's particles under kernels that are moved, and under those that are not."""

    def __init__(self, random: np.random.Generator, problem: Problem) -> None:
        self._random, self._problem = random, problem
        self._biases = biases(problem)
        self._sums: dict[tuple[int, int], _Sums] = {}
        self._ruler: Ruler | None = None

    def _new_key(self) -> Key:
        return key_of(self._random.integers(2**32, size=2, dtype=np.uint32))

    def _note(self, problems: Reasons) -> None:
        known = {each.code for each in self._biases}
        self._biases += tuple(each for each in problems if each.code not in known)

    def _rule(self, cloud: Cloud, joint: bool) -> None:
        """Place the knots, for these particles of the limit and later ones."""
        wider = cloud._replace(f=cloud.f + 2 * (cloud.f - cloud.mean_of(cloud.f)))
        self._ruler = Ruler.of(cloud, joint, wider)

    def _add(self, layer: int, group: int, still: Cloud, moved: Cloud) -> None:
        assert self._ruler is not None
        likelihood = self._problem.model.likelihood
        sums = _Sums(*(sums_of(self._ruler, likelihood, cloud) for cloud in (still, moved)))
        if (layer, group) in self._sums:
            sums = jax.tree.map(np.add, sums, self._sums[layer, group])
        self._sums[layer, group] = sums

    def _of_layer(self, layer: int) -> _Sums:
        groups = [self._sums[layer, group] for group in range(GROUPS)]
        return _Sums(*(stacked(list(side)) for side in zip(*groups, strict=True)))

    def _change(self, layer: int) -> Tallies:
        """Each group's estimate of a layer's term. `weight` has that of the log evidence."""
        still, moved = self._of_layer(layer)
        both = pseudo_values(moved), pseudo_values(still)
        change = jax.tree.map(lambda a, b: (a - b) / STEP**2, *both)
        return change._replace(weight=(moved.weight / still.weight - 1) / STEP**2)

    def terms(self, drawn: LayerShares) -> PairedTerms:
        assert self._ruler is not None
        problem, layers = self._problem, range(len(drawn.shares))
        return PairedTerms(
            drawn=drawn,
            likelihood=to_host(problem.model.likelihood),
            ruler=self._ruler,
            limit=means_of(join_rows([self._of_layer(layer).still for layer in layers])),
            changes=[self._change(layer) for layer in layers],
            has_variance=bool(problem.tail_order > 2),
            shape=problem.mean_shape,
            biases=self._biases,
            steepness=self.prepared.steepness,
        )

    def variances(self, shares: Sequence[Share]) -> list[float]:
        return [float(self._change(n).below.var(axis=0).mean()) for n in range(len(shares))]


class PairedGauge(ProbingGauge):
    """It gives each batch of neurons some probes, on fresh draws of the limit."""

    work_factor = 3.0

    def __init__(self, random: np.random.Generator, problem: Problem, report: Report) -> None:
        super().__init__(random, _with_nugget(problem))
        whitener = np.zeros((1, len(problem.x_test)))
        self.prepared = prepare(problem, as_closed_form(problem), whitener, report)
        whole = LimitTarget.of(self._problem)
        self._kernel = whole.kernel.matrix
        if len(problem.x_test) > _MOST_JOINT_POINTS:
            whole = whole.with_problem(dataclasses.replace(self._problem, joint=False))
        self._limit = cast(OnKernel, whole.factorised)
        self._pool: Shared = ()
        self._batches = 0
        way = way_of(problem)
        self._block_work = way.work
        total, values = problem.points.total, _PARTICLES * problem.points.total * problem.outputs
        self._probe_work = total**2 * (0.5 * total + 150) + values * (400 + 0.6 * total)
        lanes = count_lanes()
        self._at_once = lanes * 2 ** int(np.clip(math.log2(2e7 / self._probe_work), 1, 5))
        shape = way.shape
        self._shape = shape._replace(probes=1, per_probe=max(shape.per_probe, 32))

    def _draw_limit(self, count: int) -> Shared:
        """That many of its shared latents, with chains end to end."""
        problem = self._problem
        limit = dataclasses.replace(problem, widths=problem.widths[:0], joint=False, particles=1)
        run = start_run(self._new_key(), limit, DistanceOptions("hmc", count), [_SharedLatents()])
        run.draw()
        self._note(in_the_limit(run.summary().diagnostics.problems))
        return cast(Shared, run.column(lambda record: record.observed[_SharedLatents.name]))

    def _probes(self, rows: np.ndarray) -> _Probe:
        """A batch of them, on these of the pool's draws."""
        keys = self._random.integers(2**32, size=(self._at_once, 2), dtype=np.uint32)
        return _Probe(keys, take_rows(self._pool, rows.reshape(self._at_once, _PARTICLES)))

    def prepare_round(self, layer: int, blocks: int) -> None:
        work = (self.work_factor - 1) * blocks * self._block_work
        self._batches = math.ceil(work / (self._at_once * self._probe_work))
        wanted = self._batches * self._at_once * _PARTICLES // 4
        self._pool = self._draw_limit(GROUPS * int(np.clip(wanted, *_POOL_RANGE)))
        if self._ruler is None:
            size = self._at_once * _PARTICLES
            rows = np.resize(
                np.arange(len(self._pool[0])), (math.ceil(len(self._pool[0]) / size), size)
            )
            f = join_rows([map_batch(_in_limit, self._limit, self._probes(each)) for each in rows])
            self._rule(Cloud(np.ones(f.shape[:2]), np.asarray(f)), self._limit.spread is not None)

    def take(self, layer: int, group: int, mean: Square) -> None:
        prepared = self.prepared
        request = Request(
            prepared.sources[layer], prepared.readout, np.ones((), np.int32), self._shape
        )
        probing = _Probing(request, self._kernel, mean, self._limit)
        own = np.array_split(np.arange(len(self._pool[0])), GROUPS)[group]
        rows = np.resize(own, (self._batches, self._at_once * _PARTICLES))
        still, moved = to_host(
            join_rows([map_batch(_probed, probing, self._probes(each)) for each in rows])
        )
        ratios = np.exp(np.asarray(moved.log_weights)).reshape(len(still), -1) / 2
        self._add(
            layer,
            group,
            Cloud(np.ones(still.shape[:2]), np.asarray(still)),
            Cloud(ratios, np.reshape(moved.f, (*ratios.shape, *still.shape[2:]))),
        )


def _with_nugget(problem: Problem) -> Problem:
    stand_in = problem.stand_in
    assert stand_in is not None
    diagonal = np.asarray(kernel_diag(problem.model.net, problem.x)) if len(problem.x) else 0
    size = float(np.sum(stand_in.sigma2 * stand_in.precision * diagonal)) / max(len(problem.x), 1)
    nugget = min(_NUGGET, _MOST_NUGGET / (size + 1e-30))
    return dataclasses.replace(problem, stand_in=dataclasses.replace(stand_in, nugget=nugget))
