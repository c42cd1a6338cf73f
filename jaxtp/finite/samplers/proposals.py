"""Numbered draws of the hidden layers from the prior, which can be made again from their numbers.

Their neurons are streamed, so that all widths share one compilation, unless a latent is needed.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Int

from jaxtp._core.devices import map_batch
from jaxtp._core.memory import batch_size
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Key, PerDraw, Scalar
from jaxtp._numerics.random import KeyWords, fold_on_host, folded, key_of, split
from jaxtp.finite.problem import Problem
from jaxtp.finite.random_kernel import random_kernel
from jaxtp.finite.records import (
    Record,
    count_recorded_points,
    not_finite,
    record_draw,
    record_in_chunks,
)
from jaxtp.finite.target import Cost, Latent, Target, sample_shared, sample_unknowns
from jaxtp.nn.network import finite_stack
from jaxtp.nn.signals import FEW_ANCHORS, block_sizes
from jaxtp.nn.stack import count_entries

Numbers = Int[np.ndarray, " draws"]
_TINY_AT_ONCE = 16
_FEW_POINTS = 32


class _Shared(eqx.Module):
    """`source` is the target if latents are held. A problem alone fixes no width."""

    source: Problem | Target
    from_prior: bool = eqx.field(static=True, default=False)  # As in `Target.record`.


class _Ticket(NamedTuple):
    """`proposal` is the key of a draw at the training points. All else is drawn from `slot`."""

    proposal: KeyWords
    slot: KeyWords


def _streamed(proposal_key: Key, slot_key: Key, problem: Problem) -> Record:
    problem = problem.given(sample_unknowns(proposal_key, problem))
    net, widths = problem.model.net, problem.widths
    train_keys, own_keys = split(proposal_key, len(widths)), split(slot_key, len(widths) + 1)
    kernel, layers = random_kernel(
        train_keys, own_keys[:-1], net, widths, problem.inputs, problem.points, rough=True
    )
    stack, observations = finite_stack(net, widths), problem.observations()
    shapes = observations.shared_shapes(len(problem.x), problem.particles)
    shared = sample_shared(proposal_key, shapes, problem.x.dtype)
    factorised = observations.on_kernel(kernel, problem.joint)
    return record_draw(own_keys[-1], problem, factorised, shared, kernel, layers, stack)[0]


def _record(shared: _Shared, ticket: _Ticket) -> Record:
    proposal_key, slot_key = key_of(ticket.proposal), key_of(ticket.slot)
    if isinstance(shared.source, Problem):
        return _streamed(proposal_key, slot_key, shared.source)
    target, problem = shared.source, shared.source.problem
    if problem.kept_widths:
        hidden = target.sample_hidden_weights(proposal_key)
    else:
        hidden = target.sample_latent(proposal_key).hidden
    of_f = target.sample_shared(proposal_key, problem.particles)
    latent = Latent(hidden, of_f, sample_unknowns(proposal_key, problem))
    return target.record(slot_key, latent, from_prior=shared.from_prior)


def _log_evidence(shared: _Shared, proposal: KeyWords) -> Scalar:
    return _record(shared, _Ticket(proposal, proposal)).log_evidence


def _streamed_cost(target: Target) -> Cost:
    problem, points = target.problem, count_recorded_points(target.problem)
    numbers = points * (5 * block_sizes(problem.points.anchors)[0] + 8 * problem.points.anchors)
    numbers += 4 * problem.count_observed()
    if problem.is_controlled:
        # Each layer's moments are held until the observables have seen them.
        numbers += 2 * len(target.widths) * points * problem.points.anchors
    work = target.hidden_work().draw + 3e3
    if problem.is_paired:
        numbers += problem.count_particle_numbers(points)
        work += len(problem.x) ** 2 * (0.3 * len(problem.x) + 80) + target.particle_work()
    return Cost(work, numbers * problem.x.itemsize)


def _held_cost(target: Target) -> Cost:
    drawing = 20 * count_entries(target.latent_shapes())
    return Cost(drawing + target.record_work(), target.gradient_cost().bytes)


def proposal_cost(target: Target, held: bool = False) -> Cost:
    """The cost of one proposal at all the target's points. `held` is as in `Proposals`."""
    return _held_cost(target) if held or not target.can_stream else _streamed_cost(target)


class Proposals:
    """The proposals that a key gives for a target, of which about `wanted` are asked for at a time.

    If `held`, each has a latent, needed or not. They are to be `weighted`, or else resampled.
    """

    def __init__(
        self, key: Key, target: Target, wanted: int, held: bool = False, weighted: bool = False
    ) -> None:
        self._weighted = weighted
        self._wanted = wanted
        self._proposal_key, self._slot_key = folded(key, 0), folded(key, 1)
        self._target = target
        self._held = held or not target.can_stream
        self._problem = target.problem
        self._stack = (
            target.stack
            if self._held
            else finite_stack(self._problem.model.net, self._problem.widths)
        )
        self._training = target.problem.training()
        self.record_cost = proposal_cost(target, held)
        self._weighed = target.with_problem(self._training)
        self.weighing_cost = proposal_cost(self._weighed, held)

    @functools.cached_property
    def record_batch(self) -> int:
        """How many are recorded at once."""
        return batch_size(self.record_cost.bytes, self.record_cost.work, self._wanted)

    @functools.cached_property
    def weighing_batch(self) -> int:
        """How many are weighed at once."""
        return batch_size(self.weighing_cost.bytes, self.weighing_cost.work, self._wanted)

    def _shared(self, problem: Problem) -> _Shared:
        target = self._weighed if problem is self._training else self._target
        source = target.with_problem(problem) if self._held else problem
        # Where it changes nothing it is left false, so that both uses share a compilation.
        from_prior = self._weighted and self._held and problem.is_controlled
        return _Shared(source, from_prior)

    def _is_tiny(self, problem: Problem) -> bool:
        """Whether starting each step of a draw takes longer than its arithmetic."""
        if self._held or problem.is_paired:
            return False
        return problem.points.anchors < FEW_ANCHORS and problem.points.total <= _FEW_POINTS

    def log_evidences(self, start: int, stop: int) -> PerDraw:
        """Weigh the proposals with these numbers, which needs the training points alone."""
        shared, size = self._shared(self._training), self.weighing_batch
        keys = fold_on_host(self._proposal_key, np.arange(start, stop + (start - stop) % size))
        is_tiny = self._is_tiny(self._training)
        at_once = _TINY_AT_ONCE if is_tiny else None
        batches = [
            map_batch(_log_evidence, shared, batch, at_once, small=is_tiny)
            for batch in keys.reshape(-1, size, 2)
        ]
        values = np.concatenate(jax.device_get(batches))[: stop - start].astype(np.float64)
        if not np.isfinite(values).all():
            raise not_finite(self._problem)
        return values

    def records(self, proposals: Numbers, first_slot: int) -> Record:
        """The records of at most `record_batch` proposals."""
        slots = first_slot + np.arange(self.record_batch)
        tickets = _Ticket(
            fold_on_host(self._proposal_key, np.resize(proposals, self.record_batch)),
            fold_on_host(self._slot_key, slots),
        )
        records = record_in_chunks(
            lambda problem: map_batch(
                _record, self._shared(problem), tickets, small=self._is_tiny(problem)
            ),
            self._problem,
            self._stack,
        )
        return take_rows(records, slice(len(proposals)))
