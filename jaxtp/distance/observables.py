"""What the distances need from each hidden draw: its coupling, its law, and its control variate."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float

from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Key, Scalar, Square, Targets
from jaxtp._numerics.random import normals
from jaxtp._numerics.roots import cholesky, symmetric_root
from jaxtp.distance.joint.axes import AxisMatrix
from jaxtp.finite.observables import Common, ControlVariate, Held, HiddenDraw, LayerDraw, Observable
from jaxtp.model.conditioning.observations import Conditional
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.layers.base import Integration, Layer
from jaxtp.nn.moments import Gram, gram_of, jitter
from jaxtp.nn.stack import Place
from jaxtp.nn.twin import Linearised

_COUPLED_DRAWS = 8
_LEVELS = 1024
_LAST_SCORE = 6.0


class Radii(NamedTuple):
    """The logarithms of a radius's quantiles, at the levels that these normal scores have."""

    scores: Float[Array, " levels"]
    log_radii: Float[Array, " levels"]

    def at(self, level: Scalar) -> jax.Array:
        """The quantile."""
        return jnp.exp(jnp.interp(ndtri(level), self.scores, self.log_radii))


@jax.jit
def radii_of(sigma2: ScalePrior) -> Radii:
    """Those of σ in units of its scale."""
    scores = jnp.linspace(-_LAST_SCORE, _LAST_SCORE, _LEVELS, dtype=sigma2.scale.dtype)
    log_sigma2 = jax.vmap(sigma2.log_quantile)(ndtr(scores))
    return Radii(scores, (log_sigma2 - jnp.log(sigma2.scale)) / 2)


class Coupling(Observable):
    """The mean of ‖f − f_∞‖ when both are made from the same standard draws.

    `loc` and `root` are the limit's location and the symmetric root of its scale matrix.
    `mean_radius` is the mean of the radius of its standard law. Where each draw has a law of its
    own, `radii` is the limit's, and the two radii are taken at one quantile.
    """

    name = "coupling"
    is_figure = False

    loc: Targets
    root: Square
    mean_radius: Scalar
    radii: Radii | None = None

    def observe(self, key: Key, draw: HiddenDraw) -> Scalar:
        given = draw.given
        assert given.spread is not None  # It is asked for in joint problems only.
        # The draw's own σ, in units of its scale, has the law of the standard radius.
        radius = jnp.sqrt(draw.sigma2 / given.sigma2.scale)
        normal = normals(key, (_COUPLED_DRAWS, *self.loc.shape), self.loc.dtype)
        root = symmetric_root(given.sigma2.scale * given.spread)
        stretched = dot(root - self.root, normal)
        gaps = given.loc - self.loc
        if self.radii is not None:
            level = jax.random.uniform(jax.random.fold_in(key, 1), dtype=self.loc.dtype)
            own = jnp.exp(given.sigma2.log_quantile(level) / 2) / jnp.sqrt(given.sigma2.scale)
            radius = self.radii.at(level)
            gaps += (own - radius) * dot(root, normal)
        gaps += radius * stretched

        def mean_norm(values: Array) -> Scalar:
            return jnp.sqrt(jnp.sum(values**2, axis=(1, 2))).mean()

        # The second term has mean zero, and makes the sum bounded in the radius, however
        # heavy its tail.
        return mean_norm(gaps) + (self.mean_radius - radius) * mean_norm(stretched)


def _whitened(whitener: Array, train: int, kernel: Gram, given: Conditional) -> AxisMatrix:
    """The scale matrix that f is drawn with, jitter included, in whitened coordinates."""
    assert given.spread is not None
    spread = given.spread + jnp.diag(jitter(kernel.diagonal, train)[train:])
    return given.sigma2.scale * dot(whitener, dot(spread, whitener.T))


