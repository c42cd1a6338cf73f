"""Drawing neurons in rounds until the 1/n term is precise enough."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.devices import map_batch
from jaxtp._core.errors import NumericalError
from jaxtp._core.memory import batch_size
from jaxtp._core.options.expansion import ExpansionOptions
from jaxtp._core.precision import to_host
from jaxtp._core.progress import Report
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.trees import count_rows, take_rows
from jaxtp._numerics.estimate import Estimate
from jaxtp._numerics.running_mean import Mean, RunningMean
from jaxtp.distance.gap import TOTAL_VARIATION
from jaxtp.expansion.cost import GROUPS, Way, way_of
from jaxtp.expansion.effects import Effects, completed
from jaxtp.expansion.layer_sums import Share
from jaxtp.expansion.sources import NeuronBatch, Request, draw_batch
from jaxtp.expansion.terms import Gauge, LayerShares, Summed, Terms
from jaxtp.finite.cost.budget import work_of
from jaxtp.finite.problem import Problem
from jaxtp.nn.network import first_tied_layers

_FIRST_NEURONS = 512  # Of each group and layer. Fewer would not show the tails of their effects.
_MOST_BATCH_WORK = 2e9  # Keeps the progress bar moving.
_MARGIN = 1.2
_LEAST_GROWTH = 1.1  # A smaller round is not worth drawing.
_MOST_GROWTH = 8


class _Run:
    """The draws so far."""

    def __init__(
        self,
        random: np.random.Generator,
        problem: Problem,
        gauge: Gauge,
        way: Way,
    ) -> None:
        self._random = random
        self._gauge = gauge
        self._prepared = prepared = gauge.prepared
        self._train = len(problem.x)
        self.shape = way.shape
        self.block_work = gauge.work_factor * way.work
        size = way.batch_numbers * problem.x.itemsize
        self._at_once = batch_size(size, _MOST_BATCH_WORK / 4, GROUPS)
        self.shares: dict[int, Share] = {}
        self.kernels = None
        if way.keep_kernels:
            depths = range(1, len(prepared.sources) + 1)
            # Their batches are not kept in groups, since each is a matrix of rows × rows.
            self.kernels = [[RunningMean()] * depth for depth in depths]

    def finish_kernels(self) -> list[list[Mean]] | None:
        """The kernels' shares, after which nothing more can be drawn."""
        if self.kernels is None:
            return None
        # A layer at a time, so that the sums and the results are not all held at once.
        return [[each.result() for each in self.kernels.pop(0)] for _ in range(len(self.kernels))]

    def _carried(self, layer: int, group: int, batch: NeuronBatch, blocks: int) -> Effects:
        """A batch's whole effects, once its mean is carried up through the later layers."""
        if (carrier := self._prepared.carrier) is None:
            return batch.means.effects
        for above, mean in enumerate(carrier.mean_changes(layer, batch.means), layer):
            if self.kernels is not None and above < len(self.kernels):
                on_train = np.asarray(mean)[: self._train, : self._train]
                sums = self.kernels[above]
                sums[layer] = sums[layer].including(on_train.astype(np.float64), blocks)
        self._gauge.take(layer, group, mean)
        return completed(batch.means.effects, mean, carrier.gradient, self._prepared.readout)

    def draw(self, layer: int, blocks: int, advance: Callable[[int], None]) -> None:
        """Add this many blocks to each of a layer's groups, and tell `advance` as they are done."""
        earlier = self.shares.get(layer)
        keys = self._random.integers(2**32, size=(GROUPS, 2), dtype=np.uint32)
        source = self._prepared.sources[layer]
        request = Request(source, self._prepared.readout, np.array(blocks, np.int32), self.shape)
        effects, probed = [], []
        self._gauge.prepare_round(layer, blocks)
        for start in range(0, GROUPS, self._at_once):
            batches = to_host(map_batch(draw_batch, request, keys[start : start + self._at_once]))
            for index in range(count_rows(batches)):
                batch = take_rows(batches, index)
                effects.append(to_host(self._carried(layer, start + index, batch, blocks)))
                probed.append(take_rows(batch.probed, slice(blocks * self.shape.probes)))
                advance(blocks)
        share = Share.of(effects, probed, blocks)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(share.effects)):
            raise NumericalError(
                f"The 1/n term of hidden layer {layer + 1} is not finite: it overflowed, or the "
                "activation returned NaN. Standardise the inputs, or lower weight_var."
            )
        self.shares[layer] = share if earlier is None else earlier.merged(share)


