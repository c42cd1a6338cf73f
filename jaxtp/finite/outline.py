"""The sizes of a finite network. Choosing a sampler asks for them hundreds of times."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.types import Shape
from jaxtp.finite.problem import Problem
from jaxtp.nn.layers.base import Points, Work
from jaxtp.nn.network import finite_stack
from jaxtp.nn.stack import PerLayer, Stack


class Outline(NamedTuple):
    """What does not depend on the variances or on the data's values.

    Attributes:
        stack: The layers, with every variance one.
        features: The number that the readout sees.
        latent_shapes: Those of the hidden layers' part of the latent.
        work: That of the hidden layers.
        neurons: How many are held, for each point.
        moments: How many the activations have, for each pair of points.
    """

    stack: Stack
    features: int
    latent_shapes: PerLayer[list[Shape]]
    work: Work
    neurons: int
    moments: int


@functools.lru_cache
def _outline(
    structure: jax.tree_util.PyTreeDef, widths: tuple[int, ...], row: Shape, points: Points
) -> Outline:
    stack = finite_stack(jax.tree.unflatten(structure, np.ones(structure.num_leaves)), widths)
    return Outline(
        stack,
        features=stack.shape_after(row, widths)[0],
        latent_shapes=stack.latent_shapes(row, widths, points.train),
        work=stack.work(row, widths, points),
        neurons=stack.count_held(row, widths),
        moments=stack.count_moments(row, widths),
    )


def outline_of(problem: Problem, widths: tuple[int, ...]) -> Outline:
    """That of a problem's network at these widths."""
    structure = jax.tree.structure(problem.model.net)
    return _outline(structure, widths, problem.x.shape[1:], problem.points)