class Roots(Observable):
    """The Cholesky factor of the draw's scale matrix, in the limit's whitened coordinates."""

    name = "roots"
    is_figure = False

    whitener: Float[Array, "axes points"]

    def observe(self, key: Key, draw: HiddenDraw) -> AxisMatrix:
        matrix = _whitened(self.whitener, draw.points.train, draw.kernel, draw.given)
        # Some axes may be far longer in a draw than in the limit, and bring rounding to match.
        return cholesky(matrix, len(matrix) * jnp.finfo(matrix.dtype).eps * jnp.diag(matrix))


class Control(NamedTuple):
    """Changes in the limit's location, scale and shape whose unweighted mean over draws is zero."""

    loc: Float[Array, " draws *shape"]
    scale: Float[Array, " draws *shape"]
    own_shape: Float[Array, " draws"] | None = None


class Tangent(NamedTuple):
    """One such change, or several on a first axis. `scale_matrix` is whitened.

    `own_shape` is repeated for each point, since test points may come a chunk at a time.
    """

    loc: Float[Array, "*draws points outputs"]
    scale: Float[Array, "*draws points"]
    scale_matrix: Float[Array, "*draws axes axes"] | None
    own_shape: Float[Array, "*draws points"] | None = None

    def marginal(self) -> Control:
        """What the marginals need."""
        own_shape = None if self.own_shape is None else self.own_shape[:, 0]
        return Control(self.loc, np.broadcast_to(self.scale[..., None], self.loc.shape), own_shape)


def linearised_kernel(common: Common, held: Held) -> Linearised:
    """The limit's kernel, and its first-order change along a draw's fluctuation.

    Each layer's moments minus their expectation have mean zero under the prior, and so they have
    under the posterior once their `shift` is taken off. Carrying them linearly through the limit's
    later layers keeps that, so the change has mean zero exactly.
    """

    def step(
        layer: Layer, now: Linearised, _: Place, drawn: LayerDraw | None
    ) -> tuple[Linearised, None]:
        def expected(moments: Gram) -> Gram:
            return layer.limit(moments, Integration())

        limit, change = jax.jvp(expected, (now.limit,), (now.change,))
        if drawn is not None:
            fluctuation = jax.tree.map(jnp.subtract, drawn.after, expected(drawn.before))
            if drawn.shift is not None:
                fluctuation = jax.tree.map(jnp.subtract, fluctuation, drawn.shift)
            change = jax.tree.map(jnp.add, change, fluctuation)
        return Linearised(limit, change), None

    stack = common.stack
    inputs = gram_of(common.inputs, common.points.anchors, crossed=stack.is_crossed)
    last, _ = stack.fold(step, Linearised.still(inputs), held.layers)
    kernel = last.through(stack.readout)
    return kernel if held.change is None else kernel._replace(change=held.change)


def limit_gram(common: Common) -> Gram:
    """The limit's kernel alone."""
    return linearised_kernel(common, Held(list(common.stack.no_items))).limit


class Tangents(ControlVariate):
    """The first-order change of the limit's location and scale along a draw's fluctuation."""

    name = "tangents"
    per_point = True

    whitener: Float[Array, "axes points"] | None = None
    with_shape: bool = eqx.field(static=True, default=False)

    def blank(self) -> Tangent:
        some = np.zeros(0)
        return Tangent(
            some, some, None if self.whitener is None else some, some if self.with_shape else None
        )

    def of_layers(self, common: Common, held: Held) -> Tangent:
        def law(kernel: Gram) -> Tangent:
            factorised = common.observations.on_kernel(kernel, joint=self.whitener is not None)
            given = factorised.conditional(None, ())
            values = Tangent(given.loc, given.scale, None)
            if (shape := given.sigma2.own_shape) is not None:
                values = values._replace(own_shape=jnp.broadcast_to(shape, given.scale.shape))
            if self.whitener is None:
                return values
            matrix = _whitened(self.whitener, common.points.train, kernel, given)
            return values._replace(scale_matrix=matrix)

        limit, change = linearised_kernel(common, held)
        return jax.jvp(law, (limit,), (change,))[1]
