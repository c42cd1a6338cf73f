"""What is kept of a draw's particles: f and the weights, under its kernel and the limit's."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Float

from jaxtp._core.types import Array, Key
from jaxtp._numerics.roots import Axes
from jaxtp.distance.observables import linearised_kernel
from jaxtp.finite.observables import Common, ControlVariate, Held, HiddenDraw, Kept, Observable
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

    def observe(self, key: Key, draw: HiddenDraw) -> Pair:
        own = draw.given.particles
        assert own is not None
        shares, f = jax.nn.softmax(own.log_weights), own.loc + own.scatter
        if self.limit is None or own.log_stand_in is None:
            return Pair(shares, f, f[:0], shares[:0], shares[:0])
        limit = self.limit.at_test_points(own.shared, own.noise)
        # Any function of the kernel alone leaves the limit's law as it is. This one evens it out.
        evening = own.log_stand_in - self.limit.log_stand_in - logsumexp(own.log_weights)
        return Pair(shares, f, limit.f, limit.log_weights, limit.log_weights + evening)


class PairTangent(NamedTuple):
    """The first-order changes in the particles' log weights, but for the stand-in's, and in f."""

    log_weights: PerParticle
    f: Values


class PairTangents(ControlVariate):
    """Those along a draw's fluctuation, whose mean is zero given the shared latents.

    `axes` are those of the limit's kernel, as `Whitened.on_kernel` takes them.
    """

    name = "pair tangents"
    axes: Axes

    def blank(self) -> PairTangent:
        return PairTangent(np.zeros(0), np.zeros(0))

    def joined(self, parts: Sequence[Kept], count: int) -> PairTangent:
        tangents = [PairTangent(*part) for part in parts]  # type: ignore[arg-type]
        return tangents[0]._replace(f=_joined_values([each.f for each in tangents], count))

    def of_layers(self, common: Common, held: Held) -> PairTangent:
        observations, noise = common.observations, held.noise
        assert isinstance(observations, Whitened) and noise is not None
        joint = common.points.anchors == common.points.total

        def particles(kernel: Gram) -> PairTangent:
            factorised = observations.on_kernel(kernel, joint, self.axes)
            made = factorised.at_test_points(held.shared, noise)
            return PairTangent(made.log_weights - factorised.log_stand_in, made.f)

        limit, change = linearised_kernel(common, held.layers)
        return jax.jvp(particles, (limit,), (change,))[1]
