"""What is kept of a draw's particles: f and the weights, under its kernel and the limit's."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Float

from jaxtp._core.types import Array, Key
from jaxtp._numerics.roots import Axes
from jaxtp.distance.observables import limit_gram, linearised_kernel
from jaxtp.finite.observables import Common, ControlVariate, Held, HiddenDraw, Kept, Observable
from jaxtp.model.conditioning.observations import Particles
from jaxtp.model.conditioning.whitened import OnKernel, Whitened
from jaxtp.nn.moments import Gram

PerParticle = Float[Array, "*draws particles"]
Values = Float[Array, "*draws particles points outputs"]


def _joined_values(parts: Sequence[Array], count: int) -> np.ndarray:
    return np.concatenate(parts, axis=2)[:, :, :count]


class Pair(NamedTuple):
    """One draw's particles, or several draws' on a first axis.

    Attributes:
        shares: Each particle's share of the draw's weight.
        f: Its f at the test points.
        limit_f: The same from the limit's kernel. In feature space it is empty, like the rest.
        limit_log_weights: Its log weight under that kernel.
        log_ratios: What takes the draw's weight to the particle's weight as a draw of the limit.
    """

    shares: PerParticle
    f: Values
    limit_f: Values
    limit_log_weights: PerParticle
    log_ratios: PerParticle


class _InLimit(NamedTuple):
    """Particles under the limit's kernel. `evened` is on the scale of their own log weights."""

    f: Values
    log_weights: PerParticle
    evened: PerParticle


class Pairs(Observable):
    """The pairs that a draw makes with the `limit`. With none, it keeps the draw's own side."""

    name = "pairs"
    is_figure = False
    limit: OnKernel | None

    def blank(self) -> Pair:
        return Pair(*[np.zeros(0)] * len(Pair._fields))

    def at_points(self, rows: np.ndarray) -> "Pairs":
        return self if self.limit is None else Pairs(self.limit.at_points(rows))

    def joined(self, parts: Sequence[Kept], count: int) -> Pair:
        pairs = [Pair(*part) for part in parts]  # type: ignore[arg-type]
        f = _joined_values([pair.f for pair in pairs], count)
        limit_f = _joined_values([pair.limit_f for pair in pairs], count)
        return pairs[0]._replace(f=f, limit_f=limit_f)

    def _in_limit(self, draw: HiddenDraw, own: Particles) -> _InLimit | None:
        if self.limit is None or own.log_stand_in is None:
            return None
        log_weights, f = self.limit.at_test_points(own.shared, own.noise)
        # Any function of the kernel alone leaves the limit's law as it is. This one evens it out.
        return _InLimit(f, log_weights, log_weights + own.log_stand_in - self.limit.log_stand_in)

    def observe(self, key: Key, draw: HiddenDraw) -> Pair:
        own = draw.given.particles
        assert own is not None
        shares, f = jax.nn.softmax(own.log_weights), own.loc + own.scatter
        if (limit := self._in_limit(draw, own)) is None:
            return Pair(shares, f, f[:0], shares[:0], shares[:0])
        log_ratios = limit.evened - logsumexp(own.log_weights)
        return Pair(shares, f, limit.f, limit.log_weights, log_ratios)


class MovingPairs(Pairs):
    """The same where fields have priors, so that the limit's kernel is that of each draw's values.

    The kernel then tells of those values, so nothing may even out the weights.
    """

    limit: None = None

    def _in_limit(self, draw: HiddenDraw, own: Particles) -> _InLimit | None:
        if own.log_stand_in is None:
            return None
        assert draw.chosen is not None
        kernel = limit_gram(Common(draw.inputs, draw.points, draw.observations, draw.stack))
        factorised = draw.observations.on_kernel(kernel, draw.given.spread is not None)
        log_weights, f = factorised.at_test_points(own.shared, own.noise)
        return _InLimit(f, log_weights + draw.chosen.log_weight, log_weights)


class PairTangent(NamedTuple):
    """The first-order changes in the particles' evened log weights, and in f."""

    log_weights: PerParticle
    f: Values


class PairTangents(ControlVariate):
    """Those along a draw's fluctuation, whose mean is zero given the shared latents.

    `axes` are those of the limit's kernel, as `Whitened.on_kernel` takes them. If that kernel
    moves there are none, and the weights are not evened.
    """

    name = "pair tangents"
    axes: Axes | None = None

    def blank(self) -> PairTangent:
        return PairTangent(np.zeros(0), np.zeros(0))

    def joined(self, parts: Sequence[Kept], count: int) -> PairTangent:
        tangents = [PairTangent(*part) for part in parts]  # type: ignore[arg-type]
        return tangents[0]._replace(f=_joined_values([each.f for each in tangents], count))

    def of_layers(self, common: Common, held: Held) -> PairTangent:
        observations, noise = common.observations, held.noise
        assert noise is not None
        joint = common.points.anchors == common.points.total

        def particles(kernel: Gram) -> PairTangent:
            if self.axes is None:
                whole = observations.on_kernel(kernel, joint)
                return PairTangent(*whole.at_test_points(held.shared, noise))
            assert isinstance(observations, Whitened)
            factorised = observations.on_kernel(kernel, joint, self.axes)
            made = factorised.at_test_points(held.shared, noise)
            return PairTangent(made.log_weights - factorised.log_stand_in, made.f)

        limit, change = linearised_kernel(common, held)
        return jax.jvp(particles, (limit,), (change,))[1]
