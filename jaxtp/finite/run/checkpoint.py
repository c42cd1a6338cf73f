"""A run as named arrays, from which it can be continued exactly or not at all."""

from typing import Generic, NamedTuple, Protocol

import jax
import numpy as np

from jaxtp._core.trees import Tree, named_leaves
from jaxtp.finite.observables import KeptLayers
from jaxtp.finite.records import Batch, Record, Steps
from jaxtp.finite.samplers.base import AnySampler, State, Tally

# Raise this when the same key and state would give other draws. Version 1 had no number.
CHECKPOINT_VERSION = 8


class Snapshot(NamedTuple):
    """What is saved: `label` says what may continue it."""

    label: dict[str, int | str]
    arrays: dict[str, np.ndarray]


class Checkpoint(Protocol):
    """Somewhere to keep a run."""

    def load(self) -> Snapshot | None:
        """What was last saved, if anything."""

    def discard(self) -> None:
        """Forget what was loaded, since it cannot be continued."""

    def due(self) -> bool:
        """Whether it is time to save."""

    def save(self, snapshot: Snapshot) -> None:
        """Replace what was saved."""


class Progress(NamedTuple, Generic[State]):
    """All that a run has done."""

    tally: Tally
    state: State
    batch: Batch | None


def _label(sampler: AnySampler) -> dict[str, int | str]:
    return {
        "checkpoint_version": CHECKPOINT_VERSION,
        "sampler": type(sampler).__qualname__,
        "num_chains": sampler.num_chains,
    }


def take_snapshot(sampler: AnySampler, progress: Progress[State]) -> Snapshot:
    """The run under names such as `tally.drawn` and `batch.records.loc`."""
    return Snapshot(_label(sampler), named_leaves(progress))


def _empty_batch(sampler: AnySampler) -> Batch:
    """A batch with the entries that a run of this sampler has, of any shape."""
    problem, some = sampler.problem, np.zeros(0)
    observed = {
        each.name: each.blank() for each in problem.observables if type(each) is not KeptLayers
    }
    f = some if problem.joint else None
    steps = Steps(some, some) if sampler.records_steps else None
    record = Record(some, some, some, some, some, dict(observed), f, steps=steps)
    observations = problem.observations()
    if observations.integrated.updated(observations.count, 1.0).own_shape is not None:
        record = record._replace(own_shape=some)
    if problem.whitening is not None:
        record = record._replace(unknowns=dict.fromkeys(problem.whitening.unknowns.numbers, some))
    return Batch(record, some, some)


def _fits(saved: np.ndarray, fresh: np.ndarray) -> bool:
    # An array that starts empty grows during the run, and chains that fork grow in number.
    alike = saved.ndim == fresh.ndim and saved.shape[1:] == fresh.shape[1:]
    return not fresh.size or (alike and saved.dtype == fresh.dtype)


def _refilled(like: Tree, arrays: list[np.ndarray]) -> Tree:
    leaves, structure = jax.tree.flatten(like)
    values = [
        array.item() if isinstance(leaf, int | float) else array
        for leaf, array in zip(leaves, arrays, strict=True)
    ]
    return jax.tree.unflatten(structure, values)


def restore(
    sampler: AnySampler, start: Progress[State], snapshot: Snapshot
) -> Progress[State] | None:
    """The saved run, if it is this sampler's and has just the entries that `start` would get."""
    if snapshot.label != _label(sampler):
        return None
    if snapshot.arrays.get("tally.drawn", 0):
        start = start._replace(batch=_empty_batch(sampler))
    expected = named_leaves(start)
    if expected.keys() != snapshot.arrays.keys():
        return None
    if not all(_fits(snapshot.arrays[name], fresh) for name, fresh in expected.items()):
        return None
    return _refilled(start, [snapshot.arrays[name] for name in expected])
