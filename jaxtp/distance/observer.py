"""What the distances need from each hidden draw: its coupling, and its control variate."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array, dot
from jaxtp.finite.gram_space import Gram, covariance, gram_of
from jaxtp.finite.problem import Problem
from jaxtp.finite.random_kernel import LayerDraw
from jaxtp.finite.records import Record, conditional_law
from jaxtp.kernels.recursion import pair_kernel
from jaxtp.model.activations import Activation
from jaxtp.model.network import affines
from jaxtp.model.standard_laws import StandardLaw
from jaxtp.process.laws import sample_standard
from jaxtp.process.roots import symmetric_root

_COUPLED_DRAWS = 8


def _expected_moments(activation: Activation, sigma: Gram) -> Gram:
    """T(Σ), computed once for each pair of anchors."""
    points, anchors = sigma.matrix.shape
    rows, columns = np.tril_indices(points, -1, anchors)
    every = np.arange(points)
    values = pair_kernel(activation)(
        sigma.diagonal[np.append(every, rows)],
        sigma.diagonal[np.append(every, columns)],
        jnp.append(sigma.diagonal, sigma.matrix[rows, columns]),
    )
    place = np.zeros((points, anchors), int)
    place[rows, columns] = points + np.arange(len(rows))
    place[:anchors] += place[:anchors].T + np.diag(every[:anchors])
    return Gram(values[place], values[:points])


def _tangents(problem: Problem, layers: list[LayerDraw]) -> Record:
    """The first-order change of the limit's location and scale along a draw's fluctuation.

    Each layer's moments minus T(Σ) have mean zero under the prior. Carrying them linearly
    through the limit's later layers keeps that, so the tangents have mean zero exactly.
    """
    net, priors = problem.model.net, affines(problem.model.net)
    fluctuations = [
        jax.tree.map(jnp.subtract, layer.moments, _expected_moments(activation, layer.sigma))
        for activation, layer in zip(net.activation, layers, strict=True)
    ]

    def perturbed_limit(changes: list[Gram]) -> tuple[Array, Array]:
        sigma = covariance(priors[0], gram_of(problem.points * net.input_scale, problem.anchors))
        for activation, affine, change in zip(net.activation, priors[1:], changes, strict=True):
            sigma = covariance(
                affine, jax.tree.map(jnp.add, _expected_moments(activation, sigma), change)
            )
        record = conditional_law(problem, sigma)[0]
        return record["loc"], record["scale"]

    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), fluctuations)
    loc, scale = jax.jvp(perturbed_limit, (zeros,), (fluctuations,))[1]
    return {"loc_tangent": loc, "scale_tangent": scale}


class Observer(eqx.Module):
    """Adds `coupling` to joint records, and the tangents if `control` is set.

    `loc` and `root` are the limit's location and the symmetric root of its scale matrix.
    """

    law: StandardLaw
    loc: Array
    root: Array
    control: bool = eqx.field(static=True)

    def __call__(
        self, key: Array, problem: Problem, loc: Array, scale_matrix: Array, layers: list[LayerDraw]
    ) -> Record:
        record = _tangents(problem, layers) if self.control else {}
        if problem.joint:
            shared = sample_standard(key, self.law, _COUPLED_DRAWS, loc)
            gaps = loc - self.loc + dot(symmetric_root(scale_matrix) - self.root, shared)
            record["coupling"] = jnp.sqrt(jnp.sum(gaps**2, axis=(1, 2))).mean()
        return record
