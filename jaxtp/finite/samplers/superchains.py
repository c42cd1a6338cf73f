"""How many chains run, and how many short ones are arranged in superchains.

Many chains would spend most of their work on warm-up. So a few *leaders* warm up, and each then
forks into a *superchain*, whose chains share its tuning. A fork of a posterior draw is a posterior
draw. The superchains are independent, so diagnostics and error bars compare them.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxtp._core.devices import count_lanes, on_accelerator
from jaxtp._core.memory import batch_size
from jaxtp._core.options.sampling import AUTO, USUAL_CHAINS, SamplerOptions
from jaxtp.finite.target import Cost

SUPERCHAINS = 16
_PARTING_SHARE = 0.1  # Of the warm-up.
_FEWEST_DRAWS = 16  # Of each chain. With fewer, forking would cost more than drawing.
_EVALUATIONS = 16  # Roughly those of an iteration.


class Schedule(NamedTuple):
    """Which chains move before the first record. `num_warmup` iterations tune them."""

    num_chains: int
    num_warmup: int

    @property
    def is_nested(self) -> bool:
        """Whether the chains are in superchains."""
        return self.num_chains >= 2 * SUPERCHAINS

    @property
    def leaders(self) -> int:
        """The number of chains that warm up."""
        return SUPERCHAINS if self.is_nested else self.num_chains

    @property
    def leader_of(self) -> Int[np.ndarray, " chains"]:
        """The leader that each chain forks from. A superchain's chains are neighbours."""
        return np.arange(self.num_chains) * self.leaders // self.num_chains

    @property
    def first_recorded(self) -> int:
        """The first iteration that is recorded. Forks take some to move apart."""
        parting = math.ceil(_PARTING_SHARE * self.num_warmup) if self.is_nested else 0
        return self.num_warmup + parting

    @property
    def unrecorded_moves(self) -> int:
        """The moves of all the chains before it."""
        parting = self.first_recorded - self.num_warmup
        return self.leaders * self.num_warmup + self.num_chains * parting


def with_chains_counted(options: SamplerOptions, one_chain: Cost) -> SamplerOptions:
    """The options with a number for `num_chains="auto"`: on an accelerator, as many as fill it."""
    if options.num_chains != AUTO:
        return options
    count = USUAL_CHAINS
    if on_accelerator():
        wanted = options.num_samples / _FEWEST_DRAWS
        fitting = batch_size(one_chain.bytes, _EVALUATIONS * one_chain.work, math.ceil(wanted))
        count = max(fitting, count_lanes() * math.ceil(USUAL_CHAINS / count_lanes()))
    return dataclasses.replace(options, num_chains=count)
