"""Each layer's share of the 1/n term, summed as its batches come."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxtp._core.trees import Tree
from jaxtp.expansion.cost import KEPT_PROBES
from jaxtp.expansion.effects import Effects, Probed

Kernel = Float[np.ndarray, "train train"]


def weighted_sum(trees: Sequence[Tree], weights: Sequence[float] | np.ndarray) -> Tree:
    """Σ weight × tree, leaf by leaf."""
    return jax.tree.map(lambda *leaves: np.tensordot(weights, leaves, 1), *trees)


class KernelMean(NamedTuple):
    """One layer's share in a hidden kernel's shift, and its squared standard error."""

    mean: Kernel
    variance: Kernel


class KernelShare:
    """The running mean of one layer's share in a hidden kernel's shift, and its variance.

    Its batches are not kept in groups, since each is a matrix of rows × rows.
    """

    def __init__(self, rows: int) -> None:
        self.mean: Kernel = np.zeros((rows, rows))
        self._scatter = np.zeros((rows, rows))
        self._batches = 0
        self._blocks = 0

    def add(self, batch: Kernel, blocks: int) -> None:
        """Count the mean of this many blocks."""
        self._batches += 1
        self._blocks += blocks
        offset = batch - self.mean
        self.mean += offset * (blocks / self._blocks)
        self._scatter += offset**2 * (blocks * (1 - blocks / self._blocks))

    def finish(self) -> KernelMean:
        """The result. It takes over the memory, so nothing more can be added."""
        self._scatter /= (self._batches - 1) * self._blocks
        return KernelMean(self.mean, self._scatter)


class Share(NamedTuple):
    """A layer's effects and probes, with a first axis of independent groups of `blocks` each."""

    effects: Effects
    probed: Probed
    blocks: int

    @classmethod
    def of(cls, effects: Sequence[Effects], probed: Sequence[Probed], blocks: int) -> "Share":
        """The share that one batch for each group shows."""

        def stacked(trees: Sequence[Tree]) -> Tree:
            return jax.tree.map(lambda *leaves: np.array(leaves, np.float64), *trees)

        return cls(stacked(effects), stacked(probed), blocks)

    def merged(self, other: "Share") -> "Share":
        """The share that the neurons of both show."""
        blocks = self.blocks + other.blocks
        weights = [self.blocks / blocks, other.blocks / blocks]
        probed = jax.tree.map(
            lambda own, more: np.concatenate([own, more], axis=1)[:, :KEPT_PROBES],
            self.probed,
            other.probed,
        )
        return Share(weighted_sum([self.effects, other.effects], weights), probed, blocks)
