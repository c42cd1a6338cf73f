"""What is kept of one draw of the hidden layers: the law of f given them, and a draw from it.

A record has `log_evidence`, `loc` (points, outputs), `scale` (points,), `sigma2`, for joint
problems `f`, and where weights are kept `layer0`, `layer1`, … with the bias as last row.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._runtime.precision import Array, dot
from jaxtp._runtime.random import streams
from jaxtp.finite.gram_space import Gram, covariance, gram_of, jitter
from jaxtp.finite.problem import Problem
from jaxtp.model.network import affines
from jaxtp.model.special import safe_sqrt
from jaxtp.model.weights import Layer, Weights, design, hidden_features
from jaxtp.process.gram import cholesky, condition_on_gram, whiten

Record = dict[str, Any]
PER_POINT = ("loc", "scale", "loc_tangent", "scale_tangent")
CHUNK_POINTS = 1024


def conditional_law(problem: Problem, kernel: Gram) -> tuple[Record, Any, Array]:
    """The law of f given a kernel: its record, the posterior of σ², and S if it is joint."""
    train = len(problem.x)
    given = condition_on_gram(problem.model.prior, kernel.matrix[:train, :train], problem.y)
    cross, spread = kernel.matrix[train:, :train], None
    loc, diagonal = given.marginal(cross, kernel.diagonal[train:])
    if problem.joint:
        spread = given.joint(cross, kernel.matrix[train:, train:])[1]
    scale = safe_sqrt(given.sigma2.scale * diagonal)
    return {"log_evidence": given.log_evidence, "loc": loc, "scale": scale}, given.sigma2, spread


def record_kernel(key: Array, problem: Problem, kernel: Gram, layers: Any = None) -> Record:
    """The record of hidden layers that give this kernel. `layers` is for the observer."""
    sigma2_key, noise_key, observer_key = streams(key, 3)
    record, sigma2, spread = conditional_law(problem, kernel)
    loc, record["sigma2"] = record["loc"], jnp.exp(sigma2.sample_log(sigma2_key))
    if problem.joint:
        root = cholesky(spread, jitter(kernel.diagonal, len(problem.x))[len(problem.x) :])
        noise = dot(root, jax.random.normal(noise_key, loc.shape, loc.dtype))
        record["f"] = loc + jnp.sqrt(record["sigma2"]) * noise
    if problem.observer is not None:
        scale_matrix = sigma2.scale * spread if problem.joint else None
        record |= problem.observer(observer_key, problem, loc, scale_matrix, layers)
    return record


def weights_given(key: Array, inputs: Array, values: Array, noise_var: Array) -> Array:
    """A draw of standard normal W given values = inputs W + noise, by Matheron's rule."""
    prior_key, noise_key = streams(key, 2)
    prior = jax.random.normal(prior_key, (inputs.shape[1], values.shape[1]), inputs.dtype)
    noise = jax.random.normal(noise_key, values.shape, inputs.dtype)
    misfit = values - dot(inputs, prior) - jnp.sqrt(noise_var).reshape(-1, 1) * noise
    lower = cholesky(dot(inputs, inputs.T), noise_var)
    return prior + dot(whiten(lower, inputs).T, whiten(lower, misfit))


def record_weights(
    key: Array, problem: Problem, hidden: Sequence[Layer], whole: Weights | None = None
) -> Record:
    """The record of these hidden weights. The readout and σ² are `whole`'s, or else drawn."""
    record_key, readout_key = streams(key, 2)
    net, train = problem.model.net, len(problem.x)
    features, readout_prior = hidden_features(net, hidden, problem.points), affines(net)[-1]
    kernel = covariance(readout_prior, gram_of(features, problem.anchors))
    record, inputs = record_kernel(record_key, problem, kernel), design(readout_prior, features)
    if whole is None:
        values = problem.y / jnp.sqrt(record["sigma2"])
        readout = weights_given(
            readout_key, inputs[:train], values, problem.model.prior.noise_ratio
        )
    else:
        readout, record["sigma2"] = jnp.vstack(whole.layers[-1]), jnp.exp(whole.log_sigma2)
    if problem.joint:
        record["f"] = jnp.sqrt(record["sigma2"]) * dot(inputs[train:], readout)
    if problem.kept_widths:
        matrices = [*map(jnp.vstack, hidden), readout]
        record |= {f"layer{index}": matrix for index, matrix in enumerate(matrices)}
    return record


def record_in_chunks(compute: Callable[[Problem], Record], problem: Problem) -> Record:
    """`compute(problem)` on the host, taking marginals a chunk of test points at a time."""
    count = len(problem.x_test)
    if problem.joint or count <= CHUNK_POINTS:
        return jax.device_get(compute(problem))
    chunks = np.arange(count + -count % CHUNK_POINTS).reshape(-1, CHUNK_POINTS) % count
    parts = [
        jax.device_get(compute(dataclasses.replace(problem, x_test=problem.x_test[rows])))
        for rows in chunks
    ]
    return parts[0] | {
        name: np.concatenate([part[name] for part in parts], axis=1)[:, :count]
        for name in PER_POINT
        if name in parts[0]
    }
