"""A step of the hidden layers' variances and the features' scales that holds the weights fixed.

A trajectory holds the *whitened* weights, which suits a wide network. Where the data pin the
weights down, it can hardly move their variance. This step is quick just there, since f does not
change.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from jaxtp._core.types import Array, Key
from jaxtp._numerics.random import normals
from jaxtp.finite.samplers.trajectory import Point
from jaxtp.finite.target import Latent, Target
from jaxtp.model.model import LISTED
from jaxtp.model.unknowns.unknowns import Scores, Unknowns, Values
from jaxtp.nn.layers.base import Parameters
from jaxtp.nn.stack import PerLayer, Repeated

_ROUNDS = 24
_TYPICAL_STEP = 0.3  # In scores. The steps vary widely, since the right size depends on the width.
_ROW = 2**30 + 2  # Of a key's normals.


def has_centred_step(target: Target) -> bool:
    """Whether any of those have priors."""
    whitening = target.problem.whitening
    return (
        bool(target.widths)
        and whitening is not None
        and any(name in whitening.unknowns.numbers for name in LISTED)
    )


def _runs(target: Target) -> PerLayer[Repeated]:
    return [run for run in target.stack.runs for _ in run.layers]


def _is_weights(own: Parameters) -> bool:
    return len(own) == 2


class _Sums(NamedTuple):
    """Counts of whitened values and the sums of their squares, for each entry of each field."""

    counts: dict[str, np.ndarray]
    squares: Values


def _sums(target: Target, latent: Latent) -> _Sums:
    depth, features = len(target.widths), target.problem.x.shape[-1]
    sizes = {"weight_var": depth, "bias_var": depth, "input_scale": features}
    counts = {name: np.zeros(size, target.problem.x.dtype) for name, size in sizes.items()}
    squares: Values = {name: jnp.asarray(each) for name, each in counts.items()}
    for run, own in zip(_runs(target), latent.hidden, strict=True):
        if not _is_weights(own):
            continue
        layers = slice(run.first, run.first + run.repeats)
        for name, part in zip(("weight_var", "bias_var"), own, strict=True):
            counts[name][layers] = part[0].size
            totals = jnp.sum(part.reshape(run.repeats, -1) ** 2, axis=1)
            squares[name] = jnp.asarray(squares[name]).at[layers].set(totals)
        if run.first == 0 and own[0].shape[-2] == features:
            by_feature = jnp.moveaxis(own[0], -2, 0).reshape(features, -1)
            counts["input_scale"][:] = by_feature.shape[1]
            squares["input_scale"] = jnp.sum(by_feature**2, axis=1)
    return _Sums(counts, squares)


def _factors(sums: _Sums, old: Values, new: Values) -> Values:
    """What each field's change multiplies the whitened values by."""
    factors: Values = {name: jnp.ones_like(each) for name, each in sums.squares.items()}
    for name in factors.keys() & old.keys():
        ratio = jnp.where(new[name] > 0, old[name] / new[name], 1)
        factors[name] = ratio if name == "input_scale" else jnp.sqrt(ratio)
    return factors


def _by_score(unknowns: Unknowns, by_field: Values) -> Scores:
    zeros = {name: np.zeros(np.shape(each), np.float32) for name, each in unknowns.numbers.items()}
    return unknowns.by_score(zeros | by_field)


def _log_densities(unknowns: Unknowns, sums: _Sums, old: Values, scores: Scores) -> Scores:
    """Each score's, given the others and the weights."""
    found = unknowns.at(scores)
    factors = _factors(sums, old, found.values)
    squares = {name: each * factors[name] ** 2 for name, each in sums.squares.items()}
    if "input_scale" in old and sums.counts["input_scale"].any():  # Both scale the first weights.
        squares["input_scale"] *= factors["weight_var"][0] ** 2
        squares["weight_var"] = (
            jnp.asarray(squares["weight_var"]).at[0].set(squares["input_scale"].sum())
        )
    logs = {name: sums.counts[name] * jnp.log(factors[name]) - squares[name] / 2 for name in LISTED}
    return found.log_densities + _by_score(unknowns, logs)


def _rescaled(target: Target, sums: _Sums, latent: Latent, factors: Values) -> PerLayer[Parameters]:
    def of(run: Repeated, own: Parameters) -> Parameters:
        if not _is_weights(own):
            return own
        w, b = (
            part
            * factors[name][run.first : run.first + run.repeats].reshape(-1, *[1] * (part.ndim - 1))
            for name, part in zip(("weight_var", "bias_var"), own, strict=True)
        )
        if run.first == 0 and sums.counts["input_scale"].any():
            w = w * factors["input_scale"][:, None]
        return w, b

    return [of(run, own) for run, own in zip(_runs(target), latent.hidden, strict=True)]


def centred_step(key: Key, target: Target, point: Point) -> Point:
    """Metropolis steps under the prior, given the weights. The evidence then has a veto."""
    whitening, latent = target.problem.whitening, point.latent
    assert whitening is not None and latent.unknowns is not None
    unknowns, sums = whitening.unknowns, _sums(target, latent)
    before = whitening.at(latent.unknowns)
    is_free = np.asarray(_by_score(unknowns, dict(sums.counts))) > 0
    is_scale = np.char.startswith(unknowns.labels, "input_scale")
    noise = normals(key, (_ROUNDS + 1, 4, unknowns.count), latent.unknowns.dtype, _ROW)

    def one_round(scores: Scores, noise: Array) -> tuple[Scores, None]:
        direction, size, level, coin = noise
        moves = is_free & (is_scale == (coin[0] > 0)) if is_scale.any() else is_free
        proposed = scores + moves * _TYPICAL_STEP * jnp.exp(size) * direction
        old, new = jax.vmap(lambda each: _log_densities(unknowns, sums, before.values, each))(
            jnp.stack([scores, proposed])
        )
        return jnp.where(jnp.log(ndtr(level)) < new - old, proposed, scores), None

    scores, _ = jax.lax.scan(one_round, whitening.scores(latent.unknowns), noise[1:])
    own = whitening.latent(scores)
    after = whitening.at(own)
    hidden = _rescaled(target, sums, latent, _factors(sums, before.values, after.values))
    moved = Latent(hidden, latent.shared, own)
    log_evidence = target.log_evidence(moved)
    # It is zero, unless a layer ahead of the first weights is not linear.
    gain = (log_evidence - after.log_weight) - (point.log_evidence - before.log_weight)
    accepted = jnp.log(ndtr(noise[0, 0, 0])) < gain
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), Point(moved, log_evidence), point)
