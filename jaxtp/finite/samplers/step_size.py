"""The size of a chain's steps, which BlackJAX's dual averaging tunes during warm-up."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from jaxtp._core.types import Scalar
from jaxtp.finite.samplers.chains import Clock
from jaxtp.finite.target import Target

if TYPE_CHECKING:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState

_FIRST_SIZE = 0.05
_ACCEPTANCE = 0.8
_CAREFUL_ACCEPTANCE = 0.92  # Under priors on the variances, the stiffness varies with their values.
# Twice the usual. Acceptance falls off a cliff, so a size that swings widely settles far too low.
_DAMPING = 0.1


class StepSize(NamedTuple):
    """The state of the tuning."""

    state: "DualAveragingAdaptationState"

    @classmethod
    def first(cls) -> "StepSize":
        """That of a new chain."""
        import blackjax

        start, _, _ = blackjax.adaptation.step_size.dual_averaging_adaptation(_ACCEPTANCE)
        state = start(_FIRST_SIZE)
        return cls(state._replace(log_step_size_avg=state.log_step_size))

    def at(self, clock: Clock) -> Scalar:
        """The size to use: one that explores during warm-up, and then their average."""
        exploring, settled = self.state.log_step_size, self.state.log_step_size_avg
        return jnp.exp(jnp.where(clock.is_warming, exploring, settled))

    def tuned(self, clock: Clock, acceptance: Scalar, target: Target) -> "StepSize":
        """The state after an iteration. Only warm-up changes it."""
        import blackjax

        adaptation = blackjax.adaptation.step_size.dual_averaging_adaptation
        wanted = _ACCEPTANCE if target.problem.whitening is None else _CAREFUL_ACCEPTANCE
        _, update, _ = adaptation(wanted, gamma=_DAMPING)
        changed = StepSize(update(self.state, acceptance))
        return jax.tree.map(lambda new, old: jnp.where(clock.is_warming, new, old), changed, self)
