"""Numbered draws of the hidden layers from the prior, which can be made again from their numbers.

They never hold a latent: their neurons are streamed, so all widths share one compilation.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxtp._runtime.devices import map_batch
from jaxtp._runtime.memory import batch_size
from jaxtp._runtime.trees import take_rows
from jaxtp._runtime.types import Count, Key, PerDraw, Scalar
from jaxtp.finite.problem import Problem
from jaxtp.finite.random_kernel import random_kernel
from jaxtp.finite.records import (
    Record,
    count_recorded_points,
    not_finite,
    record_in_chunks,
    record_kernel,
    record_weights,
)
from jaxtp.finite.target import Cost, Target
from jaxtp.layers.signals import LARGE_BLOCK

Numbers = Int[np.ndarray, " draws"]


class _Shared(NamedTuple):
    proposal_key: Key
    slot_key: Key
    problem: Problem


class _Ticket(NamedTuple):
    """`proposal` decides a draw at the training points. All else is drawn anew for each `slot`."""

    proposal: Count
    slot: Count


def _record(shared: _Shared, ticket: _Ticket) -> Record:
    problem = shared.problem
    depth = len(problem.widths)
    hidden_key = jax.random.fold_in(shared.proposal_key, ticket.proposal)
    own_keys = jax.random.split(jax.random.fold_in(shared.slot_key, ticket.slot), depth + 1)
    test_keys, record_key = own_keys[:-1], own_keys[-1]
    if problem.kept_widths:
        weights = problem.network(problem.kept_widths).sample(hidden_key, problem.x.dtype)
        return record_weights(record_key, problem, problem.kept_widths, weights.hidden)
    train_keys = jax.random.split(hidden_key, depth)
    kernel, layers = random_kernel(
        train_keys, test_keys, problem.model.net, problem.widths, problem.inputs, problem.points
    )
    return record_kernel(record_key, problem, kernel, layers)


def _log_evidence(shared: _Shared, proposal: Count) -> Scalar:
    return _record(shared, _Ticket(proposal, proposal)).log_evidence


def proposal_cost(target: Target) -> Cost:
    """The cost of one proposal at all the target's points."""
    problem, kept = target.problem, target.count_kept_weights()
    work = target.hidden_work().draw + kept * (30 + 0.1 * problem.points.total) + 3e3
    per_point = 5 * LARGE_BLOCK + 8 * problem.points.anchors + 3 * max(problem.kept_widths or (0,))
    numbers = count_recorded_points(problem) * per_point + 3 * kept
    if any(observable.needs_prior_draws for observable in problem.observables):
        # Each layer's moments are held until the observables have seen them.
        numbers += 2 * len(target.widths) * count_recorded_points(problem) * problem.points.anchors
    return Cost(work, numbers * problem.x.itemsize)


class Proposals:
    """The proposals that a key gives for a target."""

    def __init__(self, key: Key, target: Target) -> None:
        self._proposal_key, self._slot_key = jax.random.split(key)
        self._problem = target.problem
        self._training = target.problem.training()
        self.record_cost = proposal_cost(target)
        self.weighing_cost = proposal_cost(target.with_problem(self._training))

    @functools.cached_property
    def record_batch(self) -> int:
        """How many are recorded at once."""
        return batch_size(self.record_cost.bytes, self.record_cost.work)

    @functools.cached_property
    def weighing_batch(self) -> int:
        """How many are weighed at once."""
        return batch_size(self.weighing_cost.bytes, self.weighing_cost.work)

    def _shared(self, problem: Problem) -> _Shared:
        return _Shared(self._proposal_key, self._slot_key, problem)

    def log_evidences(self, start: int, stop: int) -> PerDraw:
        """Weigh the proposals with these numbers, which needs the training points alone."""
        shared, size = self._shared(self._training), self.weighing_batch
        batches = [
            map_batch(_log_evidence, shared, np.arange(first, first + size, dtype=np.uint32))
            for first in range(start, stop, size)
        ]
        values = np.concatenate(jax.device_get(batches))[: stop - start].astype(np.float64)
        if not np.isfinite(values).all():
            raise not_finite(self._problem)
        return values

    def records(self, proposals: Numbers, first_slot: int) -> Record:
        """The records of at most `record_batch` proposals."""

        def padded(numbers: Numbers) -> Numbers:
            return np.resize(numbers.astype(np.uint32), self.record_batch)

        tickets = _Ticket(padded(proposals), padded(first_slot + np.arange(len(proposals))))
        records = record_in_chunks(
            lambda problem: map_batch(_record, self._shared(problem), tickets), self._problem
        )
        return take_rows(records, slice(len(proposals)))
