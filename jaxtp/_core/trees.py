"""Trees of arrays: their rows, and their leaves by name."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import equinox as eqx
import jax
import numpy as np

from jaxtp._core.types import Array

Tree = TypeVar("Tree")


def count_rows(tree: object) -> int:
    """The length of the first axis."""
    return len(jax.tree.leaves(tree)[0])


def take_rows(tree: Tree, rows: int | slice | np.ndarray) -> Tree:
    """These rows of every leaf."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def join_rows(trees: Sequence[Tree]) -> Tree:
    """The trees end to end, on the host."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def named_leaves(tree: object) -> dict[str, np.ndarray]:
    """Each leaf on the host, named by its path, such as `search.goal`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def array_fields(*modules: eqx.Module) -> dict[str, Array]:
    """The fields that are arrays, by name."""
    fields = {
        field.name: getattr(module, field.name)
        for module in modules
        for field in dataclasses.fields(module)
        if not field.metadata.get("static")
    }
    return {name: value for name, value in fields.items() if jax.tree_util.all_leaves([value])}
