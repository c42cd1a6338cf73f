"""Trees of arrays whose leaves share their first axis."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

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
