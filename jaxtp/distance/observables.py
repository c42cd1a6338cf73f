"""What the distances need from each hidden draw: its coupling, and its control variate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxtp._numerics.roots import symmetric_root
from jaxtp._runtime.precision import dot
from jaxtp._runtime.types import Array, Key, PerPoint, Scalar, Square, Targets
from jaxtp.finite.observables import HiddenDraw, LayerDraw, Observable
from jaxtp.finite.records import conditional
from jaxtp.layers.layer import Integration, Layer
from jaxtp.layers.moments import Gram, gram_of
from jaxtp.layers.stack import Place
from jaxtp.model.network import finite_stack

_COUPLED_DRAWS = 8


class Coupling(Observable):
    """The mean of ‖f − f_∞‖ when both are made from the same standard draws.

    `loc` and `root` are the limit's location and the symmetric root of its scale matrix.
    """

    name = "coupling"

    loc: Targets
    root: Square

    def observe(self, key: Key, draw: HiddenDraw) -> Scalar:
        given = draw.given
        assert given.spread is not None  # It is asked for in joint problems only.
        # The draw's own σ, in units of its scale, has the law of the standard radius.
        radius = jnp.sqrt(draw.sigma2 / given.sigma2.scale)
        normal = jax.random.normal(key, (_COUPLED_DRAWS, *self.loc.shape), self.loc.dtype)
        stretch = symmetric_root(given.sigma2.scale * given.spread) - self.root
        gaps = given.loc - self.loc + dot(stretch, radius * normal)
        return jnp.sqrt(jnp.sum(gaps**2, axis=(1, 2))).mean()


class Control(NamedTuple):
    """Changes in the limit's location and scale whose unweighted mean over draws is zero."""

    loc: Float[Array, " draws *shape"]
    scale: Float[Array, " draws *shape"]


class _Linearised(NamedTuple):
    """The limit's moments at a layer, and their first-order change."""

    limit: Gram
    change: Gram


class Tangents(Observable):
    """The first-order change of the limit's location and scale along a draw's fluctuation.

    Each layer's moments minus their expectation have mean zero under the prior. Carrying them
    linearly through the limit's later layers keeps that, so the tangents have mean zero exactly.
    """

    name = "tangents"
    per_point = True
    needs_prior_draws = True

    def observe(self, key: Key, draw: HiddenDraw) -> Float[Array, "points outputs 2"]:
        problem = draw.problem
        stack = finite_stack(problem.model.net, problem.widths)

        def step(
            layer: Layer, now: _Linearised, _: Place, drawn: LayerDraw | None
        ) -> tuple[_Linearised, None]:
            def expected(moments: Gram) -> Gram:
                return layer.limit(moments, Integration())

            limit, change = jax.jvp(expected, (now.limit,), (now.change,))
            if drawn is not None:
                fluctuation = jax.tree.map(jnp.subtract, drawn.after, expected(drawn.before))
                change = jax.tree.map(jnp.add, change, fluctuation)
            return _Linearised(limit, change), None

        def loc_and_scale(moments: Gram) -> tuple[Targets, PerPoint]:
            given = conditional(problem, stack.readout.covariance(moments))
            return given.loc, given.scale

        inputs = gram_of(problem.inputs, problem.points.anchors)
        first = _Linearised(inputs, jax.tree.map(jnp.zeros_like, inputs))
        last, _ = stack.fold(step, first, draw.layers)
        _, (loc, scale) = jax.jvp(loc_and_scale, (last.limit,), (last.change,))
        return jnp.stack([loc, jnp.broadcast_to(scale[:, None], loc.shape)], axis=-1)

    @staticmethod
    def read(column: Float[Array, "draws points outputs 2"]) -> Control:
        """What was observed, under its names."""
        return Control(loc=column[..., 0], scale=column[..., 1])
