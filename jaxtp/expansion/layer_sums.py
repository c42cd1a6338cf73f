"""Each layer's share of the 1/n term, summed as its batches come."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.trees import Tree
from jaxtp.expansion.cost import KEPT_PROBES
from jaxtp.expansion.effects import Effects, Probed


def weighted_sum(trees: Sequence[Tree], weights: Sequence[float] | np.ndarray) -> Tree:
    """Σ weight × tree, leaf by leaf."""
    return jax.tree.map(lambda *leaves: np.tensordot(weights, leaves, 1), *trees)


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


def summed_effects(shares: Sequence[Share], weights: np.ndarray) -> Effects:
    """The layers' effects, each times its weight."""
    return weighted_sum([share.effects for share in shares], weights)
