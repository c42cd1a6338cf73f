"""Which of a model's hyperparameters a fit moves, and what it expects of each."""

import jax
import numpy as np

from jaxtp._core.errors import unknown
from jaxtp._core.trees import array_fields
from jaxtp._core.types import Inputs, PerPoint, Targets
from jaxtp.limit.fitting.evidence import Evidence
from jaxtp.limit.fitting.hyperprior import Hyperprior
from jaxtp.limit.fitting.occam import FIRST_SPREAD
from jaxtp.limit.fitting.search import Objective
from jaxtp.model.model import Model

_DISTRIBUTION = "distribution"  # A `ScaleMixture`'s parameters, which are always held.
_VAGUE = 10.0  # The width for σ²'s own parameters, which carry the unit of y.
_UNLIKE = 5.0  # Features whose sizes differ by this factor may be in different units.


def varies(x: np.ndarray) -> np.ndarray:
    """Whether each column is more than a constant and its rounding."""
    low, high = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
    with np.errstate(over="ignore"):  # Some rows may have passed through single precision.
        is_recast = (low.astype(np.float32) == high) | (high.astype(np.float32) == low)
    has_two_values = ((x == low) | (x == high)).all(axis=0)
    return (high - low > 1e-12 * np.abs(high)) & ~(has_two_values & is_recast)


def _without_constants(values: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """Input scales under which the kernel is as without the constant features.

    The data say nothing of such a feature. It stays only where it stands in for a missing bias.
    """
    if x.ndim > 2 or not values["bias_var"].ravel()[0]:
        return values["input_scale"]
    counts = varies(x)
    return values["input_scale"] * counts * np.sqrt(len(counts) / max(counts.sum(), 1))


def _spread_out(model: Model, fixed: set[str], x: np.ndarray) -> tuple[Model, np.ndarray]:
    """The model with a value for each layer and feature to be fitted, and each entry's name."""
    own = array_fields(model.net, model.prior)
    values = {name: np.array(value, float) for name, value in own.items()}
    # The default, ("a",), must also suit a prior that has no a.
    for name in sorted(fixed - {"a", _DISTRIBUTION, *values}):
        raise unknown("parameter", name, values)
    depth = model.net.depth
    sizes = {"weight_var": depth, "bias_var": depth, "input_scale": x.shape[-1]}
    for name in sizes.keys() - fixed:
        values[name] = np.broadcast_to(values[name], sizes[name])
    if "input_scale" not in fixed:
        values["input_scale"] = _without_constants(values, x)
    leaves, names = [], []
    for path, leaf in jax.tree.leaves_with_path(model):
        name = path[1].name if path[1].name in values else _DISTRIBUTION
        leaves.append(values.get(name, np.array(leaf, float)))
        names += [name] * leaves[-1].size
    return jax.tree.unflatten(jax.tree.structure(model), leaves), np.array(names)


def objective_of(
    model: Model, fixed: set[str], x: Inputs, y: Targets, noise_scale: PerPoint
) -> Objective:
    """What a fit from `model` minimises on these rows."""
    start, names = _spread_out(model, fixed, np.asarray(x))
    values = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(start)])
    free = ~np.isin(names, [*fixed, _DISTRIBUTION]) & (values != 0)
    tied = free & (names == "input_scale")
    if tied.sum() == 1:
        tied[:] = False
    of_sigma2 = array_fields(model.prior).keys() - {model.prior.noise_field}
    widths = np.where(np.isin(names, list(of_sigma2)), _VAGUE, 1.0)
    hyperprior = Hyperprior(np.zeros(len(names), x.dtype), free & ~tied, widths, tied, FIRST_SPREAD)
    evidence = Evidence(start, free, x, y, noise_scale, np.ones(len(x), bool))
    return Objective(evidence.on_rows(np.arange(len(x))), hyperprior, names)


def other_units(objective: Objective) -> list[Objective]:
    """The objective centred on standardised features, if the start is far from those."""
    evidence, hyperprior = objective.evidence, objective.hyperprior
    is_scale = objective.names == "input_scale"
    moves = np.asarray(evidence.free)[is_scale]
    x = np.asarray(evidence.x)[evidence.mask] * evidence.start.net.input_scale
    sizes = x.reshape(-1, x.shape[-1]).std(axis=0)
    if not moves.any():
        return []
    centre = np.zeros_like(hyperprior.centre)
    centre[is_scale] = -np.log(np.where(moves & (sizes > 0), sizes, 1))
    if max(centre.max() - centre.min(), np.abs(centre).max()) < np.log(_UNLIKE):
        return []
    return [objective._replace(hyperprior=hyperprior._replace(centre=centre))]