def _allotted(shares: list[Share], gauge: Gauge, total: float) -> np.ndarray:
    """The blocks to add to each layer, for about this total, so that the noise is least."""
    have = np.array([share.blocks for share in shares])
    noises = np.sqrt(have * gauge.variances(shares))
    # A layer that seems quiet may not have shown its tail yet.
    needs = np.maximum(noises, np.mean(noises) / 4)
    lacking = np.maximum(total * needs / needs.sum() - have, 0)
    return np.ceil(lacking * (total - have.sum()) / lacking.sum()).astype(int)


def _first_blocks(way: Way) -> int:
    return math.ceil(_FIRST_NEURONS / way.shape.neurons)


def least_budget(problem: Problem) -> float:
    """The budget that the first round takes, which is drawn whatever the budget."""
    way = way_of(problem)
    drawing = GROUPS * way.depth * _first_blocks(way) * way.work
    return (drawing + way.fixed_work) / work_of(1, GROUPS)


class _Need(NamedTuple):
    """The factor by which the work must grow for a figure to meet `rtol`."""

    growth: float
    name: str
    estimate: Estimate


def _greatest_need(summed: Summed, rtol: float) -> _Need:
    marginal = summed.marginal
    if max(marginal.mean.se, marginal.noise) <= marginal.rounding:
        return _Need(0.0, "marginal", marginal.mean)

    def need(name: str, estimate: Estimate, noise: float) -> _Need:
        # Noise at each point also lifts the mean of their sizes, by about its square.
        value, se = estimate
        return _Need(max((se / value / rtol) ** 2, (noise / value) ** 2 / rtol), name, estimate)

    needs = [need("marginal", marginal.mean, marginal.noise)]
    if (discrete := summed.total_variation) is not None:
        needs.append(need(TOTAL_VARIATION, discrete.estimate, discrete.noise))
    return max(needs)


def draw_to_precision(
    random: np.random.Generator,
    problem: Problem,
    gauge: Gauge,
    way: Way,
    options: ExpansionOptions,
    report: Report,
) -> Terms:
    """Draw until `marginal` and any `total_variation` meet `rtol`, or the budget is spent."""
    run = _Run(random, problem, gauge, way)
    depth, firsts = problem.model.net.depth, first_tied_layers(problem.model.net)
    allowed = work_of(options.budget, GROUPS) / (GROUPS * run.block_work)
    most_at_once = max(int(gauge.work_factor * _MOST_BATCH_WORK / run.block_work), 4)
    adding = np.full(depth, _first_blocks(way))
    done, expected, note = 0.0, float(adding.sum()), "first estimate"

    def advance(blocks: int) -> None:
        nonlocal done
        done += blocks / GROUPS
        report(done / expected, note)

    while True:
        for layer, blocks in enumerate(adding.tolist()):
            for start in range(0, blocks, most_at_once):
                run.draw(layer, min(blocks - start, most_at_once), advance)
        shares = list(run.shares.values())
        so_far = gauge.terms(LayerShares(shares, None, ())).summed(np.ones(depth))
        growth, name, estimate = _greatest_need(so_far, options.rtol)
        if growth <= 1:
            return gauge.terms(LayerShares(shares, run.finish_kernels(), (), firsts))
        if allowed < _LEAST_GROWTH * done:
            reason = Reason(
                Cause.MISSED_RTOL,
                f"The budget was spent with {name} at {estimate}. rtol={options.rtol:g} "
                f"needs about {growth:.2g} times the work. Raise budget, or rtol.",
                remedies=("budget",),
            )
            return gauge.terms(LayerShares(shares, run.finish_kernels(), (reason,), firsts))
        wanted = min(done * _MARGIN * growth, allowed)
        adding = _allotted(shares, gauge, min(wanted, done * _MOST_GROWTH))
        expected, note = max(wanted, done + adding.sum()), f"{name} ≈ {estimate.value:.3g} / n"
